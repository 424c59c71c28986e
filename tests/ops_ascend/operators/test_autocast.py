import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import parity


def test_autocast_takes_a_float32_bias():
    g = parity.hub_graph(20, 90)
    x = torch.randn(20, 5)
    weight = torch.randn(5, 7)
    bias = torch.randn(7, requires_grad=True)
    with torch.autocast("cpu"):
        out = ops.aggregate_log_softmax(g, x @ weight, bias)
    assert_close(out, ops.aggregate_log_softmax(g, x @ weight, bias), rtol=0.05, atol=0.1)
    assert torch.autograd.grad(out[0, 0], bias)[0].dtype == torch.float32


def test_operators_cast_as_torch_does_and_sum_in_float32(each_backend):
    g = ops.Graph([0] * 1000, [0] * 1000)
    x = torch.ones(1, 2)
    half_x = x.bfloat16()
    weights = torch.ones(1000, 1)
    with torch.autocast("cpu"):
        total = ops.gspmm(g, "mul", "sum", half_x, rhs=weights)
        assert total.dtype == torch.bfloat16
        assert ops.gsddmm(g, "dot", x, x).dtype == torch.bfloat16
        assert ops.aggregate(g, x).dtype == torch.bfloat16
        assert ops.propagate(g, x, 1).dtype == torch.bfloat16

        assert ops.gsddmm(g, "add", half_x, x).dtype == torch.float32
        assert ops.edge_softmax(g, weights.bfloat16()).dtype == torch.float32
        assert ops.pdist(half_x).dtype == torch.float32

        assert ops.aggregate(g, x.double()).dtype == torch.float64
    assert total.tolist() == [[1000, 1000]]  # a running sum in bfloat16 stops at 256
