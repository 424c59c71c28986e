"""What follows from a tensor of ids is built once. It lasts until that tensor changes or is freed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.graph.graph import Graph

T = TypeVar("T")


@dataclass
class _Notes:
    version: int | None  # None for a tensor from inference mode, which counts no changes
    copy: Tensor | None  # on the CPU, where NumPy and `.data` change a tensor without counting it
    built: dict[Hashable, Any] = field(default_factory=dict)


_notes = WeakTensorKeyDictionary()


def is_plain(x: object) -> bool:
    """Whether the bridge takes it: a dense tensor on the CPU or an NPU, and none of PyG's own kinds."""
    ordinary = isinstance(x, Tensor) and not type(x).__module__.startswith(("torch_geometric", "torch._"))
    return ordinary and isinstance(x, Tensor) and x.layout == torch.strided and x.device.type in ("cpu", "npu")


def are_ids(x: Any, dimensions: int) -> bool:
    return is_plain(x) and x.dtype in (torch.int32, torch.int64) and x.dim() == dimensions


def notes_on(ids: Tensor) -> dict[Hashable, Any]:
    """A place for what follows from its present values. Views such as `edge_index[1]` are kept with their base."""
    owner = ids if ids._base is None else ids._base
    version, on_host = None if owner.is_inference() else owner._version, owner.device.type == "cpu"
    if owner.numel() > 4 * ids.numel():  # a slice of a long list, such as a batch of it
        owner = ids
    notes = _notes.get(owner)
    if (
        notes is None
        or notes.version != version
        or not (torch.equal(notes.copy, owner) if on_host else version is not None)
    ):
        with cacheable_tensors():
            notes = _notes[owner] = _Notes(version, owner.clone() if on_host else None)
    built: dict[Hashable, Any] = notes.built.setdefault((ids.storage_offset(), ids.shape, ids.stride()), {})
    return built


def once(ids: Tensor, key: Hashable, build: Callable[[], T]) -> T:
    """The result must not refer to `ids`, which would then never be freed."""
    if key not in (built := notes_on(ids)):
        with cacheable_tensors():
            built[key] = build()
    value: T = built[key]
    return value


def graph_of(edge_index: Tensor, flipped: bool, num_src: int, num_dst: int) -> Graph:
    def build() -> Graph:
        ends = edge_index.cpu()  # an NPU sorts integers slowly
        return Graph(ends[int(flipped)], ends[int(not flipped)], num_src, num_dst).to(edge_index.device)

    return once(edge_index, ("graph", flipped, num_src, num_dst), build)


def groups_of(index: Tensor, count: int | None) -> Graph:
    """Each entry is an edge into its group."""
    return once(
        index, ("groups", count), lambda: Graph(torch.zeros_like(x := index.cpu()), x, 1, count).to(index.device)
    )


def _remembered(original: Callable[..., Any]) -> Callable[..., Any]:
    """Layers add self-loops and normalise on every call. They get the same `edge_index` back, and so the same graph."""
    signature = inspect.signature(original)
    first, second = list(signature.parameters)[:2]

    @functools.wraps(original)
    def remembered(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        edge_index, values = given.pop(first), given.pop(second, None)
        others = tuple((name, x) for name, x in given.items() if not isinstance(x, Tensor))
        if not are_ids(edge_index, 2) or (values is None and len(others) < len(given)) or torch.compiler.is_compiling():
            return original(*args, **kwargs)
        built, key = notes_on(edge_index), (original, values is None, others)
        kept, versions = built.get(key, (None, None))
        if kept is None or versions != _versions(kept):
            with cacheable_tensors():
                ends, weights = original(edge_index, None, **given)
                kept = None if ends is edge_index else ends, weights if values is None else None
            built[key] = kept, _versions(kept)
        return edge_index if kept[0] is None else kept[0], kept[1] if values is None else original(*args, **kwargs)[1]

    return remembered


def _versions(tensors: tuple[Tensor | None, ...]) -> list[int]:
    return [x._version for x in tensors if x is not None]


HOOKS = dict.fromkeys(
    (
        "torch_geometric.nn.conv.gcn_conv:gcn_norm",
        "torch_geometric.utils:add_self_loops",
        "torch_geometric.utils:remove_self_loops",
    ),
    _remembered,
)
