import numpy as np
import pytest
import torch

import ops_ascend as ops
from ops_ascend.backends.top_k import DenseSearch, ItemLists
from ops_ascend.operators.top_k import TopKIndex

SIZES = [(1, 1, 1, 1), (7, 50, 3, 50), (250, 3000, 40, 9), (5, 40, 0, 3), (1, 30_000, 40, 9)]


def problem(queries, rows, width):
    """Small whole numbers, so that there are many ties and all are exact."""
    random = np.random.default_rng(rows)
    shapes = (queries, width), (rows, width), rows
    return *(torch.tensor(random.integers(-2, 3, x)).float() for x in shapes), random.random((queries, rows)) < 0.3


def require_a_stable_sort(found, scores, hidden, k):
    scores = np.where(hidden, -np.inf, scores)
    wanted = np.argsort(-scores, 1, kind="stable")[:, :k]
    best = np.take_along_axis(scores, wanted, 1)
    assert np.array_equal(found[0], best) and np.array_equal(found[1], np.where(best > -np.inf, wanted, -1))


@pytest.mark.parametrize(("queries", "rows", "width", "k"), SIZES)
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_equals_a_stable_sort_with_ties_and_unordered_repeated_exclusions(queries, rows, width, k, backend):
    left, right, bias, hidden = problem(queries, rows, width)
    pairs = np.random.default_rng(0).permutation(np.tile(np.argwhere(hidden), (2, 1)))
    with ops.use_backend(backend):
        found = ops.topk_inner_product(left, right, k, bias, ops.Graph(pairs[:, 1], pairs[:, 0], rows, queries))
        require_a_stable_sort(ops.topk_inner_product(left, right, k + rows), left @ right.T, False, rows)
    require_a_stable_sort(found, left @ right.T + bias, hidden, k)


@pytest.mark.parametrize(("queries", "rows", "width", "k"), SIZES)
@pytest.mark.parametrize("as_on_an_accelerator", [False, True])
def test_among_some_items(queries, rows, width, k, as_on_an_accelerator):
    left, right, bias, hidden = problem(queries, rows, width)
    allowed = np.random.default_rng(0).random(rows) < 0.2
    exclude = ItemLists(np.append(0, hidden.sum(1).cumsum()), hidden.nonzero()[1].copy())
    search = DenseSearch(right, bias).best if as_on_an_accelerator else TopKIndex(right, bias).search
    found = search(left, k, exclude, np.flatnonzero(allowed), 100)
    require_a_stable_sort(found, left @ right.T + bias, hidden | ~allowed, k)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"queries": torch.ones(2, 4)}, "the items' width"),
        ({"queries": torch.ones(3)}, "two-dimensional"),
        ({"items": torch.full((5, 3), torch.nan)}, "items must be finite"),
        ({"bias": torch.ones(4)}, "bias"),
        ({"k": -1}, "k"),
        ({"exclude": ops.Graph([0], [0], 2, 5)}, "exclude must have 5 sources"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ops.topk_inner_product(**{"queries": torch.ones(2, 3), "items": torch.ones(5, 3), "k": 2} | changes)


@pytest.mark.parametrize("seed", range(12))
def test_a_lone_query_has_the_bits_that_it_has_in_a_batch(seed, monkeypatch):
    """Alone it skips most rows, by bounds from 8 bits. Here rows differ by less than those bits, at any scale."""
    monkeypatch.setattr("ops_ascend.backends.cpu.search.SHARE", 2**21 if seed % 2 else 1)
    random = torch.Generator().manual_seed(seed)
    noise, scale = 10.0 ** -(seed % 6 * 2), (1e-22, 1e-3, 1.0, 1e17)[seed % 4]
    items = scale * (torch.randn(9, generator=random) + noise * torch.randn(3000, 9, generator=random))
    queries, bias = torch.randn(4, 9, generator=random), (seed % 3) * (1e4 + torch.rand(3000, generator=random) / 100)
    index = TopKIndex(items, bias)
    for k in (1, 20, 200):
        alone = zip(*(index.search(query[None], k) for query in queries), strict=True)
        assert all(map(torch.equal, map(torch.cat, alone), index.search(queries, k)))
