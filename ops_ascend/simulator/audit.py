"""What the operators issued on the simulated device would cost on a real one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

import torch
from torch import Tensor

VERSIONS = ("2.7.1", "2.13.0")
# The host must see their result, or its size, before it can go on.
_WAITING = {
    "_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "repeat_interleave",
    "_unique2", "unique_dim", "unique_consecutive",
}  # fmt: skip
# torch_npu registers these, but copies to the host inside.
_ON_THE_HOST = {"scatter_reduce", "scatter_reduce_", "_embedding_bag_per_sample_weights_backward"}
# Native, but the order of their float additions changes from run to run.
_UNORDERED = {"index_add", "scatter_add", "embedding_dense_backward"}
_audits: list[Audit] = []


@dataclass
class Audit:
    operators: Counter[str] = field(default_factory=Counter)
    waits: Counter[str] = field(default_factory=Counter)
    enqueued: int = 0  # operators that give the device work: not views or allocations
    launches: int = 0  # of Triton kernels
    on_ai_cpu: Counter[str] = field(default_factory=Counter)  # native, but on the NPU's slow general cores
    wasteful: Counter[str] = field(default_factory=Counter)  # `index_fill_` rewrites the whole tensor, and may wait
    unordered: Counter[str] = field(default_factory=Counter)

    def fallbacks(self) -> dict[str, list[str]]:
        """Each operator that would run on the CPU, with the versions of torch_npu in which it would."""
        lacking = {name: [v for v in VERSIONS if not runs_on_npu(name, v)] for name in sorted(self.operators)}
        return {name: versions for name, versions in lacking.items() if versions}


@contextmanager
def watch(audit: Audit) -> Iterator[Audit]:
    """Count into `audit` within the block."""
    _audits.append(audit)
    try:
        yield audit
    finally:
        _audits.pop()


def record(func: Any, args: tuple, kwargs: dict[str, Any]) -> None:
    name = func.name().removeprefix("aten::")
    base = name.partition(".")[0].rstrip("_")
    floats = bool(args) and isinstance(args[0], Tensor) and args[0].is_floating_point()
    for audit in _audits:
        audit.operators[name] += 1
        audit.enqueued += not (func.is_view or "empty" in base or base in ("_unsafe_view", "squeeze", "unsqueeze"))
        if _on_ai_cpu(base, args, kwargs):
            audit.on_ai_cpu[base] += 1
        if base == "index_fill":
            audit.wasteful[base] += 1
        if floats and (base in _UNORDERED or (base == "index_put" and args[3:4] == (True,))):
            audit.unordered[base] += 1
        if reason := _wait(name.partition(".")[0], args, kwargs):
            audit.waits[reason] += 1


def _on_ai_cpu(name: str, args: tuple, kwargs: dict[str, Any]) -> bool:
    if name in ("sort", "argsort"):
        return not args[0].is_floating_point()
    if name == "cumsum":  # with no type given, integers are summed as int64
        return bool(kwargs.get("dtype", args[0].dtype if args[0].is_floating_point() else torch.int64) == torch.int64)
    return name == "searchsorted" or (name == "index_add" and args[0].dtype == torch.int64)


def record_launch() -> None:
    for audit in _audits:
        audit.launches += 1


def _wait(name: str, args: tuple, kwargs: dict[str, Any]) -> str | None:
    if name in _WAITING:
        return "item" if name == "_local_scalar_dense" else name
    if name == "_to_copy" and str(kwargs.get("device")) == "cpu" or name == "copy_" and args[0].device.type == "cpu":
        return "copy to the host"
    if name == "copy_" and isinstance(args[1], Tensor) and args[1].device.type == "cpu" and args[1].dim():
        return None if args[2:] == (True,) else "blocking copy to the device"
    if name in ("index", "index_put", "index_put_") and any(x is not None and x.dtype == torch.bool for x in args[1]):
        return "indexing by a mask"
    return None


@cache
def _native(version: str) -> frozenset[str]:
    lines = resources.files(__package__).joinpath("native_operators.txt").read_text().splitlines()
    entries = (line.split() for line in lines if not line.startswith("#"))
    return frozenset(name for name, *only in entries if not only or version in only)


def runs_on_npu(name: str, version: str) -> bool:
    """Whether that torch_npu has a kernel for the aten operator `name[.overload]`, or torch builds it from others."""
    base, native = name.partition(".")[0], _native(version)

    def has(key: str) -> bool:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name if "::" in name else f"aten::{name}", key))

    if base in _ON_THE_HOST:
        return False
    if name in native:
        return True
    if has("CompositeExplicitAutogradNonFunctional") and has("CPU"):  # a structured operator runs its out= form
        forms = torch._C._jit_get_schemas_for_operator(f"aten::{base.rstrip('_')}")
        return any(f"{base.rstrip('_')}.{x.overload_name}" in native for x in forms if x.arguments[-1].is_out)
    return any(
        has(f"Composite{kind}") for kind in ("ExplicitAutograd", "ImplicitAutograd", "ExplicitAutogradNonFunctional")
    )
