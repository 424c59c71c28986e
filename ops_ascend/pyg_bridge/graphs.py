"""Our graphs for PyG's tensors of ids, and the cache that keeps them.

PyG has no graph object: a layer gets its `edge_index` anew on every call. So whatever is computed from a tensor of ids
is cached with that tensor, until the tensor changes or is freed. No cached tensor is ever given to the user.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.graph.graph import Graph
from ops_ascend.runtime.host_memory import clone, same_bytes

T = TypeVar("T")
MAX_BASE_RATIO = 4  # a view shares its base's cache if the base is at most this many times as large
ValuesByView = dict[Hashable, dict[Hashable, Any]]  # for each view of a tensor, the cached values by their keys


def _version(tensor: Tensor) -> Hashable:
    """Return a value that changes when torch writes to `tensor`, or None for a tensor from inference mode."""
    if tensor.is_inference():  # torch does not count its changes
        return None
    return tensor._version, tensor.data_ptr()  # the address changes when `.data` is assigned to


@dataclass
class _TensorCache:
    """What has been computed from one tensor, and what is needed to notice that the tensor has changed.

    Attributes:
        version: The tensor's `_version` when the values were computed.
        snapshot: A copy of a CPU tensor, since NumPy and `.data` can change it unnoticed by torch. None on an NPU.
        by_view: The cached values.
    """

    version: Hashable
    snapshot: Tensor | None
    by_view: ValuesByView = field(default_factory=dict)

    def is_current(self, tensor: Tensor) -> bool:
        """Return whether `tensor` is known to be unchanged."""
        if _version(tensor) != self.version:
            return False
        if self.snapshot is not None:
            return same_bytes(self.snapshot, tensor)
        return self.version is not None


_caches = WeakTensorKeyDictionary()  # tensor -> _TensorCache


def cache_for(ids: Tensor) -> dict[Hashable, Any]:
    """Return the dict in which values that are computed from the tensor `ids`, such as an `edge_index`, are cached.

    Each call returns the same dict until the tensor's contents change, and then a new, empty one. A view such as
    `edge_index[1]` is a new tensor each time, so its dict is kept with its base.
    """
    owner = ids if ids._base is None else ids._base
    # A small slice, such as one batch of a long list, is not worth a comparison of the whole base.
    if owner.numel() > MAX_BASE_RATIO * ids.numel():
        owner = ids
    cache: _TensorCache | None = _caches.get(owner)
    if cache is None or not cache.is_current(owner):
        with cacheable_tensors():
            snapshot = clone(owner) if owner.device.type == "cpu" else None
        cache = _TensorCache(_version(owner), snapshot)
        _caches[owner] = cache
    view = (ids.storage_offset(), ids.shape, ids.stride())
    return cache.by_view.setdefault(view, {})


def cached(ids: Tensor, key: Hashable, build: Callable[[], T]) -> T:
    """Return `build()`, computed once and reused until the tensor `ids` changes or is freed.

    Args:
        ids: The tensor that the value is computed from, such as an `edge_index`.
        key: What tells this value from others that are cached for the same tensor.
        build: Computes the value. The value must not refer to `ids`, which would then never be freed.
    """
    cache = cache_for(ids)
    if key not in cache:
        with cacheable_tensors():
            cache[key] = build()
    value: T = cache[key]
    return value


class Template:
    """A private tensor of ids whose copies go to callers, and share one cache for as long as they are unchanged."""

    def __init__(self, ids: Tensor) -> None:
        self._ids = ids
        self._by_view: ValuesByView = {}

    def copy(self) -> Tensor:
        """Return a new tensor with these ids, which finds what was cached for earlier copies."""
        with cacheable_tensors():  # torch would not count the changes to a copy from inference mode
            ids = clone(self._ids)
        self.share_cache_with(ids)
        return ids

    def share_cache_with(self, ids: Tensor) -> None:
        """Let `ids`, a new tensor with the template's values, find what was cached for earlier copies."""
        if ids.stride() == self._ids.stride():  # or else a view's offset and strides would mean other elements
            snapshot = self._ids if ids.device.type == "cpu" else None
            _caches[ids] = _TensorCache(_version(ids), snapshot, self._by_view)


def edge_index_graph(edge_index: Tensor, flipped: bool, num_src: Any, num_dst: Any) -> Graph | None:
    """Convert PyG's `edge_index` to a `Graph` on the same device. The graph is cached until the tensor changes.

    Args:
        edge_index: (2, num_edges) node ids.
        flipped: If False, edges go from row 0 to row 1. If True, they go from row 1 to row 0.
        num_src: The number of source nodes.
        num_dst: The number of destination nodes.

    Returns:
        The graph, or None if an id is out of range or a size is no integer.
    """

    def build() -> Graph:
        on_host = edge_index.cpu()  # an NPU sorts integers slowly
        src_row, dst_row = (1, 0) if flipped else (0, 1)
        return Graph(on_host[src_row], on_host[dst_row], num_src, num_dst).to(edge_index.device)

    try:
        return cached(edge_index, ("graph", flipped, operator.index(num_src), operator.index(num_dst)), build)
    except (TypeError, ValueError):
        return None


def grouping_graph(index: Tensor, num_groups: Any) -> Graph | None:
    """Return a graph on which message passing reduces entries by group, as a scatter by `index` does.

    Edge k goes from one dummy source to the destination `index[k]`. The graph is cached until `index` changes.

    Args:
        index: (n,) the group of each entry.
        num_groups: The number of groups. None stands for the largest in `index`, plus one.

    Returns:
        The graph, or None if an id is out of range or `num_groups` is no integer.
    """

    def build() -> Graph:
        groups = index.cpu()
        return Graph(torch.zeros_like(groups), groups, 1, num_groups).to(index.device)

    try:
        return cached(index, ("groups", None if num_groups is None else operator.index(num_groups)), build)
    except (TypeError, ValueError):
        return None
