import pytest
import torch

import ops_ascend as ops
from ops_ascend import parity
from tests.support import need_dgl, same_edges


@pytest.mark.parametrize("sparse_format", ["coo", "csr", "csc"])
def test_dgl_round_trip_keeps_edge_ids(sparse_format):
    need_dgl()
    square = parity.hub_graph(6, 20)
    bipartite = ops.Graph.from_edges([2, 0], [0, 1], 5, 2)
    for g in (square, bipartite):
        dgl_graph = g.to_dgl().formats(sparse_format)
        assert same_edges(ops.Graph.from_dgl(dgl_graph), g)


def test_changing_its_inputs_or_outputs_does_not_change_a_graph():
    ids = torch.tensor([0, 1], dtype=torch.int32)
    g = ops.Graph.from_edges(ids, ids)
    ids[0] = 99
    returned_src, _ = g.edges()
    returned_src[1] = 99
    assert g.edges()[0].tolist() == [0, 1]
    assert repr(g) == "Graph(num_src=2, num_dst=2, num_edges=2, formats=coo, device=cpu)"
