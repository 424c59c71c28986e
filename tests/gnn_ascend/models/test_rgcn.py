import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from gnn_ascend.models.layers.inputs import Typed
from gnn_ascend.models.rgcn import RelGraphConv
from tests.support import need_dgl


@pytest.mark.parametrize("bases", [None, 2])
def test_a_layer_equals_dgl_s(bases):
    dgl, _ = need_dgl(), torch.manual_seed(0)
    src, dst, types = torch.randint(30, (200,)), torch.randint(30, (200,)), torch.randint(4, (200,))
    src[types == 0] %= 3  # so that types differ in which end has fewer nodes
    dst[types == 1] %= 3
    ours, theirs = RelGraphConv(5, 6, 5, bases), dgl.nn.RelGraphConv(5, 6, 5, bases and "basis", bases)
    pairs = [(ours.weight, theirs.linear_r.W), (ours.loop_weight, theirs.loop_weight), (ours.h_bias, theirs.h_bias)]
    pairs += [(ours.coeff, theirs.linear_r.coeff)] if bases else []
    for mine, other in pairs:
        mine.data = other.data.normal_().clone()
    x, norm = torch.randn(30, 5, requires_grad=True), torch.rand(200, 1, requires_grad=True)
    g = ops.Graph(src, dst, 30, 30)
    outs = ours(Typed(g, norm, types), x), theirs(g.to_dgl(), x, types, norm)
    grads = [
        torch.autograd.grad(out.sin().sum(), [x, norm, *own])
        for out, own in zip(outs, zip(*pairs, strict=True), strict=True)
    ]
    assert_close(*zip(outs, grads, strict=True), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_any_graph_equals_a_product_on_each_edge(seed):
    torch.manual_seed(seed)
    sources, destinations, kinds = torch.randint(1, 60, (3,)).tolist()
    edges = 40 * seed
    src, dst, types = (torch.randint(n, (edges,)) for n in (sources, destinations, kinds))
    x, weight = torch.randn(sources, 3).double(), torch.randn(kinds, 3, 2).double()
    wanted = x.new_zeros(destinations, 2).index_add(0, dst, (x[src, None] @ weight[types]).squeeze(1))
    arranged = ops.TypedEdges(ops.Graph(src, dst, sources, destinations), types, kinds)
    assert_close(ops.relational_aggregate(arranged, x, weight), wanted)


def test_rows_grow_with_the_nodes_and_not_with_the_edges():
    src, dst, types = torch.randint(50, (40_000,)), torch.randint(500, (40_000,)), torch.randint(3, (40_000,))
    assert ops.TypedEdges(ops.Graph(src, dst), types, 3).gather.g.num_dst <= 3 * 64


def test_bad_arguments_are_named():
    g = ops.Graph([0, 1], [1, 0])
    with pytest.raises(ValueError, match="types holds the id 2"):
        ops.TypedEdges(g, [0, 2], 2)
    with pytest.raises(ValueError, match="weight must have 2 rows"):
        ops.relational_aggregate(ops.TypedEdges(g, [0, 1], 2), torch.ones(2, 3), torch.ones(1, 3, 3))
