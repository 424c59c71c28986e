"""What lets the operators serve `torch.func` and `torch.compile`, at no cost to a plain call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])


def uncompiled(function: F) -> F:
    """`torch.compile` ends its graph at this function, and does not try to trace a kernel's launch."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(*args, **kwargs)

    return cast(F, call)


def _under_a_transform() -> bool:
    """There every new tensor is a wrapper."""
    probe = torch.empty(0, device="cpu")
    return torch.func.debug_unwrap(probe) is not probe


class Operator(torch.autograd.Function):
    """`torch.func` needs a `setup_context`, which would slow every call, so under it a twin with one is applied.

    A subclass counts its inputs from the end in `needs_input_grad`.
    """

    @classmethod
    def apply(cls, *args: Any) -> Any:
        if _under_a_transform():
            return _twin(cls).apply(SimpleNamespace(), *args)
        return super().apply(*args)


@functools.cache
def _twin(operator: Any) -> Any:
    class Twin(torch.autograd.Function):
        @staticmethod
        def forward(record: Any, *args: Any) -> Any:
            saved: list[Any] = []
            ctx = SimpleNamespace(needs_input_grad=[True] * len(args), save_for_backward=lambda *x: saved.extend(x))
            out = operator.forward(ctx, *args)
            # The transform passes on its own wrappers of the inputs and the output, so those are saved by place.
            places = {id(x): place for place, x in enumerate((*args, out))}
            record.saved = [(places.get(id(x)), x) for x in saved]
            record.notes = {name: x for name, x in vars(ctx).items() if not hasattr(torch.autograd.Function, name)}
            return out

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            record, *tensors = *inputs, output
            vars(ctx).update(record.notes)
            ctx.save_for_backward(*(x if place is None else tensors[place] for place, x in record.saved))

        @staticmethod
        def backward(ctx: Any, grad: Any) -> Any:
            return None, *operator.backward(ctx, grad)

    return Twin
