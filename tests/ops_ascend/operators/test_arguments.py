"""What the operators do with empty and with wrong arguments."""

import pytest
import torch

import ops_ascend as ops
from ops_ascend import parity

pytestmark = pytest.mark.usefixtures("each_backend")

G = parity.hub_graph(5, 8)
X = torch.ones(5, 2)


def test_empty_shapes():
    g = parity.hub_graph(5, 8)
    assert ops.gspmm(g, "mul", "max", torch.empty(5, 0), torch.ones(8, 1)).shape == (5, 0)
    assert ops.gsddmm(g, "dot", torch.empty(5, 2, 0), torch.empty(5, 2, 0)).tolist() == [[[0], [0]]] * 8
    assert ops.gspmm(ops.Graph.from_edges([], []), "copy_lhs", "sum", torch.empty(0, 7)).shape == (0, 7)
    assert ops.propagate(g, torch.ones(5, 7), 2, torch.empty(0, dtype=torch.long)).shape == (0, 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.Graph.from_edges([0, 5], [0, 1], 5), "src holds the id 5"),
        (lambda: ops.Graph.from_edges([0], [-1]), "dst holds the negative"),
        (lambda: ops.Graph.from_edges([0.5], [1]), "src must hold int32"),
        (lambda: ops.Graph.from_edges([0], [1, 1]), "same length"),
        (lambda: ops.gspmm(G, "pow", "sum", X), "op must be"),
        (lambda: ops.gspmm(G, "copy_lhs", "prod", X), "reduce must be"),
        (lambda: ops.gspmm(G, "copy_lhs", "sum", X[1:]), "lhs must have 5 rows"),
        (lambda: ops.gspmm(G, "copy_lhs", "sum", X.long()), "lhs must be a dense tensor of floats"),
        (lambda: ops.gspmm(G, "copy_lhs", "sum", X.to("meta")), "lhs is on meta"),
        (lambda: ops.gspmm(G, "mul", "sum", X, None), "rhs must be a tensor"),
        (lambda: ops.gspmm(G, "mul", "sum", X, torch.ones(8, 3)), "do not broadcast"),
        (lambda: ops.gspmm(G, "mul", "sum", X, torch.ones(8, 1).double()), "same type"),
        (lambda: ops.gspmm("graph", "copy_lhs", "sum", X), "g must be"),
        (lambda: ops.gsddmm(G, "dot", X, X[:, :1]), "same last axis"),
        (lambda: ops.gsddmm(G, "add", X, X, "w"), "lhs_target"),
        (lambda: ops.edge_softmax(G, X), "logits must have 8 rows"),
        (lambda: ops.segment_reduce([2, 2], X), "seglen"),
        (lambda: ops.segment_reduce([6, -1], X), "seglen"),
        (lambda: ops.propagate(G, X, 1, torch.tensor([5])), "rows holds the id 5"),
        (lambda: ops.pdist(X, -1), "p must not be negative"),
        (lambda: ops.pdist(X[0]), "x must have two dimensions"),
        (lambda: ops.sample_neighbors(G, [5], 2), "nodes holds the id 5"),
        (lambda: ops.sample_neighbors(G, [1], -2), "fanout"),
        (lambda: ops.reindex([0], [1, 2], [1]), "counts"),
        (lambda: ops.reindex([0], [9], [1], torch.full((5,), -1).int()), "neighbors holds the id 9"),
        (lambda: ops.random_walk([G, ops.Graph.from_edges([0], [0])], [0], 2), "do not join"),
        (lambda: ops.skip_gram(torch.tensor([[0, 7]]), 5), "walks holds the id 7"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
