import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import parity


def test_blocks_with_all_neighbours_equal_the_whole_graph():
    g = parity.hub_graph(50, 600)
    features = torch.randn(50, 7)
    nodes = torch.tensor([9, 1, 0])
    (batch,) = ops.NeighborLoader(g, features, [-1, -1]).batches([nodes])
    on_blocks = batch.features
    on_whole_graph = features
    for block in batch.blocks:
        on_blocks = ops.gspmm(block, "copy_lhs", "mean", on_blocks)
        on_whole_graph = ops.gspmm(g, "copy_lhs", "mean", on_whole_graph)
    assert_close(on_blocks, on_whole_graph[nodes])
    assert torch.equal(batch.nodes, nodes)
