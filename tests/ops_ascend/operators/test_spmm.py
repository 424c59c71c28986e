import math
import random

import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import parity
from tests.ops_ascend.operators.against_dgl import (
    FEATURE_SHAPES,
    NUM_EDGES,
    NUM_SRC,
    assert_same_with_gradients,
    graph_pair,
    random_leaf,
)
from tests.support import need_dgl

pytestmark = pytest.mark.usefixtures("each_backend")


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("op", ["copy_lhs", "copy_rhs", "add", "sub", "mul", "div"])
def test_gspmm_equals_dgl(op, reduce):
    shapes = random.Random(op + reduce).sample(FEATURE_SHAPES, 3)
    for seed, (node_shape, edge_shape) in enumerate(shapes):
        g, dgl_graph = graph_pair(seed, torch.int64 if seed == 0 else torch.int32)
        nodes = random_leaf(NUM_SRC, *node_shape)
        edges = random_leaf(NUM_EDGES, *edge_shape)
        lhs = None if op == "copy_rhs" else nodes
        rhs = None if op == "copy_lhs" else edges
        actual = ops.gspmm(g, op, reduce, lhs, rhs)
        expected = need_dgl().ops.gspmm(dgl_graph, op, reduce, lhs, rhs)
        assert_same_with_gradients(actual, expected, [nodes, edges])


def test_max_ignores_nan_and_gives_the_gradient_to_the_first_winner_only():
    g = ops.Graph.from_edges([3, 2, 1, 0], [0, 0, 0, 0], 4, 2)
    x = torch.tensor([1.0, 5.0, 5.0, math.nan], requires_grad=True)
    out = ops.gspmm(g, "copy_lhs", "max", x)
    out.backward(torch.ones(2))
    assert out.tolist() == [5, -math.inf]
    assert x.grad.tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_a_graph_with_no_edges_gives_zeros(reduce):
    x = random_leaf(3, 7)
    out = ops.gspmm(ops.Graph.from_edges([], [], 3, 2), "mul", reduce, x, torch.empty(0, 1))
    assert_close(out, torch.zeros(2, 7))
    assert_close(torch.autograd.grad(out.sum(), x)[0], torch.zeros(3, 7))


def test_features_need_not_be_contiguous():
    g = parity.hub_graph(5, 8)
    x = torch.randn(14, 5).T[:, ::2]
    assert torch.equal(ops.gspmm(g, "copy_lhs", "sum", x), ops.gspmm(g, "copy_lhs", "sum", x.contiguous()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_accumulate_in_float32(dtype):
    g = ops.Graph.from_edges([0] * 5000, [0] * 5000)
    x = torch.full((1, 7), 64.0, dtype=dtype)
    assert ops.gspmm(g, "copy_lhs", "mean", x).tolist() == [[64] * 7]
