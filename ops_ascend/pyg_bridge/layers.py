"""The fusion of a PyG layer's gather, `message` and `aggregate` into one SpMM, where that is sure to give the same.

PyG's `propagate` gathers a row of features for each edge, such as `x_j` from `x`, passes them through the layer's
`message`, and reduces the results. If `message` only scales `x_j`, one SpMM does all that with no tensor of that size.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, RGCNConv, aggr

from ops_ascend.graph.graph import Graph
from ops_ascend.operators.transforms import exclude_from_compile
from ops_ascend.pyg_bridge.graphs import edge_index_graph
from ops_ascend.pyg_bridge.messages import FactorRecorder, scaled_argument
from ops_ascend.pyg_bridge.reductions import reduce_like_pyg
from ops_ascend.pyg_bridge.tensors import is_float_tensor, is_id_tensor

REDUCER_OF_AGGREGATION = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
# Where a layer keeps the user's hooks on the steps that fusion would skip.
_HOOK_ATTRIBUTES = (
    "_propagate_forward_pre_hooks",
    "_propagate_forward_hooks",
    "_message_forward_pre_hooks",
    "_message_forward_hooks",
    "_aggregate_forward_pre_hooks",
    "_aggregate_forward_hooks",
)


def function_of(method: Any) -> Any:
    """Return the function behind a bound method, or None for any other value."""
    return getattr(method, "__func__", None)


def fusable_reducer(layer: Any, edge_index: Any) -> str | None:
    """Return how a PyG layer aggregates, "sum", "mean", "max" or "min", if our sparse product can do that for it.

    `layer` is a `MessagePassing` module, and `edge_index` is what it was called with. The result is None if the layer
    has any other aggregation, its own `aggregate`, hooks or `decomposed_layers`, or is being explained. It is also None
    unless `edge_index` is a plain (2, num_edges) tensor with at least one edge.
    """
    if any(getattr(layer, attribute) for attribute in _HOOK_ATTRIBUTES):
        return None
    if function_of(layer.aggregate) is not MessagePassing.aggregate or layer.explain or layer.decomposed_layers > 1:
        return None
    if not is_id_tensor(edge_index, 2) or len(edge_index) != 2 or edge_index.shape[1] == 0:
        return None
    return REDUCER_OF_AGGREGATION.get(type(layer.aggr_module))


@functools.lru_cache(512)
def _parameters(function: Callable[..., Any]) -> dict[str, bool]:
    """Map the name of each of a method's parameters after `self` to whether it is required."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {parameter.name: parameter.default is parameter.empty for parameter in parameters}


def _select_arguments(function: Callable[..., Any], available: dict[str, Any]) -> dict[str, Any] | None:
    """Return the `available` arguments that `function` takes, or None if it takes one that only PyG can supply."""
    arguments = {}
    for name, is_required in _parameters(function).items():
        if name in available:
            arguments[name] = available[name]
        elif is_required or name in MessagePassing.special_args or name.endswith(("_i", "_j")):
            return None
    return arguments


def _fused_propagate(layer: Any, edge_index: Any, size: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """Compute `layer.propagate(edge_index, size, **kwargs)` with one SpMM. Return None if that might differ."""
    message = function_of(layer.message)
    update = function_of(layer.update)
    if message is None or update is None:
        return None
    reduce = fusable_reducer(layer, edge_index)
    if reduce is None:
        return None
    if message is RGCNConv.message and kwargs.get("edge_type_ptr") is None:
        gathered_name: str | None = "x_j"  # which this `message` then returns unchanged
    else:
        gathered_name = scaled_argument(message)
    if gathered_name is None:
        return None

    # PyG takes features as one tensor, or as a pair with an entry for each row of `edge_index`.
    src_side = 1 if layer.flow == "target_to_source" else 0
    features: Any = kwargs.get(gathered_name.removesuffix("_j"))
    if not isinstance(features, tuple | list):
        features = (features, None) if src_side == 0 else (None, features)
    if len(features) != 2:
        return None
    x = features[src_side]
    if not is_float_tensor(x) or x.device != edge_index.device or not -x.dim() <= layer.node_dim < x.dim():
        return None

    aggregated_name = next(iter(_parameters(update)))  # `update` takes the aggregated messages first
    message_arguments = _select_arguments(message, kwargs | {gathered_name: FactorRecorder()})
    update_arguments = _select_arguments(update, kwargs | {aggregated_name: None})
    if message_arguments is None or update_arguments is None:
        return None

    g = _layer_graph(layer, edge_index, size, features, src_side)
    factor = layer.message(**message_arguments).factor
    update_arguments[aggregated_name] = _aggregate_scaled(layer, g, reduce, x, factor)
    return layer.update(**update_arguments)


def _layer_graph(layer: Any, edge_index: Tensor, size: Any, features: Any, src_side: int) -> Graph:
    """Return the graph along which the layer's messages flow, with the numbers of nodes that PyG would infer."""
    sizes: list[Any] = list(size) if size else [None, None]
    for side, side_features in enumerate(features):
        if isinstance(side_features, Tensor):
            layer._set_size(sizes, side, side_features)  # fills the size in, or raises if it differs
    num_src = sizes[src_side]
    num_dst = sizes[1 - src_side]
    if num_dst is None:
        num_dst = num_src
    return edge_index_graph(edge_index, src_side == 1, num_src, num_dst)


def _aggregate_scaled(layer: Any, g: Graph, reduce: str, x: Tensor, factor: Any) -> Tensor:
    """Reduce the messages `factor * x_j` at their destinations, along the layer's `node_dim`. None stands for 1."""
    node_dim = layer.node_dim
    if factor is not None:
        factor = torch.as_tensor(factor, device=x.device)
        factor = factor.to(torch.result_type(factor, x))
        if factor.dim() > x.dim():  # the messages have more axes than the features, so build them as PyG does
            src, dst = g.edges()
            return layer.aggregate(factor * x.index_select(node_dim, src), dst, dim_size=g.num_dst)
        # Align the factor with `x_j` as broadcasting would, then give it a first axis with a row for each edge.
        leading_axes = (1,) * (x.dim() - factor.dim())
        factor = factor.reshape(*leading_axes, *factor.shape).movedim(node_dim, 0)
        factor = factor.expand(g.num_edges, *factor.shape[1:])
    out = reduce_like_pyg(g, reduce, x.movedim(node_dim, 0), factor)
    return out.movedim(0, node_dim).contiguous()


@functools.lru_cache(256)
def _with_fusion(propagate: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Wrap one of PyG's own `propagate` functions so that it tries fusion first. Return a user's own unchanged."""
    # PyG generates a `propagate` for each class, with that class's arguments, in a module of this name.
    is_generated = propagate.__module__.endswith("_propagate")
    if propagate is not MessagePassing.propagate and not is_generated:
        return propagate
    parameter_names = list(_parameters(propagate))

    @exclude_from_compile
    @functools.wraps(propagate)
    def propagate_with_fusion(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        arguments = dict(zip(parameter_names, args, strict=False)) | kwargs
        edge_index = arguments.pop("edge_index", None)
        size = arguments.pop("size", None)
        out = _fused_propagate(self, edge_index, size, arguments)
        if out is None:
            return propagate(self, *args, **kwargs)
        return out

    return propagate_with_fusion


def _wrap_getattribute(original: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    """Make every lookup of a layer's `propagate` give the version with fusion.

    PyG sets `propagate` on each class and on some single layers, so the lookup is the one place that meets them all.
    """

    def __getattribute__(self: Any, name: str) -> Any:
        value = original(self, name)
        if name == "propagate" and function_of(value) is not None:
            return MethodType(_with_fusion(value.__func__), self)
        return value

    return __getattribute__


HOOKS: dict[str, Callable[[Any], Any]] = {"torch_geometric.nn:MessagePassing.__getattribute__": _wrap_getattribute}
