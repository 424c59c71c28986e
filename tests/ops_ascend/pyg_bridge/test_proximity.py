"""`knn_graph`, `radius_graph` and their bipartite forms, against a search of all pairs."""

import math

import pytest
import torch

from tests.support import need_pyg

need_pyg()
from torch_geometric.data import Data  # noqa: E402
from torch_geometric.nn import knn, knn_graph, radius, radius_graph  # noqa: E402
from torch_geometric.transforms import KNNGraph, RadiusGraph  # noqa: E402

pytestmark = pytest.mark.usefixtures("bridge")


def nearest_pairs(distances, k, limit=math.inf):
    """List each row's up to `k` nearest columns below `limit`, as [rows, columns]."""
    values, columns = distances.sort(1)
    rows, ranks = (values[:, :k] < limit).nonzero().T
    return [rows.tolist(), columns[rows, ranks].tolist()]


@pytest.mark.parametrize("dimensions", [1, 3, 20])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("loop", [False, True])
def test_neighbours_are_the_nearest_in_their_example(dimensions, batched, loop):
    torch.manual_seed(dimensions)
    x = 1000 + torch.randn(30, dimensions, dtype=torch.float64)
    batch = torch.tensor([0] * 20 + [1] + [3] * 2 + [4] * 7) if batched else None
    distances = (x[:, None] - x).norm(dim=2)
    r = float(distances.mean())
    if batched:
        distances[batch[:, None] != batch] = math.inf
    some = torch.arange(0, 30, 3)
    some_batch = batch[some] if batched else None
    assert knn(x, x[some], 4, batch, some_batch).tolist() == nearest_pairs(distances[some], 4)
    assert radius(x, x[some], r, batch, some_batch, 5).tolist() == nearest_pairs(distances[some], 5, r)

    if not loop:
        distances.fill_diagonal_(math.inf)
    for k in (1, 4, 10**9):
        assert knn_graph(x, k, batch, loop).tolist() == nearest_pairs(distances, k)[::-1]
        assert radius_graph(x, r, batch, loop, k, "target_to_source").tolist() == nearest_pairs(distances, k, r)


def test_cosines_duplicates_boundaries_and_no_points():
    x = torch.tensor([[1.0, 0], [9, 1], [0, 1], [1, 20]])
    assert knn_graph(x, 1, cosine=True).tolist() == [[1, 0, 3, 2], [0, 1, 2, 3]]
    src, dst = knn_graph(torch.zeros(9, 2), 2)
    assert dst.bincount().tolist() == [2] * 9
    assert (src != dst).all()
    assert radius_graph(torch.tensor([0.0, 1, 1.5]), 1.0).tolist() == [[2, 1], [1, 2]]
    assert knn_graph(torch.empty(0, 3), 2).shape == knn_graph(x[:1], 2).shape == (2, 0)


def test_pyg_s_transforms_use_them():
    data = Data(pos=torch.tensor([[0.0], [1], [3]]))
    assert KNNGraph(1)(data).edge_index.tolist() == [[1, 0, 1], [0, 1, 2]]
    assert RadiusGraph(1.5)(data).edge_index.tolist() == [[1, 0], [0, 1]]


def test_bad_points_are_refused():
    with pytest.raises(ValueError, match="x must be finite"):
        knn_graph(torch.tensor([0, math.nan]), 1)
    with pytest.raises(ValueError, match="batch must have 2 entries"):
        radius_graph(torch.zeros(2), 1, torch.tensor([0]))
