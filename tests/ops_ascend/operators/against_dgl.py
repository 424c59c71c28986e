"""Seeded inputs for the message-passing operators, and the comparison of values and gradients with stock DGL's."""

import torch
from torch.testing import assert_close

import ops_ascend as ops
from tests.support import need_dgl

NUM_SRC = 9
NUM_DST = 7
NUM_EDGES = 40
# The shapes of the left and the right operand after axis 0.
FEATURE_SHAPES = [
    ((), ()), ((7,), (1,)), ((1,), (7,)), ((2, 7), (2, 1)), ((2, 7), (7,)), ((2, 1), (1, 7)),
    ((2, 3, 7), (2, 1, 7)), ((130,), (130,)),
]  # fmt: skip


def graph_pair(seed, id_dtype=torch.int64):
    """Return one random graph as ours and as DGL's. It is bipartite and unsorted, with duplicates and an empty row."""
    torch.manual_seed(seed)
    src = torch.randint(NUM_SRC, (NUM_EDGES,)).to(id_dtype)
    dst = torch.randint(NUM_DST - 1, (NUM_EDGES,)).to(id_dtype)  # the last destination gets no edge
    dgl_graph = need_dgl().heterograph({("a", "to", "b"): (src, dst)}, {"a": NUM_SRC, "b": NUM_DST})
    return ops.Graph.from_edges(src, dst, NUM_SRC, NUM_DST), dgl_graph


def random_leaf(*shape, dtype=torch.float32):
    """Return a tensor that requires a gradient, with values in [0.5, 1.5) so that it is safe to divide by."""
    return (torch.rand(shape, dtype=dtype) + 0.5).requires_grad_()


def assert_same_with_gradients(actual, expected, leaves):
    """Assert that two results agree, and so do their gradients with respect to `leaves`."""
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    grad = torch.randn_like(actual) * actual.isfinite()  # DGL sends an empty row's gradient to node 0
    actual_grads = torch.autograd.grad(actual, leaves, grad, allow_unused=True)
    expected_grads = torch.autograd.grad(expected, leaves, grad, allow_unused=True)
    assert_close(actual_grads, expected_grads, rtol=1e-4, atol=1e-4)
