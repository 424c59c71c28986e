"""Cached versions of the PyG functions with which layers add or remove self-loops and normalise their edges.

Layers call them on every forward pass, and each call would make a new `edge_index`. With these versions a layer gets
the same tensor back each time, and so finds the graph that is cached with it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.pyg_bridge.graphs import cache_for
from ops_ascend.pyg_bridge.tensors import is_id_tensor


def _with_cached_edges(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function `(edge_index, edge_values, ...) -> (edge_index, edge_values)`, so that it caches its result.

    If the caller gives edge values, which may change or need a gradient, only the new `edge_index` is cached.
    """
    signature = inspect.signature(original)
    edge_index_name, edge_values_name = list(signature.parameters)[:2]

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        options = signature.bind(*args, **kwargs).arguments
        edge_index = options.pop(edge_index_name)
        has_edge_values = options.pop(edge_values_name, None) is not None
        plain_options = tuple((name, value) for name, value in options.items() if not isinstance(value, Tensor))
        # A tensor among the options, such as a `fill_value`, cannot be part of a key, but it could change the values.
        values_not_cacheable = not has_edge_values and len(plain_options) < len(options)
        if not is_id_tensor(edge_index, 2) or values_not_cacheable or torch.compiler.is_compiling():
            return original(*args, **kwargs)

        cache = cache_for(edge_index)
        key = (original, has_edge_values, plain_options)
        result, versions = cache.get(key, (None, None))
        if result is None or versions != _versions(result):  # a caller may have changed the cached tensors in place
            with cacheable_tensors():
                new_index, new_values = original(edge_index, None, **options)
            if new_index is edge_index:
                new_index = None  # the cache must not refer to `edge_index`, which would then never be freed
            if has_edge_values:
                new_values = None
            result = (new_index, new_values)
            cache[key] = (result, _versions(result))

        new_index, new_values = result
        if new_index is None:
            new_index = edge_index
        if has_edge_values:
            _, new_values = original(*args, **kwargs)
        return new_index, new_values

    return wrapped


def _versions(tensors: tuple[Tensor | None, ...]) -> list[int]:
    """Return torch's count of changes in place for each of the tensors that is not None."""
    return [tensor._version for tensor in tensors if tensor is not None]


HOOKS = {
    "torch_geometric.nn.conv.gcn_conv:gcn_norm": _with_cached_edges,
    "torch_geometric.utils:add_self_loops": _with_cached_edges,
    "torch_geometric.utils:remove_self_loops": _with_cached_edges,
}
