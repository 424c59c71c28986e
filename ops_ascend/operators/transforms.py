"""Support for `torch.compile` and for the transforms of `torch.func`, made so that a plain call stays fast."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])


def exclude_from_compile(function: F) -> F:
    """Decorate `function` so that `torch.compile` breaks its graph there, and does not trace a kernel's launch."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return cast(F, call)


def inside_func_transform() -> bool:
    """Return whether a transform of `torch.func` is running. Inside one, every new tensor is a wrapper."""
    probe = torch.empty(0, device="cpu")
    return torch.func.debug_unwrap(probe) is not probe


def is_batched(value: object) -> bool:
    """Return whether `value` is a tensor that stands for a batch of tensors, and so has no memory for a kernel to read.

    `torch.vmap` makes such tensors, and so does a backward pass with `is_grads_batched=True`.
    """
    if not isinstance(value, torch.Tensor):
        return False
    return bool(torch._C._functorch.is_legacy_batchedtensor(value) or torch._C._functorch.is_batchedtensor(value))


class TransformableFunction(torch.autograd.Function):
    """An autograd function, written with `forward(ctx, ...)`, that also works under `torch.func.grad` and `vjp`.

    `torch.func` needs a separate `setup_context`, which would slow every call. So only inside a transform, `apply`
    runs an adapter that has one.

    The adapter adds an input at the front. A subclass must therefore index `ctx.needs_input_grad` from the end.

    A subclass that other functions' backward passes call also defines `with_torch_operators(*args)`, which computes the
    same without a kernel. It runs if one of the last two inputs is a batch, as in a vectorised Jacobian.
    """

    with_torch_operators: ClassVar[Callable[..., Any] | None] = None

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Call the subclass's `forward(ctx, *args)`, record the call for autograd, and return its result.

        Unlike torch's own `apply`, it works inside `torch.func.grad` and `vjp` with no `setup_context`.
        """
        if cls.with_torch_operators is not None and (is_batched(args[-1]) or is_batched(args[-2])):
            return cls.with_torch_operators(*args)
        if inside_func_transform():
            return _adapter_for(cls).apply(SimpleNamespace(), *args)
        return super().apply(*args)


@functools.cache
def _adapter_for(function: Any) -> Any:
    """Build an autograd function with a `setup_context` that computes the same as `function`.

    Its `forward` gets no `ctx`, so it gives `function.forward` a stand-in. What that stores on the stand-in reaches
    `setup_context` through an extra first input, `record`.
    """

    class Adapter(torch.autograd.Function):
        @staticmethod
        def forward(record: Any, *args: Any) -> Any:
            saved: list[Any] = []
            stand_in = SimpleNamespace(
                needs_input_grad=[True] * len(args), save_for_backward=lambda *tensors: saved.extend(tensors)
            )
            out = function.forward(stand_in, *args)
            # `setup_context` must save the transform's own wrappers of the inputs and the output. So note the position
            # of each saved tensor among those, or None if it is neither.
            position_by_id = {id(value): position for position, value in enumerate((*args, out))}
            record.saved = [(position_by_id.get(id(tensor)), tensor) for tensor in saved]
            record.attributes = {
                name: value for name, value in vars(stand_in).items() if not hasattr(torch.autograd.Function, name)
            }
            return out

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            record, *args = inputs
            wrapped = [*args, output]
            vars(ctx).update(record.attributes)
            saved = [tensor if position is None else wrapped[position] for position, tensor in record.saved]
            ctx.save_for_backward(*saved)

        @staticmethod
        def backward(ctx: Any, grad: Any) -> Any:
            return None, *function.backward(ctx, grad)

    return Adapter
