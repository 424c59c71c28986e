"""Which of torch's operators torch_npu runs on the NPU. It runs the others on the CPU, with a copy each way."""

from __future__ import annotations

from functools import cache
from importlib import resources

import torch

TORCH_NPU_VERSIONS = ("2.7.1", "2.13.0")  # those that native_operators.txt covers
# torch_npu registers these for the NPU, but copies to the host inside them.
_COMPUTED_ON_HOST = {"scatter_reduce", "scatter_reduce_", "_embedding_bag_per_sample_weights_backward"}
# The dispatch keys under which torch builds an operator from other operators, on any device.
_COMPOSITE_KEYS = ("CompositeExplicitAutograd", "CompositeImplicitAutograd", "CompositeExplicitAutogradNonFunctional")


def runs_on_npu(name: str, version: str) -> bool:
    """Return whether torch_npu has a kernel for an aten operator, or torch builds that operator from others.

    Args:
        name: The operator with its overload if it has one, such as "add.Tensor".
        version: One of `TORCH_NPU_VERSIONS`.
    """
    without_overload = name.partition(".")[0]
    registered = _registered_operators(version)
    if without_overload in _COMPUTED_ON_HOST:
        return False
    if name in registered:
        return True
    is_structured = _torch_has_kernel(name, "CompositeExplicitAutogradNonFunctional") and _torch_has_kernel(name, "CPU")
    if is_structured:  # torch runs such an operator by calling its `out=` overload
        base_name = without_overload.rstrip("_")
        schemas = torch._C._jit_get_schemas_for_operator(f"aten::{base_name}")
        out_overloads = [schema.overload_name for schema in schemas if schema.arguments[-1].is_out]
        return any(f"{base_name}.{overload}" in registered for overload in out_overloads)
    return any(_torch_has_kernel(name, key) for key in _COMPOSITE_KEYS)


def _torch_has_kernel(name: str, dispatch_key: str) -> bool:
    qualified_name = name if "::" in name else f"aten::{name}"
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(qualified_name, dispatch_key))


@cache
def _registered_operators(version: str) -> frozenset[str]:
    """Read the operators that this version of torch_npu registers for the NPU."""
    text = resources.files(__package__).joinpath("native_operators.txt").read_text()
    names = set()
    for line in text.splitlines():
        if line.startswith("#"):
            continue
        name, *only_in_versions = line.split()
        if not only_in_versions or version in only_in_versions:
            names.add(name)
    return frozenset(names)
