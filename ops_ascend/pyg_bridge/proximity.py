"""PyG's `knn`, `knn_graph`, `radius` and `radius_graph`, where the library that it needs for them is missing.

The search is exact, in float64, and on the host. Its result goes to the device of the points. A batch holds several
*examples*, such as molecules, and a point's neighbours are all in its own example.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch_geometric.typing
from scipy.spatial import KDTree
from torch import Tensor

from ops_ascend.checks import as_count, as_ids, check_choice

MAX_TREE_DIMENSIONS = 16  # beyond these a k-d tree visits most points, and a matrix product is faster
MAX_DISTANCES = 2**24  # computed at a time by the matrix product, which is 128 MB


def _as_points(name: str, x: Tensor, cosine: bool) -> np.ndarray:
    """Return `x` as (n, dimensions) float64. For cosines the rows get length 1, so that distances rank them alike."""
    if x.dim() not in (1, 2):
        raise ValueError(f"{name} must have a row for each point, got the shape {tuple(x.shape)}")
    points = x.detach().cpu().double()
    if points.dim() == 1:
        points = points.unsqueeze(1)
    if not points.isfinite().all():
        raise ValueError(f"{name} must be finite, but holds a NaN or an infinity")
    if cosine:
        points = torch.nn.functional.normalize(points, dim=1, eps=torch.finfo(torch.float64).tiny)
    return points.numpy()


def _as_examples(name: str, batch: Tensor | None, num_points: int) -> np.ndarray:
    """Return the (num_points,) example of each point. Without a `batch`, all are in example 0."""
    if batch is None:
        return np.zeros(num_points, np.int64)
    if len(as_ids(name, batch)) != num_points:
        raise ValueError(f"{name} must have {num_points} entries, one per point; got {len(batch)}")
    return batch.cpu().numpy()


def _search_tree(
    points: np.ndarray, queries: np.ndarray, examples: np.ndarray, query_examples: np.ndarray, k: int, radius: float
) -> np.ndarray:
    """Return (num_queries, at most k) indices of each query's nearest points, padded with -1, from one k-d tree."""
    # One more coordinate puts the examples further apart than any two points are, and leaves the distances within each.
    extent = float(np.linalg.norm(np.ptp(np.concatenate([points, queries]), axis=0)))
    radius = min(radius, 2 * extent + 1)
    spacing = 2 * radius
    tree = KDTree(np.column_stack([points, examples * spacing]))
    queries = np.column_stack([queries, query_examples * spacing])
    workers = torch.get_num_threads()
    if radius <= extent:  # a large k often stands for no limit, and would take memory for each query
        k = min(k, max(1, int(tree.query_ball_point(queries, radius, workers=workers, return_length=True).max())))
    _, found = tree.query(queries, k, distance_upper_bound=radius, workers=workers)
    return np.where(found < len(points), found, -1).reshape(len(queries), k)


def _search_all_pairs(
    points: np.ndarray, queries: np.ndarray, examples: np.ndarray, query_examples: np.ndarray, k: int, radius: float
) -> np.ndarray:
    """Return what `_search_tree` does, from the distances of all pairs within each example."""
    found = np.full((len(queries), k), -1)
    for example in np.intersect1d(examples, query_examples):
        members = np.flatnonzero(examples == example)
        askers = np.flatnonzero(query_examples == example)
        # `cdist` subtracts squared norms, which loses fewer digits near the origin.
        origin = points[members[0]]
        candidates = torch.from_numpy(points[members] - origin)
        count = min(k, len(members))
        for chunk in np.array_split(askers, math.ceil(len(askers) * len(members) / MAX_DISTANCES)):
            distances = torch.cdist(torch.from_numpy(queries[chunk] - origin), candidates)
            nearest = distances.topk(count, largest=False)
            found[chunk, :count] = np.where(nearest.values.numpy() < radius, members[nearest.indices.numpy()], -1)
    return found


def _nearest_pairs(
    x: Tensor,
    y: Tensor,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    k: int,
    radius: float = math.inf,
    cosine: bool = False,
    skip_self: bool = False,
) -> Tensor:
    """Find up to `k` nearest points of `x` for each point of `y`, at a distance below `radius`.

    With `skip_self`, `y` is `x`, and no point is its own neighbour.

    Returns:
        (2, num_pairs) int64 indices into `y` and into `x`, sorted by the first and then by distance.
    """
    points = _as_points("x", x, cosine)
    queries = _as_points("y", y, cosine)
    if points.shape[1] != queries.shape[1]:
        raise ValueError(f"x and y must have the same number of columns, got {points.shape[1]} and {queries.shape[1]}")
    if (batch_x is None) != (batch_y is None):
        raise ValueError("batch_x and batch_y must be given together")
    examples = _as_examples("batch", batch_x, len(points))
    query_examples = _as_examples("batch_y", batch_y, len(queries))
    if k == 0 or not radius > 0 or len(points) == 0 or len(queries) == 0:
        return torch.empty(2, 0, dtype=torch.int64, device=x.device)

    largest_example = int(np.unique(examples, return_counts=True)[1].max())
    search = _search_tree if points.shape[1] <= MAX_TREE_DIMENSIONS else _search_all_pairs
    found = search(points, queries, examples, query_examples, min(k + skip_self, largest_example), radius)
    is_kept = found >= 0
    if skip_self:
        is_kept &= found != np.arange(len(found))[:, None]
        is_kept &= is_kept.cumsum(1) <= k  # a point may not have found itself among its duplicates
    pairs = np.stack([is_kept.nonzero()[0], found[is_kept]])
    return torch.from_numpy(pairs).long().to(x.device)


def _as_edge_index(pairs: Tensor, flow: str) -> Tensor:
    """Turn pairs of a point and its neighbour into the edges along which the point gets its messages."""
    check_choice("flow", flow, ("source_to_target", "target_to_source"))
    return pairs.flip(0) if flow == "source_to_target" else pairs


# The next four take the arguments of PyG's functions. `num_workers` and `batch_size` only help PyG's own library to be
# fast, and change no result. The search uses torch's number of threads.


def _knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    cosine: bool,
    num_workers: int,
    batch_size: int | None,
) -> Tensor:
    return _nearest_pairs(x, y, batch_x, batch_y, as_count("k", k), cosine=cosine)


def _knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None,
    loop: bool,
    flow: str,
    cosine: bool,
    num_workers: int,
    batch_size: int | None,
) -> Tensor:
    pairs = _nearest_pairs(x, x, batch, batch, as_count("k", k), cosine=cosine, skip_self=not loop)
    return _as_edge_index(pairs, flow)


def _radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    max_num_neighbors: int,
    num_workers: int,
    batch_size: int | None,
) -> Tensor:
    return _nearest_pairs(x, y, batch_x, batch_y, as_count("max_num_neighbors", max_num_neighbors), float(r))


def _radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None,
    loop: bool,
    max_num_neighbors: int,
    flow: str,
    num_workers: int,
    batch_size: int | None,
) -> Tensor:
    limit = as_count("max_num_neighbors", max_num_neighbors)
    return _as_edge_index(_nearest_pairs(x, x, batch, batch, limit, float(r), skip_self=not loop), flow)


def _replace_with(replacement: Callable[..., Tensor]) -> Callable[[Any], Any]:
    """Return a hook that has no use for PyG's function. `torch.compile` breaks its graph at the replacement."""
    return lambda original: torch.compiler.disable(replacement)


def collect_hooks() -> dict[str, Callable[[Any], Any]]:
    """Return the hooks for those of the four functions that PyG cannot run, by their targets."""
    flags = vars(torch_geometric.typing)
    # PyG 2.8 needs pyg-lib for them, and has a flag for each kind. PyG 2.7 needs torch-cluster.
    has_torch_cluster = flags.get("WITH_TORCH_CLUSTER", False)
    replacements: dict[str, Callable[..., Tensor]] = {}
    if not flags.get("WITH_KNN", has_torch_cluster):
        replacements |= {"knn": _knn, "knn_graph": _knn_graph}
    if not flags.get("WITH_RADIUS", has_torch_cluster):
        replacements |= {"radius": _radius, "radius_graph": _radius_graph}
    return {f"torch_geometric.nn:{name}": _replace_with(function) for name, function in replacements.items()}
