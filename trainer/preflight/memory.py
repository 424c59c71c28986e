"""Refuse a model that cannot fit in memory, before its weights are allocated."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gnn_ascend.errors import InputError
from ops_ascend import devices
from trainer.parallel.world import World

# Training holds each weight this many times: the weight, its gradient, Adam's two moments, the best epoch's copy, and
# three intermediate results.
TRAINING_COPIES = 8
LOADED_COPIES = 3  # in a loaded run: the weight, the copy read from the file, and the model's outputs
# `check_size_without_allocating` first builds a model without memory if it has an integer setting above this.
LARGE_SETTING = 4096
_TENSOR_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)


class MemoryBudget(TorchFunctionMode):
    """A context for building a model, which raises InputError before the model's float tensors outgrow free memory.

    Args:
        world: gives the device that the model is meant for, and the number of ranks.
        copies: how many times each tensor's size must fit, such as `TRAINING_COPIES`.
        allocates: whether the tensors are really made. If False, float tensors are meta tensors, which take no memory.
    """

    def __init__(self, world: World, copies: int, allocates: bool = True) -> None:
        super().__init__()
        self.device = world.device
        self.copies = copies
        self.allocates = allocates
        self.weight_bytes = 0
        self.free_bytes = devices.free_memory(world.device)
        if world.device.type != "cpu":  # the weights may be sharded among the ranks' devices
            self.free_bytes *= world.size

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _TENSOR_FACTORIES:
            return func(*args, **kwargs)
        try:
            meta_tensor = func(*args, **{**kwargs, "device": "meta"})
            if meta_tensor.is_floating_point():
                self.weight_bytes += meta_tensor.nbytes
        except RuntimeError as error:
            raise InputError(f"the model cannot be built with these sizes: {error}") from None
        needed_bytes = self.weight_bytes * self.copies
        if needed_bytes > self.free_bytes:
            raise InputError(
                f"the model needs about {needed_bytes / 1e9:,.1f} GB ({self.weight_bytes / 1e9:,.1f} GB of weights), "
                f"but {self.device} has {self.free_bytes / 1e9:,.1f} GB free; lower model.dim"
            )
        if meta_tensor.is_floating_point() and not self.allocates:
            return meta_tensor
        return func(*args, **kwargs)


def check_size_without_allocating(build: Callable[[], object], world: World, copies: int) -> None:
    """Call a model's `build` without allocating its weights. Raise InputError if that many copies would not fit.

    A constructor that needs its weights' values fails on meta tensors. That only ends the check early.
    """
    with suppress(RuntimeError, TypeError), MemoryBudget(world, copies, allocates=False):
        build()
