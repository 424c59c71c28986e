"""Mixed precision. Under `torch.autocast`, an operator casts its operands as torch's nearest operator does."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])
# As a matrix product; as a softmax or a distance; as arithmetic on elements.
Rule = Literal["lower", "float32", "widest"]


def follows_autocast(rule: Rule | Callable[..., Rule]) -> Callable[[F], F]:
    """`rule` may be a function of the operator's arguments. float64 is never cast, and sums stay in float32."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            floats = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor) and x.is_floating_point()]
            if not (floats and is_autocasting(device := floats[0].device.type)):
                return function(*args, **kwargs)
            chosen, dtype = rule if isinstance(rule, str) else rule(*args, **kwargs), widest(*floats)
            if chosen != "widest" and dtype != torch.float64:
                dtype = torch.float32 if chosen == "float32" else torch.get_autocast_dtype(device)

            def cast_one(x: Any) -> Any:
                return x.to(dtype) if isinstance(x, Tensor) and x.is_floating_point() else x

            with torch.autocast(device, enabled=False):
                return function(*map(cast_one, args), **{name: cast_one(x) for name, x in kwargs.items()})

        return cast(F, call)

    return decorate


def is_autocasting(device: str) -> bool:
    return device in ("cpu", "npu", "cuda") and torch.is_autocast_enabled(device)


def widest(*tensors: Tensor) -> torch.dtype:
    return functools.reduce(torch.promote_types, (x.dtype for x in tensors))
