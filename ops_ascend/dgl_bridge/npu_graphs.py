"""DGL graphs on an NPU. DGL's library knows no such device, so the structure stays on the host behind a subclass."""

from __future__ import annotations

import copy
import functools
import inspect
import numbers
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.dgl_bridge.conversions import graph_of

CPU = torch.device("cpu")
LONG = 32  # a longer list that starts with a number is taken to hold only numbers
# The modules whose public functions build, change or sample graphs; and methods of a graph that ask or change it.
STRUCTURE = (
    "batch", "convert", "generators", "geometry.edge_coarsening", "geometry.fps", "merge", "sampling.labor",
    "sampling.negative", "sampling.neighbor", "sampling.node2vec_randomwalk", "sampling.randomwalks", "subgraph",
    "transforms.functional", "transforms.to_block", "traversal",
)  # fmt: skip
_QUERIES = (
    "adj_tensors", "all_edges", "astype", "edge_ids", "find_edges", "has_edges_between", "has_nodes", "in_edges",
    "out_edges", "predecessors", "subgraph", "successors",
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
    names = (*(name.partition(":")[2] for name in structure_functions()), *_QUERIES)
    members |= {name: on_host(x) for name in names if inspect.isfunction(x := getattr(host_class, name, None))}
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


def npu_of(value: Any) -> torch.device | None:
    """The NPU of a tensor or a graph, or of the first such in lists and dicts."""
    if isinstance(value, Tensor | OnNpu):
        return value.device if value.device.type == "npu" else None
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple) or (len(value) > LONG and isinstance(value[0], numbers.Number)):
        return None
    return next(filter(None, map(npu_of, value)), None)


def on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """Where an argument is on an NPU, or names one as the result's device: run on the host, and move the result."""
    signature = inspect.signature(function)
    key = next((name for name in ("device", "output_device") if name in signature.parameters), None)

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        device = npu_of((args, kwargs))
        if key and (wanted := (call := signature.bind(*args, **kwargs)).arguments.get(key)) is not None:
            if torch.device(wanted).type == "npu":
                device, call.arguments[key] = torch.empty(0, device=wanted).device, CPU
                args, kwargs = call.args, call.kwargs
            elif device:
                return function(*move(args, CPU), **move(kwargs, CPU))
        if device is None:
            return function(*args, **kwargs)
        return move(function(*move(args, CPU), **move(kwargs, CPU)), device)

    return wrapped


def structure_functions() -> list[str]:
    modules = (sys.modules[f"dgl.{name}"] for name in STRUCTURE)
    return [
        f"{module.__name__}:{name}"
        for module in modules
        for name in module.__all__
        if inspect.isfunction(getattr(module, name, None))
    ]


def _to(original: Callable[..., Any]) -> Callable[..., Any]:
    def to(self: Any, device: Any, **kwargs: Any) -> Any:
        if device is None:
            return self
        if torch.device(device).type == "npu":
            return move(self if isinstance(self, OnNpu) else original(self, CPU), torch.empty(0, device=device).device)
        return original(move(self, CPU) if isinstance(self, OnNpu) else self, device, **kwargs)

    return to


def _copy_to(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def copy_to(input: Tensor, ctx: Any, **kwargs: Any) -> Tensor:
        return input.to(ctx, **kwargs) if torch.device(ctx).type == "npu" else original(input, ctx, **kwargs)

    return copy_to


HOOKS: dict[str, Callable[[Any], Any]] = {"dgl.heterograph:DGLGraph.to": _to, "dgl.backend:copy_to": _copy_to}
