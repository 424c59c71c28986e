import collections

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
    assert counts.tolist() == [int((dst == v).sum().clamp(max=fanout if fanout >= 0 else 600)) for v in nodes]
    assert torch.equal(src[edge_ids], neighbors) and torch.equal(dst[edge_ids], nodes.repeat_interleave(counts))
    assert all(len(part.unique()) == len(part) for part in edge_ids.split(counts.tolist()))


def test_every_subset_is_equally_likely():
    star = ops.Graph.from_edges(range(6), [0] * 6)
    by_position = ops.sample_neighbors(star, [0] * 20_000, 3)[0].view(-1, 3)
    by_seed = torch.stack([ops.sample_neighbors(star, [0], 3, seed)[0] for seed in range(2000)])
    for draws in (by_position, by_seed):
        counts = collections.Counter(map(frozenset, draws.tolist()))
        assert len(counts) == 20 and chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("with_table", [False, True])
def test_reindex_worked_example(backend, with_table):
    table = torch.full((10,), -1, dtype=torch.int32) if with_table else None
    with ops.use_backend(backend):
        result = ops.reindex([0, 1, 2], [8, 9, 0, 4, 7, 6, 7], [2, 3, 2], table)
    assert [x.tolist() for x in result] == [[3, 4, 0, 5, 6, 7, 6], [0, 0, 1, 1, 1, 2, 2], [0, 1, 2, 8, 9, 4, 7, 6]]
    assert table is None or table.tolist() == [-1] * 10


def test_reindex_takes_any_int64():
    src, _, ids = ops.reindex([2**63 - 1], [-(2**63), 2**63 - 1, -1, -(2**63)], [4])
    assert src.tolist() == [1, 0, 2, 1] and ids.tolist() == [2**63 - 1, -(2**63), -1]


def test_reindex_resets_only_what_it_touched_and_survives_a_stale_table():
    table = torch.full((5,), 10**9, dtype=torch.int32)
    assert ops.reindex([3], [1, 3], [2], table)[0].tolist() == [1, 0]
    assert table.tolist() == [10**9, -1, 10**9, -1, 10**9]


def test_full_blocks_equal_the_whole_graph():
    x, nodes = torch.randn(50, 7), torch.tensor([9, 1, 0])
    (batch,) = ops.NeighborLoader(G, x, [-1, -1]).batches([nodes])
    h = batch.features
    for block in batch.blocks:
        h, x = ops.gspmm(block, "copy_lhs", "mean", h), ops.gspmm(G, "copy_lhs", "mean", x)
    assert_close(h, x[nodes])
    assert torch.equal(batch.nodes, nodes)


def test_walks_follow_the_meta_path_and_pad_dead_ends():
    likes, sold_by = ops.Graph.from_edges([0, 1], [1, 2], 3, 3), ops.Graph.from_edges([1], [1], 3, 3)
    assert ops.random_walk([likes, sold_by], [0, 2], 5).tolist() == [[0, 1, 1, 2, -1, -1], [2, -1, -1, -1, -1, -1]]


def test_walk_steps_are_uniform_and_independent():
    complete = ops.Graph.from_edges(torch.arange(16) // 4, torch.arange(16) % 4)
    walks = ops.random_walk(complete, [0] * 20_000, 3, seed=1)
    assert chisquare(torch.bincount(walks[:, 1] * 16 + walks[:, 2] * 4 + walks[:, 3])).pvalue > 1e-3
    with ops.use_backend("reference"):
        assert torch.equal(walks, ops.random_walk(complete, [0] * 20_000, 3, seed=1))


def test_skip_gram_finds_communities_and_repeats_itself():
    torch.manual_seed(0)
    src = torch.arange(60).repeat(10)
    walks = ops.random_walk(
        ops.Graph.from_edges(src, src % 3 + 3 * torch.randint(20, (600,)), 61, 61), torch.arange(61).repeat(5), 15
    )
    vectors = ops.skip_gram(walks, 61, dim=16, epochs=5, seed=2)
    nearest = torch.cdist(vectors[:60], vectors[:60]).topk(6, largest=False).indices
    assert (nearest % 3 == torch.arange(60).unsqueeze(1) % 3).all() and not vectors[60].any()
    assert torch.equal(vectors, ops.skip_gram(walks, 61, dim=16, epochs=5, seed=2))


def test_weighted_picks_follow_successive_sampling():
    star, weights = ops.Graph.from_edges(range(4), [0] * 4), [1.0, 2, 0.5, 6.5]
    picks = ops.sample_neighbors(star, [0] * 30_000, 2, 1, weights)[0].view(-1, 2)
    counts = collections.Counter(map(tuple, picks.tolist()))
    expected = [30_000 * weights[a] / 10 * weights[b] / (10 - weights[a]) for a, b in counts]
    assert len(counts) == 12 and chisquare(list(counts.values()), expected).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_weighted_samples_are_distinct_and_equal_the_reference_s(seed):
    weights, nodes = torch.rand(600, generator=torch.Generator().manual_seed(seed)) ** 20 + 1e-30, torch.arange(50)
    found = ops.sample_neighbors(G, nodes, 2 + 3 * seed, seed, weights)
    assert len(found[2].unique()) == len(found[2]) and torch.equal(
        G.edges()[1][found[2]], nodes.repeat_interleave(found[1])
    )
    with ops.use_backend("reference"):
        assert_close(found, ops.sample_neighbors(G, nodes, 2 + 3 * seed, seed, weights))
    with pytest.raises(ValueError, match="above 0"):
        ops.sample_neighbors(G, nodes, 2, seed, -weights)
