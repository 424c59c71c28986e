"""Our graphs for PyG's tensors of ids, and the cache that keeps them.

PyG has no graph object: a layer gets its `edge_index` anew on every call. So whatever is computed from a tensor of ids
is cached with that tensor, until the tensor changes or is freed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.graph.graph import Graph

T = TypeVar("T")
MAX_BASE_RATIO = 4  # a view shares its base's cache if the base is at most this many times as large


@dataclass
class _TensorCache:
    """What has been computed from one tensor, and what is needed to notice that the tensor has changed.

    Attributes:
        version: torch's count of the tensor's changes in place. None for a tensor from inference mode, which has none.
        snapshot: A copy of a CPU tensor, since NumPy and `.data` can change it without that count. None on an NPU.
        by_view: For each view of the tensor, the cached values by their keys.
    """

    version: int | None
    snapshot: Tensor | None
    by_view: dict[Hashable, dict[Hashable, Any]] = field(default_factory=dict)

    def is_current(self, tensor: Tensor, version: int | None) -> bool:
        """Return whether `tensor`, whose count of changes is now `version`, is known to be unchanged."""
        if version != self.version:
            return False
        if self.snapshot is not None:
            return torch.equal(self.snapshot, tensor)
        return version is not None


_caches = WeakTensorKeyDictionary()  # tensor -> _TensorCache


def cache_for(ids: Tensor) -> dict[Hashable, Any]:
    """Return the dict in which values that are computed from the tensor `ids`, such as an `edge_index`, are cached.

    Each call returns the same dict until the tensor's contents change, and then a new, empty one. A view such as
    `edge_index[1]` is a new tensor each time, so its dict is kept with its base.
    """
    owner = ids if ids._base is None else ids._base
    version = None if owner.is_inference() else owner._version
    # A small slice, such as one batch of a long list, is not worth a comparison of the whole base.
    if owner.numel() > MAX_BASE_RATIO * ids.numel():
        owner = ids
    cache: _TensorCache | None = _caches.get(owner)
    if cache is None or not cache.is_current(owner, version):
        with cacheable_tensors():
            snapshot = owner.clone() if owner.device.type == "cpu" else None
        cache = _TensorCache(version, snapshot)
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


def edge_index_graph(edge_index: Tensor, flipped: bool, num_src: int, num_dst: int) -> Graph:
    """Convert PyG's `edge_index` to a `Graph` on the same device. The graph is cached until the tensor changes.

    Args:
        edge_index: (2, num_edges) node ids.
        flipped: If False, edges go from row 0 to row 1. If True, they go from row 1 to row 0.
        num_src: The number of source nodes.
        num_dst: The number of destination nodes.
    """

    def build() -> Graph:
        on_host = edge_index.cpu()  # an NPU sorts integers slowly
        src_row, dst_row = (1, 0) if flipped else (0, 1)
        return Graph(on_host[src_row], on_host[dst_row], num_src, num_dst).to(edge_index.device)

    return cached(edge_index, ("graph", flipped, num_src, num_dst), build)


def grouping_graph(index: Tensor, num_groups: int | None) -> Graph:
    """Return a graph on which message passing reduces entries by group, as a scatter by `index` does.

    Edge k goes from one dummy source to the destination `index[k]`. The graph is cached until `index` changes.

    Args:
        index: (n,) the group of each entry.
        num_groups: The number of groups. None stands for the largest in `index`, plus one.
    """

    def build() -> Graph:
        groups = index.cpu()
        return Graph(torch.zeros_like(groups), groups, 1, num_groups).to(index.device)

    return cached(index, ("groups", num_groups), build)
