"""Mixed precision: under `torch.autocast`, an operator casts its operands as the most similar torch operator does."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])
# The dtype to which an operator's float operands are cast:
#   "lower": autocast's own, as for a matrix product.
#   "float32": float32, as for a softmax or a distance.
#   "widest": the widest among the operands, as for element-wise arithmetic.
CastRule = Literal["lower", "float32", "widest"]


def follows_autocast(rule: CastRule | Callable[..., CastRule]) -> Callable[[F], F]:
    """Return a decorator that casts an operator's float tensors by `rule` while `torch.autocast` is on.

    If any operand is float64, all are cast to that. Kernels accumulate half types in float32 under every rule.

    Args:
        rule: The dtype to cast to: "lower" for autocast's own, "float32", or "widest" for the widest among the
            operands. It may also be a function that takes the operator's arguments and returns one of those three.
    """

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            floats = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor) and x.is_floating_point()]
            if not floats:
                return function(*args, **kwargs)
            device_type = floats[0].device.type
            if not is_autocasting(device_type):
                return function(*args, **kwargs)

            rule_for_call = rule if isinstance(rule, str) else rule(*args, **kwargs)
            dtype = _target_dtype(rule_for_call, floats, device_type)
            with torch.autocast(device_type, enabled=False):
                cast_args = [_cast_if_float(x, dtype) for x in args]
                cast_kwargs = {name: _cast_if_float(x, dtype) for name, x in kwargs.items()}
                return function(*cast_args, **cast_kwargs)

        return cast(F, call)

    return decorate


def _target_dtype(rule: CastRule, operands: list[Tensor], device_type: str) -> torch.dtype:
    widest = widest_dtype(*operands)
    if rule == "widest" or widest == torch.float64:
        return widest
    if rule == "float32":
        return torch.float32
    return torch.get_autocast_dtype(device_type)


def _cast_if_float(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.to(dtype)
    return value


def is_autocasting(device_type: str) -> bool:
    return device_type in ("cpu", "npu", "cuda") and torch.is_autocast_enabled(device_type)


def widest_dtype(*tensors: Tensor) -> torch.dtype:
    """Return the dtype to which torch promotes all these tensors' dtypes."""
    return functools.reduce(torch.promote_types, (x.dtype for x in tensors))
