import itertools
import random

import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from tests.ops_ascend.operators.against_dgl import (
    FEATURE_SHAPES,
    NUM_DST,
    NUM_EDGES,
    NUM_SRC,
    assert_same_with_gradients,
    graph_pair,
    random_leaf,
)
from tests.support import need_dgl

pytestmark = pytest.mark.usefixtures("each_backend")

NUM_ROWS = {"u": NUM_SRC, "e": NUM_EDGES, "v": NUM_DST}
DOT_SHAPES = [(lhs, rhs) for lhs, rhs in FEATURE_SHAPES if lhs and rhs and lhs[-1] == rhs[-1]]


def gather_to_edges(dgl_graph, x, target):
    """Return the row of `x` that each edge reads."""
    src, dst = dgl_graph.edges()
    rows = {"u": src, "v": dst, "e": torch.arange(NUM_EDGES)}
    return x[rows[target]]


def pad_feature_axes(x, num_dims):
    """Insert axes of size 1 after axis 0, so that torch broadcasts `x` as DGL does."""
    padding = [1] * (num_dims - x.dim())
    return x.view(len(x), *padding, *x.shape[1:])


@pytest.mark.parametrize("targets", list(itertools.product("uev", repeat=2)), ids="".join)
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "dot"])
def test_gsddmm_equals_dgl(op, targets):
    lhs_target, rhs_target = targets
    shapes = DOT_SHAPES if op == "dot" else FEATURE_SHAPES
    lhs_shape, rhs_shape = random.Random(op + lhs_target + rhs_target).choice(shapes)
    g, dgl_graph = graph_pair(0)
    lhs = random_leaf(NUM_ROWS[lhs_target], *lhs_shape)
    rhs = random_leaf(NUM_ROWS[rhs_target], *rhs_shape)
    actual = ops.gsddmm(g, op, lhs, rhs, *targets)
    assert_close(actual, need_dgl().ops.gsddmm(dgl_graph, op, lhs, rhs, *targets))

    # DGL's own gradient is wrong for some pairs of targets, so gradients are compared with plain torch's.
    num_dims = max(lhs.dim(), rhs.dim())
    left = pad_feature_axes(gather_to_edges(dgl_graph, lhs, lhs_target), num_dims)
    right = pad_feature_axes(gather_to_edges(dgl_graph, rhs, rhs_target), num_dims)
    expected = (left * right).sum(-1, keepdim=True) if op == "dot" else getattr(torch, op)(left, right)
    assert_same_with_gradients(actual, expected, [lhs, rhs])


@pytest.mark.parametrize("target", "uev")
def test_gsddmm_copies(target):
    g, dgl_graph = graph_pair(0)
    x = random_leaf(NUM_ROWS[target], 7)
    expected = gather_to_edges(dgl_graph, x, target)
    assert_same_with_gradients(ops.gsddmm(g, "copy_lhs", x, None, target), expected, [x])
    assert_close(ops.gsddmm(g, "copy_rhs", None, x, rhs_target=target), expected)


@pytest.mark.parametrize("targets", ["uv", "ue", "ev", "uu", "ee"])
@pytest.mark.parametrize("shapes", [((0,), (0,)), ((3, 0), (1, 0)), ((0, 2), (1, 2))], ids=str)
@pytest.mark.parametrize("op", ["dot", "mul"])
def test_features_without_values_have_gradients_without_values(op, shapes, targets):
    g = ops.Graph([0, 1, 2], [1, 2, 0])
    lhs, rhs = (torch.ones(3, *shape, requires_grad=True) for shape in shapes)
    actual = ops.gsddmm(g, op, lhs, rhs, *targets)
    expected = (lhs * rhs).sum(-1, keepdim=True) if op == "dot" else lhs * rhs
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual.sum(), (lhs, rhs)), torch.autograd.grad(expected.sum(), (lhs, rhs)))
