import numpy as np
import pytest
import torch

import ops_ascend as ops
from ops_ascend.graph.collection import GraphCollection


@pytest.mark.parametrize("seed", range(5))
def test_a_batch_has_the_edges_and_groupings_of_a_graph_built_from_scratch(seed, monkeypatch):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 6, 9)
    firsts = sizes.cumsum() - sizes
    parts = [random.integers(size, size=(random.integers(8), 2)) for size in sizes]
    parts = [part[part[:, 1].argsort(kind="stable")] for part in parts]
    edges = np.concatenate([part + first for part, first in zip(parts, firsts, strict=True)])
    chosen = random.integers(9, size=5)
    collection = GraphCollection(sizes, edges)

    with monkeypatch.context() as patched:
        patched.setattr(torch, "sort", lambda *_, **__: pytest.fail("a batch was sorted"))
        graph, nodes, edge_rows = collection.join(chosen)
        groupings = {side: graph._adjacency(side) for side in ("src", "dst")}

    starts = sizes[chosen].cumsum() - sizes[chosen]
    wanted = np.concatenate([parts[index] + start for index, start in zip(chosen, starts, strict=True)])
    assert torch.stack(graph.edges(), 1).tolist() == wanted.tolist()
    assert nodes[wanted].tolist() == edges[edge_rows].tolist()
    scratch = ops.Graph(wanted[:, 0], wanted[:, 1], len(nodes), len(nodes))
    positions = torch.arange(len(wanted))
    for side, ours in groupings.items():
        theirs = scratch._adjacency(side)
        assert (ours.indptr.tolist(), ours.columns.tolist()) == (theirs.indptr.tolist(), theirs.columns.tolist())
        assert ours.edge_ids_at(positions).tolist() == theirs.edge_ids_at(positions).tolist()


@pytest.mark.parametrize("edges", [[[0, 2]], [[0, 1], [1, 0]], [[2, 4]], [[-1, 3]]])
def test_edges_that_kernels_could_not_trust_are_refused(edges):
    with pytest.raises(ValueError, match="edges must"):
        GraphCollection(np.array([2, 2]), np.array(edges))
