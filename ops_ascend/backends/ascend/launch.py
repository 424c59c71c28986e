"""The launch of Triton kernels, which keeps each compiled kernel and calls it directly.

Triton compiles a kernel anew for each *specialisation*: each combination of its constants and its pointers' types.
The kernels' integer arguments are never specialised on, so they are no part of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ops_ascend import npu
from ops_ascend.backends.ascend.direct_call import compile_for_direct_calls
from ops_ascend.backends.ascend.sizes import compiler_options
from ops_ascend.backends.interception import KernelError, launched_kernels
from ops_ascend.backends.shapes import Variant

CompiledKernel = Callable[[int, Sequence[Any]], None]  # takes the number of programs and the run-time arguments

built: dict[tuple, CompiledKernel] = {}  # the kernels that this process has compiled, by their specialisation
# While this holds a list, launches are appended to it and nothing is launched; see `building.unbuilt`.
dry_run_launches: ContextVar[list[Launch] | None] = ContextVar("launches of a dry run", default=None)


def pointer_type(tensor: Tensor | None) -> tuple | None:
    """Return all that a compiled kernel assumes of a tensor: its device, its dtype, and whether it is aligned."""
    if tensor is None:
        return None
    return tensor.device, tensor.dtype, tensor.data_ptr() % 16 == 0


class Launch(NamedTuple):
    """A call of a Triton kernel, without its grid size, from which the kernel can be compiled.

    Attributes:
        kernel: the `triton.jit` function.
        device: the device of its tensors.
        args: its run-time arguments.
        constants: its compile-time (`tl.constexpr`) arguments and options, by name.
    """

    kernel: Any
    device: torch.device
    args: Sequence[Any]
    constants: dict[str, Any]

    def specialisation(self) -> tuple:
        """Return a key that two launches share if Triton serves both with the same compiled code."""
        argument_types = [int if isinstance(arg, int) else pointer_type(arg) for arg in self.args]
        return self.kernel.fn, *self.constants.values(), *argument_types

    def compile(self) -> CompiledKernel:
        """Compile this call's kernel and keep it in `built`. Raises KernelError if it does not compile."""
        device_module = torch.get_device_module(self.device)
        if npu.is_simulated(self.device):
            compiled = _interpreted(self.kernel, self.constants, device_module)
        else:
            try:
                with device_module.device(self.device):
                    call = compile_for_direct_calls(self.kernel, self.args, self.constants)
            except Exception as error:  # a compiler can raise any type of error
                raise KernelError.wrapping(self.kernel, error) from error
            compiled = _on_device(call, self.device, device_module)
        return built.setdefault(self.specialisation(), compiled)

    def fill_results(self) -> None:
        """Fill this call's `out` and `winners` arguments, in the place of the kernel, which a dry run skips.

        Later operators index with the ids, which are therefore 0, and may divide by the floats, which are 1.
        """
        for name, arg in zip(self.kernel.arg_names, self.args, strict=False):
            if name in ("out", "winners") and arg is not None:
                arg.fill_(1 if arg.is_floating_point() else 0)


def _interpreted(kernel: Any, constants: dict[str, Any], device_module: Any) -> CompiledKernel:
    """Return the simulated NPU's stand-in for a compiled kernel."""

    def call(programs: int, args: Sequence[Any]) -> None:
        try:
            device_module.interpret(kernel, programs, tuple(args), constants)
        except Exception as error:
            raise KernelError.wrapping(kernel, error) from error

    return call


def _on_device(call: CompiledKernel, device: torch.device, device_module: Any) -> CompiledKernel:
    """Wrap a compiled kernel so that it launches on `device`. Triton's launchers take the current device."""
    index = device.index

    def call_on_device(programs: int, args: Sequence[Any]) -> None:
        if device_module.current_device() == index:
            call(programs, args)
        else:
            with device_module.device(device):
                call(programs, args)

    return call_on_device


class KeptLaunch:
    """A launch that is repeated with other tensors. It keeps the compiled kernel and the arguments that stay the same.

    Calling it enqueues the kernel on the tensors' device, or only records the call during a dry run. The first call
    raises RuntimeError unless all tensors are on one device and `programs` is at least 1. Later calls check neither:
    each of their tensors must have the `pointer_type` that it had in the first.

    Args:
        kernel: the `triton.jit` function.
        variant: the launch settings, which give the number of warps on CUDA.
        programs: the size of the grid: how many instances of the kernel run.
        args: the kernel's run-time arguments, with None for each of `changing`.
        constants: its compile-time (`tl.constexpr`) arguments.
        changing: the names of the parameters whose tensors, or None, each call gives, in that order.
    """

    def __init__(
        self,
        kernel: Any,
        variant: Variant,
        programs: int,
        args: Sequence[Any],
        constants: dict[str, Any],
        changing: Sequence[str] = (),
    ) -> None:
        self._kernel = kernel
        self._variant = variant
        self._programs = programs
        self._args = list(args)
        self._constants = constants
        self._changing_positions = [kernel.arg_names.index(name) for name in changing]
        self._compiled: CompiledKernel | None = None
        self._may_have_private_layouts = False

    def __call__(self, *tensors: Tensor | None) -> None:
        args = self._args.copy()
        for position, tensor in zip(self._changing_positions, tensors, strict=True):
            args[position] = tensor

        dry_run = dry_run_launches.get()
        if dry_run is not None:
            skipped = self._as_launch(args)
            dry_run.append(skipped)
            skipped.fill_results()
            return

        compiled = self._compiled
        if compiled is None:
            compiled = self._compiled = self._find_or_compile(args)
        elif self._may_have_private_layouts:
            npu.require_plain_layout(tensors)
        launched = launched_kernels.get()
        if launched is not None:
            launched.append(compiled)
        compiled(self._programs, args)

    def _as_launch(self, args: list[Any]) -> Launch:
        # Huawei's launcher takes any pointer and aborts on an empty grid, so check here.
        devices = {arg.device for arg in args if isinstance(arg, Tensor)}
        if len(devices) != 1 or self._programs < 1:
            raise RuntimeError(
                "a launch needs tensors on one device and at least one program; "
                f"got {self._programs} programs on {devices}"
            )
        (device,) = devices
        return Launch(self._kernel, device, args, self._constants | compiler_options(device, self._variant))

    def _find_or_compile(self, args: list[Any]) -> CompiledKernel:
        """Check the arguments of the first call, and return the kernel that is compiled for them."""
        first = self._as_launch(args)
        is_cuda = first.device.type == "cuda"
        self._may_have_private_layouts = not is_cuda and not npu.is_simulated(first.device)
        if self._may_have_private_layouts:
            npu.require_plain_layout(arg for arg in args if isinstance(arg, Tensor))
        compiled = built.get(first.specialisation())
        if compiled is not None:
            return compiled
        with nullcontext() if is_cuda else npu.build_lock():
            return first.compile()


def launch(kernel: Any, variant: Variant, programs: int, *args: Any, **constants: Any) -> None:
    """Enqueue a Triton kernel on the device of its tensors, or only record the call during a dry run.

    Args:
        kernel: the `triton.jit` function.
        variant: the launch settings, which give the number of warps on CUDA.
        programs: the size of the grid: how many instances of the kernel run.
        args: the kernel's run-time arguments, including the tensors that it writes.
        constants: its compile-time (`tl.constexpr`) arguments.

    Raises:
        RuntimeError: unless the tensors are on one device and `programs` is at least 1.
        KernelError: if the kernel does not compile.
    """
    KeptLaunch(kernel, variant, programs, args, constants)()
