"""A layer's gather, message and aggregation as one SpMM, where that is sure to give the same."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, RGCNConv, aggr

from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.operators.relational import TypedEdges, relational_aggregate
from ops_ascend.operators.transforms import exclude_from_compile
from ops_ascend.pyg_bridge.graphs import are_ids, graph_of, notes_on, once
from ops_ascend.pyg_bridge.messages import Copy, copied_argument
from ops_ascend.pyg_bridge.reductions import are_floats, reduced

REDUCERS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
_STEPS = ("propagate", "message", "aggregate")


def _reducer(layer: Any, edge_index: Any) -> str | None:
    """None where a step is the layer's own or is watched, or where the edges are not a plain `edge_index`."""
    watched = any(getattr(layer, f"_{step}_forward{when}_hooks") for step in _STEPS for when in ("_pre", ""))
    own = _function(layer.aggregate) is not MessagePassing.aggregate or layer.explain or layer.decomposed_layers > 1
    plain = are_ids(edge_index, 2) and len(edge_index) == 2 and edge_index.shape[1] > 0
    return REDUCERS.get(type(layer.aggr_module)) if plain and not (watched or own) else None


def _function(method: Any) -> Any:
    return getattr(method, "__func__", None)


@functools.lru_cache(512)
def _parameters(function: Callable[..., Any]) -> dict[str, bool]:
    """After `self`, each with whether it must be given."""
    return {name: x.default is x.empty for name, x in list(inspect.signature(function).parameters.items())[1:]}


def _arguments(function: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any] | None:
    """None if it needs any that PyG itself would make."""
    wanted = _parameters(function)
    made = [
        name
        for name in wanted
        if name not in given and (wanted[name] or name in MessagePassing.special_args or name.endswith(("_i", "_j")))
    ]
    return None if made else {name: given[name] for name in wanted if name in given}


def _fused(layer: Any, edge_index: Any, size: Any, given: dict[str, Any]) -> Tensor | None:
    message, update = _function(layer.message), _function(layer.update)
    if not (message and update and (reduce := _reducer(layer, edge_index))):
        return None
    unsorted = message is RGCNConv.message and given.get("edge_type_ptr") is None
    if not (name := "x_j" if unsorted else copied_argument(message)):
        return None
    x: Any
    sizes: list[Any]
    source, sizes, x = int(layer.flow == "target_to_source"), list(size or (None, None)), given.get(name[:-2])
    pair = list(x) if isinstance(x, tuple | list) else [x if side == source else None for side in (0, 1)]
    inputs = next(iter(_parameters(update)))
    for_message, for_update = _arguments(message, given | {name: Copy()}), _arguments(update, given | {inputs: None})
    if (
        len(pair) != 2
        or not are_floats(x := pair[source])
        or x.device != edge_index.device
        or None in (for_message, for_update)
    ):
        return None
    assert for_message is not None and for_update is not None
    if not -x.dim() <= (dim := layer.node_dim) < x.dim():
        return None
    for side, rows in enumerate(pair):
        if isinstance(rows, Tensor):
            layer._set_size(sizes, side, rows)
    g = graph_of(
        edge_index, bool(source), sizes[source], sizes[source] if sizes[1 - source] is None else sizes[1 - source]
    )
    factor = layer.message(**for_message).factor
    if factor is not None:
        factor = torch.as_tensor(factor, device=x.device)
        factor = factor.to(torch.result_type(factor, x))
        if factor.dim() > x.dim():  # the message has more axes than the features
            return layer.update(**for_update | {inputs: _unfused(layer, g, x, factor)})
        factor = factor.reshape(*(1,) * (x.dim() - factor.dim()), *factor.shape).movedim(dim, 0)
        factor = factor.expand(g.num_edges, *factor.shape[1:])
    out = reduced(g, reduce, x.movedim(dim, 0), factor).movedim(0, dim).contiguous()
    return layer.update(**for_update | {inputs: out})


def _unfused(layer: Any, g: Any, x: Tensor, factor: Tensor) -> Tensor:
    src, dst = g.edges()
    return layer.aggregate(factor * x.index_select(layer.node_dim, src), dst, dim_size=g.num_dst)


@functools.lru_cache(256)
def _fusing(propagate: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """PyG writes a `propagate` for each class, with that class's arguments. One that a user wrote is left alone."""
    if propagate is not MessagePassing.propagate and not propagate.__module__.endswith("_propagate"):
        return propagate
    names = list(_parameters(propagate))

    @exclude_from_compile
    @functools.wraps(propagate)
    def fusing(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        given = dict(zip(names, args, strict=False)) | kwargs
        out = _fused(self, given.pop("edge_index", None), given.pop("size", None), given)
        return propagate(self, *args, **kwargs) if out is None else out

    return fusing


def _lookup(original: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    """PyG sets `propagate` on each class and on some layers, so the one place to meet them all is their lookup."""

    def __getattribute__(self: Any, name: str) -> Any:
        found = original(self, name)
        return MethodType(_fusing(found.__func__), self) if name == "propagate" and _function(found) else found

    return __getattribute__


def _typed_edges(
    layer: Any, edge_index: Tensor, edge_type: Tensor, sizes: tuple[int, int], dtype: torch.dtype
) -> tuple[TypedEdges, Tensor]:
    """With each edge's share in the mean over its destination's edges of its type."""
    g, types = graph_of(edge_index, False, *sizes), once(edge_type, "mark", object)
    built, key = notes_on(edge_index), ("typed", sizes, layer.num_relations, dtype)
    if key not in built or built[key][0] is not types:
        with cacheable_tensors():
            _, groups, counts = (edge_type.cpu().long() * sizes[1] + edge_index[1].cpu()).unique(False, True, True)
            built[key] = (
                types,
                TypedEdges(g, edge_type, layer.num_relations),
                (1 / counts.double()[groups]).to(dtype).to(g.device),
            )
    return built[key][1:]


def _rgcn(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """PyG's masks the edges anew for each type, on every call."""

    @exclude_from_compile
    @functools.wraps(original)
    def forward(self: Any, x: Any, edge_index: Any, edge_type: Any = None) -> Tensor:
        sources, own = x if isinstance(x, tuple) else (x, x)
        reduce = _reducer(self, edge_index)
        steps = _function(self.message), _function(self.update), self.flow
        usual = steps == (RGCNConv.message, MessagePassing.update, "source_to_target") and reduce in ("sum", "mean")
        usual = usual and are_floats(sources) and are_floats(own) and are_ids(edge_type, 1)
        if not usual or once(
            edge_type,
            ("strays", self.num_relations),
            lambda: bool(((edge_type < 0) | (edge_type >= self.num_relations)).any()),
        ):
            return original(self, x, edge_index, edge_type)
        weight = self.weight
        if self.num_bases is not None:
            weight = torch.tensordot(self.comp, weight, 1)
        elif self.num_blocks is not None:
            apart = torch.eye(self.num_blocks, dtype=weight.dtype).to(weight.device)[:, None, :, None]
            weight = (weight.unsqueeze(3) * apart).flatten(3).flatten(1, 2)
        edges, shares = _typed_edges(self, edge_index, edge_type, (len(sources), len(own)), weight.dtype)
        out = relational_aggregate(edges, sources, weight, shares if reduce == "mean" else None).to(weight.dtype)
        out = out if self.root is None else out + own @ self.root
        return out if self.bias is None else out + self.bias

    return forward


HOOKS: dict[str, Callable[[Any], Any]] = {
    "torch_geometric.nn:MessagePassing.__getattribute__": _lookup,
    "torch_geometric.nn:RGCNConv.forward": _rgcn,
}
