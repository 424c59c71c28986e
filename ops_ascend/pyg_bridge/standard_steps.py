"""Tests for whether a layer still runs the steps of PyG's message passing that the bridge would skip.

A user can watch or change those steps with a hook, a subclass, or a method on a single layer. PyG then runs them.
"""

from __future__ import annotations

from typing import Any

import torch
from torch_geometric.nn import MessagePassing, aggr

from ops_ascend.pyg_bridge.tensors import is_id_tensor

REDUCER_OF_AGGREGATION = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
# The methods of a layer that fusion skips, and where the layer keeps the hooks on those steps.
_SKIPPED_METHODS = ("aggregate", "_check_input", "_collect", "_lift", "_index_select", "_index_select_safe")
_LAYER_HOOKS = (
    "_propagate_forward_pre_hooks",
    "_propagate_forward_hooks",
    "_message_forward_pre_hooks",
    "_message_forward_hooks",
    "_aggregate_forward_pre_hooks",
    "_aggregate_forward_hooks",
)
# Where a module keeps its hooks. torch keeps those for all modules under the same names, with "_global" before them.
_MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def function_of(method: Any) -> Any:
    """Return the function behind a bound method, or None for any other value."""
    return getattr(method, "__func__", None)


def _module_of(function: Any) -> str:
    """Return the name of the module whose code a function is, which `functools.wraps` does not disguise, or ""."""
    return str(getattr(function, "__globals__", {}).get("__name__", ""))


def is_pyg_propagate(function: Any) -> bool:
    """Return whether `function` is PyG's general `propagate` or one that PyG has generated, and so not a user's."""
    module_name = _module_of(function)
    if module_name == MessagePassing.__module__:
        return True
    # PyG generates each in a module that is named after the layer's class, beside a type for its arguments.
    return module_name.endswith("_propagate") and "CollectArgs" in function.__globals__


def _is_pyg_method(method: Any, owner: type) -> bool:
    """Return whether a bound method is still the one that PyG wrote for the class `owner`."""
    return _module_of(function_of(method)) == owner.__module__


def _is_watched(module: torch.nn.Module) -> bool:
    """Return whether a call of `module` would run a hook."""
    return any(getattr(module, name) or getattr(torch.nn.modules.module, f"_global{name}") for name in _MODULE_HOOKS)


def fusable_reducer(layer: Any, edge_index: Any) -> str | None:
    """Return how a PyG layer aggregates, "sum", "mean", "max" or "min", if our sparse product can do that for it.

    `layer` is a `MessagePassing` module, and `edge_index` is what it was called with. The result is None if the layer
    has any other aggregation or `decomposed_layers`, is being explained, or has a hook or a method of its own on a step
    that the product skips. It is also None unless `edge_index` is a plain (2, num_edges) tensor with an edge.
    """
    if not is_id_tensor(edge_index, 2) or len(edge_index) != 2 or edge_index.shape[1] == 0:
        return None
    aggregation = layer.aggr_module
    reduce = REDUCER_OF_AGGREGATION.get(type(aggregation))
    if reduce is None or layer.explain or layer.decomposed_layers > 1:
        return None
    if any(getattr(layer, name) for name in _LAYER_HOOKS) or _is_watched(aggregation):
        return None
    if not all(_is_pyg_method(getattr(layer, name), MessagePassing) for name in _SKIPPED_METHODS):
        return None
    if not _is_pyg_method(aggregation.forward, type(aggregation)):
        return None
    return reduce if _is_pyg_method(aggregation.reduce, aggr.Aggregation) else None
