import torch
from scipy.stats import chisquare

import ops_ascend as ops


def test_walks_follow_the_meta_path_and_pad_dead_ends():
    likes = ops.Graph.from_edges([0, 1], [1, 2], 3, 3)
    sold_by = ops.Graph.from_edges([1], [1], 3, 3)
    walks = ops.random_walk([likes, sold_by], [0, 2], 5)
    assert walks.tolist() == [[0, 1, 1, 2, -1, -1], [2, -1, -1, -1, -1, -1]]


def test_walk_steps_are_uniform_and_independent():
    complete = ops.Graph.from_edges(torch.arange(16) // 4, torch.arange(16) % 4)
    walks = ops.random_walk(complete, [0] * 20_000, 3, seed=1)
    path_numbers = walks[:, 1] * 16 + walks[:, 2] * 4 + walks[:, 3]  # one number for each of the 4^3 paths
    assert chisquare(torch.bincount(path_numbers)).pvalue > 1e-3
    with ops.use_backend("reference"):
        assert torch.equal(walks, ops.random_walk(complete, [0] * 20_000, 3, seed=1))
