from collections import Counter

import pytest
import torch
from scipy.stats import chisquare
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import parity

G = parity.hub_graph(50, 600)


@pytest.mark.parametrize("fanout", [-1, 0, 3, 10**12])
def test_samples_are_distinct_in_edges(fanout):
    nodes = torch.tensor([1, 0, 7, 1])
    neighbors, counts, edge_ids = ops.sample_neighbors(G, nodes, fanout, seed=3)
    src, dst = G.edges()
    max_count = G.num_edges if fanout == -1 else fanout
    assert counts.tolist() == [min(int((dst == node).sum()), max_count) for node in nodes]
    assert torch.equal(src[edge_ids], neighbors)
    assert torch.equal(dst[edge_ids], nodes.repeat_interleave(counts))
    for edges_of_node in edge_ids.split(counts.tolist()):
        assert len(edges_of_node.unique()) == len(edges_of_node)


def test_every_subset_is_equally_likely():
    star = ops.Graph.from_edges(range(6), [0] * 6)
    from_one_call = ops.sample_neighbors(star, [0] * 20_000, 3)[0].view(-1, 3)
    from_many_seeds = torch.stack([ops.sample_neighbors(star, [0], 3, seed)[0] for seed in range(2000)])
    for samples in (from_one_call, from_many_seeds):
        frequencies = Counter(frozenset(sample) for sample in samples.tolist())
        assert len(frequencies) == 20  # 6 choose 3
        assert chisquare(list(frequencies.values())).pvalue > 1e-3


def test_weighted_samples_follow_successive_sampling():
    star = ops.Graph.from_edges(range(4), [0] * 4)
    weights = [1.0, 2, 0.5, 6.5]
    total = sum(weights)
    samples = ops.sample_neighbors(star, [0] * 30_000, 2, 1, weights)[0].view(-1, 2)
    frequencies = Counter(tuple(sample) for sample in samples.tolist())
    expected = [
        30_000 * weights[first] / total * weights[second] / (total - weights[first]) for first, second in frequencies
    ]
    assert len(frequencies) == 12  # ordered pairs of 4
    assert chisquare(list(frequencies.values()), expected).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_weighted_samples_are_distinct_and_equal_the_reference(seed):
    weights = torch.rand(600, generator=torch.Generator().manual_seed(seed)) ** 20 + 1e-30  # of very different sizes
    nodes = torch.arange(50)
    fanout = 2 + 3 * seed
    neighbors, counts, edge_ids = ops.sample_neighbors(G, nodes, fanout, seed, weights)
    _, dst = G.edges()
    assert len(edge_ids.unique()) == len(edge_ids)
    assert torch.equal(dst[edge_ids], nodes.repeat_interleave(counts))
    with ops.use_backend("reference"):
        assert_close((neighbors, counts, edge_ids), ops.sample_neighbors(G, nodes, fanout, seed, weights))
    with pytest.raises(ValueError, match="above 0"):
        ops.sample_neighbors(G, nodes, 2, seed, -weights)


@pytest.mark.parametrize("with_table", [False, True])
def test_reindex_worked_example(each_backend, with_table):
    table = torch.full((10,), -1, dtype=torch.int32) if with_table else None
    src, dst, ids = ops.reindex([0, 1, 2], [8, 9, 0, 4, 7, 6, 7], [2, 3, 2], table)
    assert src.tolist() == [3, 4, 0, 5, 6, 7, 6]
    assert dst.tolist() == [0, 0, 1, 1, 1, 2, 2]
    assert ids.tolist() == [0, 1, 2, 8, 9, 4, 7, 6]
    if with_table:
        assert table.tolist() == [-1] * 10


def test_reindex_takes_any_int64():
    src, _, ids = ops.reindex([2**63 - 1], [-(2**63), 2**63 - 1, -1, -(2**63)], [4])
    assert src.tolist() == [1, 0, 2, 1]
    assert ids.tolist() == [2**63 - 1, -(2**63), -1]


def test_reindex_resets_only_what_it_touched_and_survives_a_stale_table():
    table = torch.full((5,), 10**9, dtype=torch.int32)
    src, _, _ = ops.reindex([3], [1, 3], [2], table)
    assert src.tolist() == [1, 0]
    assert table.tolist() == [10**9, -1, 10**9, -1, 10**9]
