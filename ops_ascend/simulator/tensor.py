"""Tensors that claim to be on `npu:0` and compute on a CPU tensor inside."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

from ops_ascend.simulator import audit, features

aten = torch.ops.aten
DEVICE: Any = None  # "npu" is no device's name until `register_factories`
_COPIES = {aten.copy_, aten._to_copy}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # their indices may be on the CPU
_UNINITIALISED = {aten.empty, aten.empty_strided, aten.empty_like, aten.new_empty, aten.new_empty_strided}
_libraries: list[Any] = []  # a library's kernels last as long as it does


class SimulatedTensor(Tensor):
    host: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, host: Tensor) -> SimulatedTensor:
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        wrapper = Tensor._make_wrapper_subclass(cls, host.shape, device=DEVICE, **layout)  # type: ignore[arg-type]
        wrapper.host = host
        return wrapper

    def __repr__(self) -> str:  # type: ignore[override]
        return f"{self.host!r} on the simulated npu"

    def tolist(self) -> Any:
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, packet = kwargs or {}, func.overloadpacket
        if func.namespace == "c10d":  # gloo stands in for HCCL. An exchange works in place
            return func(*tree_map(host_of, args), **kwargs)
        operands = () if packet in _COPIES else (args[0], args[2:]) if packet in _INDEXING else (args, kwargs)
        if any(isinstance(x, Tensor) and _plain(x) and x.dim() for x in tree_leaves(operands)):
            raise RuntimeError(f"{func} expected all tensors to be on npu:0, but found one on the cpu")
        result = _compute(func, *args, **kwargs)
        if packet is aten.copy_:
            return args[0]
        if result is None or (kwargs.get("device") or DEVICE).type == "cpu":
            return result
        return return_and_correct_aliasing(func, args, kwargs, tree_map(_wrap, result))


def _plain(x: object) -> bool:
    return not isinstance(x, SimulatedTensor)


def _wrap(x: Any) -> Any:
    return SimulatedTensor(x) if isinstance(x, Tensor) else x


def _unwrap(x: Any) -> Any:
    return x if _plain(x) else x.host


def _compute(func: Any, *args: Any, **kwargs: Any) -> Any:
    audit.record(func, args, kwargs)
    args, kwargs = tree_map(_unwrap, (args, kwargs))
    result = func(*args, **({**kwargs, "device": "cpu"} if "device" in kwargs else kwargs))
    if func.overloadpacket in _UNINITIALISED and result.dtype != torch.bool:
        result.fill_(math.nan if result.is_floating_point() else torch.iinfo(result.dtype).max)
    return result


def host_of(argument: Any) -> Any:
    """A kernel's argument as the interpreter needs it."""
    if isinstance(argument, Tensor) and _plain(argument):
        raise RuntimeError(f"a kernel on npu:0 was given a tensor on {argument.device}")
    return _unwrap(argument)


def register_factories() -> None:
    """Operators with no tensor to dispatch on. torch builds all other factories from these."""
    global DEVICE
    DEVICE = torch.device("npu", 0)

    def create(func: Any, *args: Any, **kwargs: Any) -> Tensor:
        return SimulatedTensor(_compute(func, *args, **kwargs))

    def copy_from(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
        _compute(aten.copy_.default, target, source, non_blocking)
        return target

    library = torch.library.Library("aten", "IMPL")
    ranges = aten.arange.default, aten.arange.start, aten.arange.start_step
    for func in (aten.empty.memory_format, aten.empty_strided.default, *ranges):
        library.impl(func, partial(create, func), "PrivateUse1")
    library.impl("_copy_from", copy_from, "PrivateUse1")
    _libraries.extend([library, *features.register()])
