"""DGL graphs on an NPU. DGL's library knows no such device, so the structure stays on the host behind a subclass."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.dgl_bridge.conversions import graph_of

CPU = torch.device("cpu")
# Functions of `dgl` that build graphs, and methods of a graph that ask or change its structure.
TRANSFORMS = (
    "add_edges", "add_nodes", "add_reverse_edges", "add_self_loop", "batch", "block_to_graph", "compact_graphs",
    "edge_subgraph", "edge_type_subgraph", "in_subgraph", "khop_graph", "line_graph", "node_subgraph",
    "node_type_subgraph", "out_subgraph", "remove_edges", "remove_nodes", "remove_self_loop", "reorder_graph",
    "reverse", "slice_batch", "to_bidirected", "to_block", "to_heterogeneous", "to_homogeneous", "to_simple", "unbatch",
)  # fmt: skip
_QUERIES = (
    "all_edges", "astype", "edge_ids", "find_edges", "has_edges_between", "has_nodes", "in_edges", "out_edges",
    "predecessors", "subgraph", "successors",
)  # fmt: skip
_MUTATIONS = "add_edges", "add_nodes", "remove_edges", "remove_nodes"


class OnNpu:
    """Comes before DGLGraph or DGLBlock among the bases of a class that is made for each device."""

    npu: torch.device
    host_class: type

    @property
    def device(self) -> torch.device:
        return self.npu

    def __getitem__(self: Any, key: Any) -> Any:
        if len(self._find_etypes(key if isinstance(key, tuple) else (slice(None), key, slice(None)))) == 1:
            return self.host_class.__getitem__(self, key)
        return on_host(self.host_class.__getitem__)(self, key)

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return move, (move(self, CPU), self.npu)


def _degrees(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """Layers ask for all degrees on every call, so those come from the device."""

    def degrees(g: Any, *args: Any, **kwargs: Any) -> Any:
        if args or set(kwargs) - {"etype"}:
            return on_host(original)(g, *args, **kwargs)
        return getattr(graph_of(g._graph, g.get_etype_id(kwargs.get("etype")), g.npu), name)().to(g.idtype)

    return degrees


def _mutation(original: Callable[..., Any]) -> Callable[..., Any]:
    def mutate(g: Any, *args: Any, **kwargs: Any) -> None:
        host = move(g, CPU)
        original(host, *move(args, CPU), **move(kwargs, CPU))
        vars(g).update(vars(move(host, g.npu)))

    return mutate


@functools.cache
def _class_on(host_class: type, device: torch.device) -> type:
    members: dict[str, Any] = {"npu": device, "host_class": host_class}
    members |= {
        name: on_host(getattr(host_class, name)) for name in (*TRANSFORMS, *_QUERIES) if hasattr(host_class, name)
    }
    members |= {name: _degrees(name, getattr(host_class, name)) for name in ("in_degrees", "out_degrees")}
    members |= {name: _mutation(getattr(host_class, name)) for name in _MUTATIONS}
    return type(host_class.__name__, (OnNpu, host_class), members)


def move(value: Any, device: torch.device) -> Any:
    """Move graphs and tensors, also in lists and dicts, to or from an NPU. DGL copies features on first use."""
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) in (list, tuple):
        return type(value)(move(item, device) for item in value)
    if isinstance(value, dict):
        return {key: move(item, device) for key, item in value.items()}
    if not hasattr(value, "_node_frames") or value.device == device:
        return value
    moved = copy.copy(value)
    host_class: Any = getattr(value, "host_class", type(value))
    moved.__class__ = host_class if device == CPU else _class_on(host_class, device)
    for name in ("_node_frames", "_edge_frames"):
        setattr(moved, name, [frame.to(device) for frame in getattr(value, name)])
    moved._batch_num_nodes, moved._batch_num_edges = move((value._batch_num_nodes, value._batch_num_edges), device)
    return moved


def on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """Where the first argument is a graph on an NPU, or a list of them, run on the host and move the result back."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        first = next(iter((*args, *kwargs.values())), None)
        first = first[0] if isinstance(first, list | tuple) and first else first
        if not isinstance(first, OnNpu):
            return function(*args, **kwargs)
        return move(function(*move(args, CPU), **move(kwargs, CPU)), first.npu)

    return wrapped


def _to(original: Callable[..., Any]) -> Callable[..., Any]:
    def to(g: Any, device: Any, **kwargs: Any) -> Any:
        if device is None:
            return g
        if torch.device(device).type == "npu":
            return move(g if isinstance(g, OnNpu) else original(g, CPU), torch.empty(0, device=device).device)
        return original(move(g, CPU) if isinstance(g, OnNpu) else g, device, **kwargs)

    return to


def _copy_to(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def copy_to(tensor: Tensor, device: Any, **kwargs: Any) -> Tensor:
        return tensor.to(device, **kwargs) if torch.device(device).type == "npu" else original(tensor, device, **kwargs)

    return copy_to


HOOKS: dict[str, Callable[[Any], Any]] = {"dgl.heterograph:DGLGraph.to": _to, "dgl.backend:copy_to": _copy_to}
