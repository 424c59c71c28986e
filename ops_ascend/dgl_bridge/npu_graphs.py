"""DGL graphs on an NPU.

DGL's C++ library knows no such device. So a graph "on an NPU" has only its features there. Its structure stays on the
CPU, and its class becomes a subclass that reports the NPU as its device and runs each method of structure on the CPU.
"""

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

from ops_ascend.dgl_bridge.conversions import relation_graph

CPU = torch.device("cpu")
MAX_SEARCHED_NUMBERS = 32  # `find_npu` takes a longer list that starts with a number to hold only numbers
# The modules of DGL whose public functions build, change or sample graphs.
_STRUCTURE_MODULES = (
    "batch", "convert", "generators", "geometry.edge_coarsening", "geometry.fps", "merge", "sampling.labor",
    "sampling.negative", "sampling.neighbor", "sampling.node2vec_randomwalk", "sampling.randomwalks", "subgraph",
    "transforms.functional", "transforms.to_block", "traversal",
)  # fmt: skip
# The methods of a graph that read its structure, and those that change it in place.
_QUERY_METHODS = (
    "adj_tensors", "all_edges", "astype", "edge_ids", "find_edges", "has_edges_between", "has_nodes", "in_edges",
    "out_edges", "predecessors", "subgraph", "successors",
)  # fmt: skip
_MUTATING_METHODS = ("add_edges", "add_nodes", "remove_edges", "remove_nodes")


class NpuGraphMixin:
    """A mixin that makes a DGL graph report an NPU as its device, although its structure stays on the CPU.

    `g.to("npu")` returns a graph whose class derives from this mixin and from DGLGraph or DGLBlock.

    Attributes:
        npu: The device that the graph reports, and that holds its features.
        host_class: The class that the graph has on the CPU.
    """

    npu: torch.device
    host_class: type

    @property
    def device(self) -> torch.device:
        return self.npu

    def __getitem__(self: Any, key: Any) -> Any:
        """Select relations, as DGL does. Merging several builds a new structure, which must happen on the CPU."""
        pattern = key if isinstance(key, tuple) else (slice(None), key, slice(None))
        if len(self._find_etypes(pattern)) == 1:
            return self.host_class.__getitem__(self, key)
        return run_on_host(self.host_class.__getitem__)(self, key)

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        """Pickle the graph as its copy on the CPU and a call of `move`, since pickle cannot name a generated class."""
        return move, (move(self, CPU), self.npu)


@functools.cache
def _npu_class(host_class: type, device: torch.device) -> type:
    """Generate the subclass of DGLGraph or DGLBlock for graphs on the NPU `device`."""
    members: dict[str, Any] = {"npu": device, "host_class": host_class}
    # Many of DGL's functions of structure are also methods of a graph, under the same name.
    function_names = [target.partition(":")[2] for target in structure_functions()]
    for name in (*function_names, *_QUERY_METHODS):
        method = getattr(host_class, name, None)
        if inspect.isfunction(method):
            members[name] = run_on_host(method)
    for name in ("in_degrees", "out_degrees"):
        members[name] = _wrap_degrees(name, getattr(host_class, name))
    for name in _MUTATING_METHODS:
        members[name] = _wrap_mutation(getattr(host_class, name))
    return type(host_class.__name__, (NpuGraphMixin, host_class), members)


def _wrap_degrees(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap "in_degrees" or "out_degrees". Layers ask for all degrees on every call, so those come from the NPU."""

    def degrees(g: Any, *args: Any, **kwargs: Any) -> Any:
        asks_for_all_nodes = not args and set(kwargs) <= {"etype"}
        if not asks_for_all_nodes:
            return run_on_host(original)(g, *args, **kwargs)
        relation = g.get_etype_id(kwargs.get("etype"))
        converted = relation_graph(g._graph, relation, g.npu)
        return getattr(converted, name)().to(g.idtype)

    return degrees


def _wrap_mutation(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method that changes a graph in place. It changes a copy on the CPU, which the graph then takes over."""

    def mutate(g: Any, *args: Any, **kwargs: Any) -> None:
        host_graph = move(g, CPU)
        original(host_graph, *move(args, CPU), **move(kwargs, CPU))
        vars(g).update(vars(move(host_graph, g.npu)))

    return mutate


def with_device_index(device: Any) -> torch.device:
    """Return `device` with the current device's number if it has none: "npu" becomes npu:0, as tensors report it."""
    return torch.empty(0, device=device).device


def move(value: Any, device: torch.device) -> Any:
    """Move the tensors and DGL graphs in `value` to an NPU or to the CPU, looking into lists, tuples and dicts.

    Anything else is returned unchanged. A moved graph shares its structure with the original, and DGL copies each of
    its features on first use.

    Pickled graphs refer to this function, so its name and module must stay.
    """
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) in (list, tuple):
        return type(value)(move(item, device) for item in value)
    if isinstance(value, dict):
        return {key: move(item, device) for key, item in value.items()}
    is_dgl_graph = hasattr(value, "_node_frames")
    if not is_dgl_graph or value.device == device:
        return value

    moved = copy.copy(value)
    host_class: Any = getattr(value, "host_class", type(value))
    moved.__class__ = host_class if device == CPU else _npu_class(host_class, device)
    moved._node_frames = [frame.to(device) for frame in value._node_frames]
    moved._edge_frames = [frame.to(device) for frame in value._edge_frames]
    moved._batch_num_nodes = move(value._batch_num_nodes, device)
    moved._batch_num_edges = move(value._batch_num_edges, device)
    return moved


def find_npu(value: Any) -> torch.device | None:
    """Return the device of the first tensor or DGL graph in `value` that is on an NPU, or None if none is.

    `value` may be such an object, or nested lists, tuples and dicts of anything, such as a call's arguments.
    """
    if isinstance(value, Tensor | NpuGraphMixin):
        return value.device if value.device.type == "npu" else None
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return None
    if len(value) > MAX_SEARCHED_NUMBERS and isinstance(value[0], numbers.Number):
        return None
    for item in value:
        device = find_npu(item)
        if device is not None:
            return device
    return None


def run_on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap one of DGL's functions so that a call that involves an NPU runs on the CPU.

    The result goes to the device that the call's `device` or `output_device` asks for, or else to the arguments' NPU.
    A call that involves no NPU is passed on unchanged.
    """
    signature = inspect.signature(function)
    device_parameter = next((name for name in ("device", "output_device") if name in signature.parameters), None)

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        npu = find_npu((args, kwargs))
        if device_parameter is not None:
            call = signature.bind(*args, **kwargs)
            requested = call.arguments.get(device_parameter)
            if requested is not None and torch.device(requested).type == "npu":
                npu = with_device_index(requested)
                call.arguments[device_parameter] = CPU
                args, kwargs = call.args, call.kwargs
            elif requested is not None and npu is not None:  # DGL itself can put the result on that other device
                return function(*move(args, CPU), **move(kwargs, CPU))
        if npu is None:
            return function(*args, **kwargs)
        result = function(*move(args, CPU), **move(kwargs, CPU))
        return move(result, npu)

    return wrapped


def structure_functions() -> list[str]:
    """List DGL's public functions that build, change or sample graphs, each as "module:function"."""
    targets = []
    for module_name in _STRUCTURE_MODULES:
        module = sys.modules[f"dgl.{module_name}"]
        for name in module.__all__:
            if inspect.isfunction(getattr(module, name, None)):
                targets.append(f"{module.__name__}:{name}")
    return targets


def _wrap_graph_to(original: Callable[..., Any]) -> Callable[..., Any]:
    """Make `DGLGraph.to` move a graph to and from an NPU. To or from a GPU, it goes by way of the CPU."""

    def to(self: Any, device: Any, **kwargs: Any) -> Any:
        if device is None:
            return self
        is_on_npu = isinstance(self, NpuGraphMixin)
        if torch.device(device).type == "npu":
            graph = self if is_on_npu else original(self, CPU)
            return move(graph, with_device_index(device))
        graph = move(self, CPU) if is_on_npu else self
        return original(graph, device, **kwargs)

    return to


def _wrap_copy_to(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make DGL's function for moving a tensor accept an NPU as its target, which DGL calls `ctx`."""

    def copy_to(input: Tensor, ctx: Any, **kwargs: Any) -> Tensor:
        if torch.device(ctx).type == "npu":
            return input.to(ctx, **kwargs)
        return original(input, ctx, **kwargs)

    return copy_to


HOOKS: dict[str, Callable[[Any], Any]] = {
    "dgl.heterograph:DGLGraph.to": _wrap_graph_to,
    "dgl.backend:copy_to": _wrap_copy_to,
}
