"""Refuse a model that cannot fit, before its weights are allocated."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gnn_ascend.errors import InputError
from ops_ascend import devices
from trainer.parallel.world import World

# Of each weight while training: itself, its gradient, Adam's two moments, the best epoch's, and three in flight.
TRAINING_COPIES = 8
LOADED_COPIES = 3  # itself, the file's, and its outputs
LARGE_SETTING = 4096  # a model with a larger one is rehearsed
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)


class Budget(TorchFunctionMode):
    """While a model is built, sizes up each float tensor that it asks for."""

    def __init__(self, world: World, copies: int, allocates: bool = True) -> None:
        super().__init__()
        self.allocates = allocates
        self.copies, self.total, self.device = copies, 0, world.device
        self.free = devices.free_memory(world.device)
        if world.device.type != "cpu":  # its weights may be shared out among the ranks
            self.free *= world.size

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FACTORIES:
            try:
                planned = func(*args, **{**(kwargs or {}), "device": "meta"})
                self.total += planned.nbytes * planned.is_floating_point()
            except RuntimeError as error:
                raise InputError(f"the model cannot be built with these sizes: {error}") from None
            if self.total * self.copies > self.free:
                raise InputError(
                    f"the model needs about {self.total * self.copies / 1e9:,.1f} GB "
                    f"({self.total / 1e9:,.1f} GB of weights), "
                    f"but {self.device} has {self.free / 1e9:,.1f} GB free; lower model.dim"
                )
            if planned.is_floating_point() and not self.allocates:
                return planned
        return func(*args, **(kwargs or {}))


def rehearse(build: Callable[[], object], world: World, copies: int) -> None:
    """Size all weights up before any is allocated. A constructor that needs their values ends the rehearsal early."""
    with suppress(RuntimeError, TypeError), Budget(world, copies, allocates=False):
        build()
