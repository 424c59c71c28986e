"""The simulator's `torch.npu`: the functions that torch and ops_ascend call on a device, and the launch of kernels."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch

from ops_ascend.simulator import audit, tensor


@contextmanager
def _faster_interpreter() -> Iterator[None]:
    """Spare Triton's interpreter the two things that take most of its time.

    It patches Triton's language anew at every call of a helper function, where once for each package is enough. And it
    checks for overflow, with results that only a debug build reads.
    """
    from triton.runtime import interpreter

    patch_language = interpreter._patch_lang
    patched_packages = {}

    def patch_language_once(function: Any) -> Any:
        package = function.__module__.partition(".")[0]
        if package not in patched_packages:
            patched_packages[package] = patch_language(function)
        return patched_packages[package]

    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=False)
    with (
        mock.patch.object(interpreter, "_patch_lang", patch_language_once),
        mock.patch.object(builder, "options", options),
    ):
        yield


@functools.cache
def _interpreted(function: Callable[..., Any]) -> Any:
    """Return the interpreter's version of the Python function behind a `triton.jit` function."""
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function)


@contextmanager
def _interpreting_every_function() -> Iterator[None]:
    """Let a kernel in the interpreter call `triton.jit` functions that were defined for the compiler.

    Those are all that were defined before the simulator was enabled. They include Triton's own, such as `tl.sum`, if a
    library has imported Triton, as PyG does.
    """
    from triton.runtime.jit import JITFunction

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _interpreted(self.fn)(*args, **kwargs)

    with mock.patch.object(JITFunction, "__call__", call):
        yield


class SimulatedDeviceModule:
    """The object that stands in for torch_npu's `torch.npu` when the NPU is simulated. There is one device, npu:0.

    Attributes:
        listeners: Functions that are called before each launch of a Triton kernel, with the kernel, the size of its
            grid, its positional arguments and its compile-time constants.
    """

    simulated = True  # how `npu.is_simulated` tells this module from torch_npu's

    def __init__(self) -> None:
        self.listeners: list[Callable[[Any, int, tuple, dict], None]] = []

    def interpret(self, kernel: Any, programs: int, args: tuple, constants: dict[str, Any]) -> None:
        """Run a Triton kernel in the interpreter, on the CPU tensors inside its simulated tensors.

        Args:
            kernel: The `triton.jit` function.
            programs: The size of its one-dimensional grid.
            args: Its positional arguments. Tensors must be on the simulated NPU.
            constants: Its keyword arguments, which are compile-time constants.
        """
        if programs < 1:
            raise RuntimeError("an empty grid would abort the process on an NPU")
        audit.record_launch()
        for listener in self.listeners:
            listener(kernel, programs, args, constants)
        host_args = [tensor.unwrap_strictly(arg) for arg in args]
        # NumPy's warnings would be false alarms: masked lanes hold anything, and hashes are meant to wrap.
        with _faster_interpreter(), _interpreting_every_function(), np.errstate(all="ignore"):
            _interpreted(kernel.fn)[(programs,)](*host_args, **constants)

    def is_available(self) -> bool:
        return True

    def is_initialized(self) -> bool:
        return True

    def device_count(self) -> int:
        return 1

    def current_device(self) -> int:
        return 0

    def set_device(self, device: int | str | torch.device) -> None:
        """Accept npu:0, which is always the current device, and raise RuntimeError for any other."""
        if isinstance(device, int):
            exists = device <= 0  # as in torch.cuda, a negative index leaves the device as it is
        else:
            parsed = torch.device(device)
            exists = parsed.type == "npu" and parsed.index in (None, 0)
        if not exists:
            raise RuntimeError(f"the simulator has only npu:0, not {device}")

    @contextmanager
    def device(self, device: int | str | torch.device) -> Iterator[None]:
        self.set_device(device)
        yield

    def empty_cache(self) -> None:
        """Do nothing: the memory is the host's, and no allocator holds it back."""

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]

    def synchronize(self, device: object = None) -> None:
        """Do nothing: every operator has finished when it returns."""

    def manual_seed_all(self, seed: int) -> None:
        """Do nothing: random operators draw from the CPU's generator, which `torch.manual_seed` seeds."""

    manual_seed = manual_seed_all

    def _is_in_bad_fork(self) -> bool:
        return False
