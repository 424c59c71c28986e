"""The operators' derivatives, against finite differences."""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import ops_ascend as ops
from ops_ascend import parity
from tests.ops_ascend.operators.against_dgl import random_leaf


@pytest.mark.parametrize(
    "function",
    [
        lambda g, x, w: ops.gspmm(g, "div", "mean", x, w),
        lambda g, x, w: ops.gspmm(g, "mul", "max", x, w).clamp(min=-9),  # an empty row gives -inf
        lambda g, x, w: ops.gsddmm(g, "dot", x, x),
        lambda g, x, w: ops.gsddmm(g, "div", x, w, "v", "e"),
        lambda g, x, w: ops.edge_softmax(g, w),
        lambda g, x, w: ops.segment_reduce([2, 0, 3], x, "min"),
        lambda g, x, w: ops.propagate(g, x, 2, torch.tensor([1, 1, 3]), include_input=False),
        lambda g, x, w: ops.aggregate_log_softmax(g, x, x[0]),
    ],
)
def test_first_and_second_derivatives(each_backend, function):
    torch.manual_seed(0)
    g = parity.hub_graph(5, 8)
    node_features = random_leaf(5, 2, dtype=torch.float64)
    edge_weights = random_leaf(8, 1, dtype=torch.float64)
    assert gradcheck(partial(function, g), (node_features, edge_weights))
    assert gradgradcheck(partial(function, g), (node_features, edge_weights))
