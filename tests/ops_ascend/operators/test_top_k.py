import numpy as np
import pytest
import torch

import ops_ascend as ops
from ops_ascend.backends.top_k import DenseSearch, ItemLists
from ops_ascend.operators.top_k import TopKIndex

each_size = pytest.mark.parametrize(
    ("num_queries", "num_items", "dim", "k"),
    [(1, 1, 1, 1), (7, 50, 3, 50), (250, 3000, 40, 9), (5, 40, 0, 3), (1, 30_000, 40, 9)],
)


def random_inputs(num_queries, num_items, dim):
    """Return queries, items, biases and a (num_queries, num_items) mask of excluded pairs.

    The values are small whole numbers, so that there are many ties and all are exact.
    """
    rng = np.random.default_rng(num_items)
    queries = torch.tensor(rng.integers(-2, 3, (num_queries, dim))).float()
    items = torch.tensor(rng.integers(-2, 3, (num_items, dim))).float()
    bias = torch.tensor(rng.integers(-2, 3, num_items)).float()
    excluded = rng.random((num_queries, num_items)) < 0.3
    return queries, items, bias, excluded


def assert_equals_a_stable_sort(result, all_scores, excluded, k):
    scores, indices = result
    all_scores = np.where(excluded, -np.inf, all_scores)
    expected_indices = np.argsort(-all_scores, 1, kind="stable")[:, :k]
    expected_scores = np.take_along_axis(all_scores, expected_indices, 1)
    assert np.array_equal(scores, expected_scores)
    assert np.array_equal(indices, np.where(expected_scores > -np.inf, expected_indices, -1))


@each_size
def test_equals_a_stable_sort_with_ties_and_unordered_repeated_exclusions(each_backend, num_queries, num_items, dim, k):
    queries, items, bias, excluded = random_inputs(num_queries, num_items, dim)
    each_pair_twice = np.tile(np.argwhere(excluded), (2, 1))
    pairs = np.random.default_rng(0).permutation(each_pair_twice)
    exclude = ops.Graph(pairs[:, 1], pairs[:, 0], num_items, num_queries)
    result = ops.topk_inner_product(queries, items, k, bias, exclude)
    assert_equals_a_stable_sort(result, queries @ items.T + bias, excluded, k)

    more_than_all = ops.topk_inner_product(queries, items, k + num_items)
    assert_equals_a_stable_sort(more_than_all, queries @ items.T, excluded=False, k=num_items)


@each_size
@pytest.mark.parametrize("as_on_an_accelerator", [False, True])
def test_among_some_items(num_queries, num_items, dim, k, as_on_an_accelerator):
    queries, items, bias, excluded = random_inputs(num_queries, num_items, dim)
    allowed = np.random.default_rng(0).random(num_items) < 0.2
    exclude = ItemLists(np.append(0, excluded.sum(1).cumsum()), excluded.nonzero()[1].copy())
    search = DenseSearch(items, bias).best if as_on_an_accelerator else TopKIndex(items, bias).search
    result = search(queries, k, exclude, np.flatnonzero(allowed), 100)
    assert_equals_a_stable_sort(result, queries @ items.T + bias, excluded | ~allowed, k)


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
    arguments = {"queries": torch.ones(2, 3), "items": torch.ones(5, 3), "k": 2} | changes
    with pytest.raises((ValueError, TypeError), match=message):
        ops.topk_inner_product(**arguments)


@pytest.mark.parametrize("seed", range(12))
def test_a_lone_query_has_the_bits_that_it_has_in_a_batch(seed, monkeypatch):
    """A lone query skips most items, by bounds from an 8-bit copy. These items differ by less, at any scale."""
    monkeypatch.setattr("ops_ascend.backends.cpu.search.SHARE", 2**21 if seed % 2 else 1)
    generator = torch.Generator().manual_seed(seed)
    spread = 10.0 ** -(seed % 6 * 2)
    scale = (1e-22, 1e-3, 1.0, 1e17)[seed % 4]
    items = scale * (torch.randn(9, generator=generator) + spread * torch.randn(3000, 9, generator=generator))
    queries = torch.randn(4, 9, generator=generator)
    bias = (seed % 3) * (1e4 + torch.rand(3000, generator=generator) / 100)
    index = TopKIndex(items, bias)
    for k in (1, 20, 200):
        batch_scores, batch_indices = index.search(queries, k)
        for number, query in enumerate(queries):
            scores, indices = index.search(query[None], k)
            assert torch.equal(scores, batch_scores[number, None])
            assert torch.equal(indices, batch_indices[number, None])
        scores, indices = ops.topk_inner_product(queries, items, k, bias)  # which builds no index for so few queries
        assert torch.equal(scores, batch_scores) and torch.equal(indices, batch_indices)


@pytest.mark.parametrize("num_queries", [6, 16, 37])
@pytest.mark.parametrize(("num_items", "dim"), [(1, 9), (7, 9), (1501, 9), (311, 40)])
def test_groups_of_queries_get_the_bits_that_an_index_gives(num_queries, num_items, dim, monkeypatch):
    """The sizes leave a group's lanes idle, and end in the middle of a tile of items. Each item has twins."""
    monkeypatch.setattr("ops_ascend.backends.cpu.scan_search.SHARD_WORK", 1)
    generator = torch.Generator().manual_seed(num_items)
    queries = torch.randn(num_queries, dim, generator=generator)
    queries[0] = 0
    twins = torch.randint(num_items // 3 + 1, (num_items,), generator=generator)
    items = torch.randn(num_items, dim, generator=generator)[twins]
    bias = -torch.randint(2, (num_items,), generator=generator).float()
    bias[1::5] = -torch.inf
    excluded = (torch.rand(num_queries, num_items, generator=generator) < 0.3).nonzero()
    exclude = ops.Graph(excluded[:, 1], excluded[:, 0], num_items, num_queries)
    results = [ops.topk_inner_product(queries, items, k, bias, exclude) for k in (1, 20, num_items)]
    monkeypatch.setattr("ops_ascend.backends.cpu.scan_search.MAX_QUERIES", 0)
    for k, (scores, indices) in zip((1, 20, num_items), results, strict=True):
        expected_scores, expected_indices = ops.topk_inner_product(queries, items, k, bias, exclude)
        assert torch.equal(scores, expected_scores)
        assert torch.equal(indices, expected_indices)


@pytest.mark.parametrize("num_queries", [2, 21])
def test_a_few_queries_build_no_index_but_bad_values_are_still_refused(num_queries, monkeypatch):
    monkeypatch.setattr("ops_ascend.backends.cpu.scan_search.SHARD_WORK", 1)
    queries, items, bias, _ = random_inputs(num_queries, 500, 40)
    bias[::3] = -torch.inf
    with monkeypatch.context() as patched:
        patched.setattr("ops_ascend.operators.top_k.TopKIndex", None)
        result = ops.topk_inner_product(queries, items.T.contiguous().T, 400, bias)
    assert_equals_a_stable_sort(result, queries @ items.T + bias, excluded=False, k=400)
    for name, tensor in (("queries", queries), ("items", items), ("bias", bias)):
        for value in (torch.nan, torch.inf):
            spoilt = tensor.clone()
            spoilt.view(-1)[-1] = value
            arguments = {"queries": torch.zeros_like(queries), "items": items, "bias": bias} | {name: spoilt}
            with pytest.raises(ValueError, match=f"{name} must"):
                ops.topk_inner_product(k=3, **arguments)
