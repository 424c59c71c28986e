"""Values and gradients against stock DGL and dense torch, over seeded random graphs, operators, shapes and types."""

import itertools
import math
import random

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import parity
from tests.support import need_dgl

SHAPES = [
    ((), ()), ((7,), (1,)), ((1,), (7,)), ((2, 7), (2, 1)), ((2, 7), (7,)), ((2, 1), (1, 7)),
    ((2, 3, 7), (2, 1, 7)), ((130,), (130,)),
]  # fmt: skip


@pytest.fixture(params=["auto", "reference"], autouse=True)
def backend(request):
    with ops.use_backend(request.param):
        yield


def graphs(seed, ids=torch.int64):
    """Ours and DGL's: bipartite, unsorted, with duplicates and an empty row."""
    torch.manual_seed(seed)
    src, dst = torch.randint(9, (40,)).to(ids), torch.randint(6, (40,)).to(ids)
    theirs = need_dgl().heterograph({("a", "to", "b"): (src, dst)}, {"a": 9, "b": 7})
    return ops.Graph.from_edges(src, dst, 9, 7), theirs


def leaf(*shape, dtype=torch.float32):
    return (torch.rand(shape, dtype=dtype) + 0.5).requires_grad_()


def assert_same(ours, theirs, leaves):
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    grad = torch.randn_like(ours) * ours.isfinite()  # DGL sends an empty row's gradient to node 0
    for got, wanted in zip(
        *(torch.autograd.grad(x, leaves, grad, allow_unused=True) for x in (ours, theirs)), strict=True
    ):
        assert_close(got, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("op", ["copy_lhs", "copy_rhs", "add", "sub", "mul", "div"])
def test_gspmm_equals_dgl(op, reduce):
    for seed, (a, b) in enumerate(random.Random(op + reduce).sample(SHAPES, 3)):
        g, theirs = graphs(seed, torch.int32 if seed else torch.int64)
        x, w = leaf(9, *a), leaf(40, *b)
        args = op, reduce, None if op == "copy_rhs" else x, None if op == "copy_lhs" else w
        assert_same(ops.gspmm(g, *args), need_dgl().ops.gspmm(theirs, *args), [x, w])


@pytest.mark.parametrize("targets", list(itertools.product("uev", repeat=2)), ids="".join)
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "dot"])
def test_gsddmm_equals_dgl(op, targets):
    shapes = [pair for pair in SHAPES if op != "dot" or pair[0][-1:] == pair[1][-1:] != ()]
    a, b = random.Random(op + "".join(targets)).choice(shapes)
    (g, theirs), rows = graphs(0), {"u": 9, "e": 40, "v": 7}
    x, y = leaf(rows[targets[0]], *a), leaf(rows[targets[1]], *b)
    index = {"u": theirs.edges()[0], "v": theirs.edges()[1], "e": torch.arange(40)}
    ours = ops.gsddmm(g, op, x, y, *targets)
    assert_close(ours, need_dgl().ops.gsddmm(theirs, op, x, y, *targets))
    # DGL's own gradient is wrong for some pairs of targets, so torch is the oracle for that.
    p, q = x[index[targets[0]]], y[index[targets[1]]]
    p, q = (t.view(40, *[1] * (max(p.dim(), q.dim()) - t.dim()), *t.shape[1:]) for t in (p, q))
    assert_same(ours, (p * q).sum(-1, keepdim=True) if op == "dot" else getattr(torch, op)(p, q), [x, y])


@pytest.mark.parametrize("target", "uev")
def test_gsddmm_copies(target):
    g, theirs = graphs(0)
    x = leaf({"u": 9, "e": 40, "v": 7}[target], 7)
    wanted = x[{"u": theirs.edges()[0], "v": theirs.edges()[1], "e": torch.arange(40)}[target]]
    assert_same(ops.gsddmm(g, "copy_lhs", x, None, target), wanted, [x])
    assert_close(ops.gsddmm(g, "copy_rhs", None, x, rhs_target=target), wanted)


@pytest.mark.parametrize("norm_by", ["dst", "src"])
@pytest.mark.parametrize("shape", [(), (7, 1), (40,)])
def test_edge_softmax_equals_dgl(shape, norm_by):
    g, theirs = graphs(1)
    logits = (50 * torch.randn(40, *shape)).requires_grad_()
    assert_same(
        ops.edge_softmax(g, logits, norm_by), need_dgl().ops.edge_softmax(theirs, logits, norm_by=norm_by), [logits]
    )


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
def test_segment_reduce_equals_dgl(reducer):
    lengths, value = torch.tensor([3, 0, 1, 6, 0]), leaf(10, 7)
    assert_same(
        ops.segment_reduce(lengths, value, reducer), need_dgl().ops.segment_reduce(lengths, value, reducer), [value]
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda g, x, w: ops.gspmm(g, "div", "mean", x, w),
        lambda g, x, w: ops.gspmm(g, "mul", "max", x, w).clamp(min=-9),
        lambda g, x, w: ops.gsddmm(g, "dot", x, x),
        lambda g, x, w: ops.gsddmm(g, "div", x, w, "v", "e"),
        lambda g, x, w: ops.edge_softmax(g, w),
        lambda g, x, w: ops.segment_reduce([2, 0, 3], x, "min"),
        lambda g, x, w: ops.propagate(g, x, 2, torch.tensor([1, 1, 3]), include_input=False),
        lambda g, x, w: ops.aggregate_log_softmax(g, x, x[0]),
    ],
)
def test_first_and_second_derivatives(function):
    torch.manual_seed(0)
    g, leaves = parity.hub_graph(5, 8), (leaf(5, 2, dtype=torch.float64), leaf(8, 1, dtype=torch.float64))
    assert gradcheck(lambda *x: function(g, *x), leaves) and gradgradcheck(lambda *x: function(g, *x), leaves)


def test_extremes_ignore_nan_and_reward_the_first_winner_only():
    g = ops.Graph.from_edges([3, 2, 1, 0], [0, 0, 0, 0], 4, 2)
    x = torch.tensor([1.0, 5.0, 5.0, math.nan], requires_grad=True)
    out = ops.gspmm(g, "copy_lhs", "max", x)
    out.backward(torch.ones(2))
    assert out.tolist() == [5, -math.inf] and x.grad.tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_a_graph_with_no_edges_gives_zeros(reduce):
    x = leaf(3, 7)
    out = ops.gspmm(ops.Graph.from_edges([], [], 3, 2), "mul", reduce, x, torch.empty(0, 1))
    assert_close(out, torch.zeros(2, 7))
    assert_close(torch.autograd.grad(out.sum(), x)[0], torch.zeros(3, 7))


def test_empty_shapes():
    g = parity.hub_graph(5, 8)
    assert ops.gspmm(g, "mul", "max", torch.empty(5, 0), torch.ones(8, 1)).shape == (5, 0)
    assert ops.gsddmm(g, "dot", torch.empty(5, 2, 0), torch.empty(5, 2, 0)).tolist() == [[[0], [0]]] * 8
    assert ops.gspmm(ops.Graph.from_edges([], []), "copy_lhs", "sum", torch.empty(0, 7)).shape == (0, 7)
    assert ops.propagate(g, torch.ones(5, 7), 2, torch.empty(0, dtype=torch.long)).shape == (0, 7)


def test_features_need_not_be_contiguous():
    g, x = parity.hub_graph(5, 8), torch.randn(14, 5).T[:, ::2]
    assert torch.equal(ops.gspmm(g, "copy_lhs", "sum", x), ops.gspmm(g, "copy_lhs", "sum", x.contiguous()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_accumulate_in_float32(dtype):
    g = ops.Graph.from_edges([0] * 5000, [0] * 5000)
    assert ops.gspmm(g, "copy_lhs", "mean", torch.full((1, 7), 64.0, dtype=dtype)).tolist() == [[64] * 7]


G, X = parity.hub_graph(5, 8), torch.ones(5, 2)


@pytest.mark.parametrize(
    ("call", "named"),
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
def test_bad_arguments_are_named(call, named):
    with pytest.raises((ValueError, TypeError), match=named):
        call()
