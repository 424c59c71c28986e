"""Cached versions of the PyG functions with which layers add or remove self-loops and normalise their edges.

Layers call them on every forward pass, and each call makes a new `edge_index`, for which a graph would have to be built
again. Here each caller gets its own copy of the result, and all the copies share one cached graph.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.pyg_bridge.graphs import Template, cached
from ops_ascend.pyg_bridge.handing_back import try_before_pyg
from ops_ascend.pyg_bridge.tensors import is_id_tensor
from ops_ascend.runtime.host_memory import clone

# The types of the options that can be part of a key: they are compared by value, and cannot change.
_CONSTANT_TYPES = (type(None), bool, int, float, str, torch.dtype)


def _is_constant(option: Any) -> bool:
    if isinstance(option, tuple):  # the two sizes of a bipartite graph
        return all(_is_constant(item) for item in option)
    return isinstance(option, _CONSTANT_TYPES)


def _call_with_cache(
    original: Callable[..., Any], edge_index: Any, edge_values: Any, *options: Any
) -> tuple[Tensor, Tensor | None] | None:
    """Compute `original(edge_index, edge_values, *options)`, which returns a new pair of those, from what is cached.

    If the caller gives edge values, which may change or need a gradient, PyG computes the result, and only the graph
    of the new `edge_index` is reused. The result is None if the call must be left to PyG.
    """
    if not is_id_tensor(edge_index, 2) or not _is_constant(options):
        return None

    key = (original.__name__, edge_values is None, options, torch.get_default_dtype())
    if edge_values is not None:
        new_index, new_values = original(edge_index, edge_values, *options)
        if new_index is not edge_index:
            cached(edge_index, key, lambda: Template(clone(new_index))).share_cache_with(new_index)
        return new_index, new_values

    def build() -> tuple[Template | None, Tensor | None]:
        ids, values = original(edge_index, None, *options)
        # The cache must not refer to `edge_index`, which would then never be freed.
        return None if ids is edge_index else Template(ids), values

    template, cached_values = cached(edge_index, key, build)
    new_index = edge_index if template is None else template.copy()
    new_values = None if cached_values is None else clone(cached_values)
    return new_index, new_values


def _call_with_cache_in_layers(original: Callable[..., Any], *args: Any) -> tuple[Tensor, Tensor | None] | None:
    """Use `_call_with_cache` if a module's forward pass makes the call, and else leave the call to PyG.

    Datasets and transforms add self-loops too, but once for each graph, so a cache would only take memory there.
    """
    module_call = torch.nn.Module._call_impl.__code__
    if any(frame.f_code is module_call for frame, _ in traceback.walk_stack(inspect.currentframe())):
        return _call_with_cache(original, *args)
    return None


HOOKS = {
    "torch_geometric.nn.conv.gcn_conv:gcn_norm": try_before_pyg(_call_with_cache),
    "torch_geometric.utils:add_remaining_self_loops": try_before_pyg(_call_with_cache_in_layers),
    "torch_geometric.utils:add_self_loops": try_before_pyg(_call_with_cache_in_layers),
    "torch_geometric.utils:remove_self_loops": try_before_pyg(_call_with_cache_in_layers),
}
