"""Tensors that claim to be on `npu:0`, and compute on a CPU tensor inside."""

from __future__ import annotations

import math
from collections import OrderedDict
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

from ops_ascend.simulator import audit

aten = torch.ops.aten
DEVICE: Any = None  # `register` sets it to npu:0. Until then torch knows no device of that name
_COPY_OPERATORS = {aten.copy_, aten._to_copy}
_INDEXING_OPERATORS = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_UNINITIALISED_FACTORIES = {aten.empty, aten.empty_strided, aten.empty_like, aten.new_empty, aten.new_empty_strided}


class SimulatedTensor(Tensor):
    """A tensor on the simulated NPU. It has no memory of its own, and runs every operator on the CPU tensor `host`."""

    host: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, host: Tensor) -> SimulatedTensor:
        wrapper = Tensor._make_wrapper_subclass(
            cls,
            host.shape,
            strides=host.stride(),
            storage_offset=host.storage_offset(),
            dtype=host.dtype,
            device=DEVICE,
        )
        wrapper.host = host
        return wrapper

    def __repr__(self) -> str:  # type: ignore[override]
        return f"{self.host!r} on the simulated npu"

    def __format__(self, format_spec: str) -> str:
        """Format a tensor with no dimensions as its number, which torch does only for its own class of tensor."""
        if self.dim() == 0:
            return format(self.detach().item(), format_spec)
        return object.__format__(self, format_spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle the tensor as a CPU tensor and its device, which `torch.load` accepts with `weights_only=True`."""
        if isinstance(self, torch.nn.Parameter):
            return torch._utils._rebuild_parameter, (self.detach(), self.requires_grad, OrderedDict())
        arguments = (self.detach().cpu(), self.dtype, str(DEVICE), self.requires_grad)
        return torch._utils._rebuild_device_tensor_from_cpu_tensor, arguments

    @property
    def data(self) -> Tensor:
        return super().data

    @data.setter
    def data(self, value: Tensor) -> None:
        """Take over another tensor's values, as `module.half()` makes each parameter do."""
        Tensor.data.__set__(self, value)  # type: ignore[attr-defined]
        self.host = _unwrap(value).detach()

    def tolist(self) -> Any:
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if kwargs is None:
            kwargs = {}
        if func.namespace == "c10d":
            # gloo stands in for HCCL, Huawei's library of collectives. They work in place, so nothing needs wrapping.
            return func(*tree_map(unwrap_strictly, args), **kwargs)
        if torch.is_inference_mode_enabled():
            # Autograd is what splits operators such as `linear` and `to` into simpler ones, and this mode skips it.
            decomposed = func.decompose(*args, **kwargs)
            if decomposed is not NotImplemented:
                return decomposed
            if func.is_view and not args[0].is_inference():  # a view of an ordinary tensor is an ordinary tensor
                with torch.inference_mode(False), torch.no_grad():
                    return cls.__torch_dispatch__(func, types, args, kwargs)
        _check_same_device(func, args, kwargs)
        result = _run_on_host(func, *args, **kwargs)
        if func.overloadpacket is aten.copy_:
            return args[0]
        result_device = kwargs.get("device")
        if result is None or (result_device is not None and result_device.type == "cpu"):
            return result
        return return_and_correct_aliasing(func, args, kwargs, tree_map(_wrap, result))


def _check_same_device(func: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Raise RuntimeError for a CPU tensor among the operands, unless torch allows it there.

    It does in a copy, as an index, and as a scalar with no dimensions.
    """
    if func.overloadpacket in _COPY_OPERATORS:
        return
    if func.overloadpacket in _INDEXING_OPERATORS:
        indexed, _indices, *others = args
        operands = tree_leaves((indexed, others))
    else:
        operands = tree_leaves((args, kwargs))
    if any(_is_real_tensor(operand) and operand.dim() > 0 for operand in operands):
        raise RuntimeError(f"{func} expected all tensors to be on npu:0, but found one on the cpu")


def _is_real_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, SimulatedTensor)


def _wrap(value: Any) -> Any:
    return SimulatedTensor(value) if isinstance(value, Tensor) else value


def _unwrap(value: Any) -> Any:
    return value.host if isinstance(value, SimulatedTensor) else value


def unwrap_strictly(argument: Any) -> Any:
    """Return the CPU tensor that holds the data of `argument`, a tensor on the simulated NPU.

    A value that is no tensor is returned unchanged. A tensor on any other device raises RuntimeError.
    """
    if _is_real_tensor(argument):
        raise RuntimeError(f"a kernel on npu:0 was given a tensor on {argument.device}")
    return _unwrap(argument)


def _run_on_host(func: Any, *args: Any, **kwargs: Any) -> Any:
    """Record a call of the aten operator `func` for the audit, run it on the CPU, and return the CPU result."""
    audit.record_operator(func, args, kwargs)
    args, kwargs = tree_map(_unwrap, (args, kwargs))
    if "device" in kwargs:
        kwargs["device"] = "cpu"
    result = func(*args, **kwargs)
    if func.overloadpacket in _UNINITIALISED_FACTORIES and result.dtype != torch.bool:
        # Fill it with values that show in the results if something reads them.
        poison = math.nan if result.is_floating_point() or result.is_complex() else torch.iinfo(result.dtype).max
        result.fill_(poison)
    return result


def _create(factory: Any, *args: Any, **kwargs: Any) -> Tensor:
    return SimulatedTensor(_run_on_host(factory, *args, **kwargs))


def _copy_from(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    _run_on_host(aten.copy_.default, target, source, non_blocking)
    return target


def register(aten_library: torch.library.Library) -> None:
    """Let torch create tensors on the simulated NPU and copy to them, and set this module's `DEVICE` to npu:0.

    It adds a few factories, such as `empty` and `arange`, and `_copy_from` to `aten_library`, torch's "aten" library.
    These do not reach a tensor's `__torch_dispatch__`. torch builds its other factories from them.
    """
    global DEVICE
    DEVICE = torch.device("npu", 0)
    factories = (
        aten.empty.memory_format,
        aten.empty_strided.default,
        aten.arange.default,
        aten.arange.start,
        aten.arange.start_step,
        aten.tril_indices.default,
        aten.triu_indices.default,
    )
    for factory in factories:
        aten_library.impl(factory, partial(_create, factory), "PrivateUse1")
    aten_library.impl("_copy_from", _copy_from, "PrivateUse1")
