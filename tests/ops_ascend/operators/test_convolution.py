import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import parity
from tests.support import need_dgl

G = parity.hub_graph(30, 200)


def dense_normalised_adjacency(g, dtype=torch.float32):
    adjacency = torch.tensor(g.to_scipy().toarray().T, dtype=dtype)
    in_degrees = adjacency.sum(1, keepdim=True)
    out_degrees = adjacency.sum(0)
    return adjacency / (in_degrees * out_degrees).sqrt().clamp(min=1)


@pytest.mark.parametrize("backend", ["auto", "reference", "dgl"])
@pytest.mark.parametrize("include_input", [True, False])
@pytest.mark.parametrize(("layers", "rows"), [(1, None), (1, [2, 1, 2]), (3, None), (3, [29, 1, 1, 7])])
def test_propagation_equals_dense_powers(backend, include_input, layers, rows):
    if backend == "dgl":
        need_dgl()
    x = torch.randn(30, 7, requires_grad=True)
    matrix = dense_normalised_adjacency(G)
    first_power = 0 if include_input else 1
    expected = torch.stack([matrix.matrix_power(power) @ x for power in range(first_power, layers + 1)]).mean(0)
    if rows is not None:
        rows = torch.tensor(rows)
        expected = expected[rows]
    with ops.use_backend(backend):
        actual = ops.propagate(G, x, layers, rows, include_input)
    assert_close(actual, expected)
    grad = torch.randn_like(actual)
    assert_close(torch.autograd.grad(actual, x, grad), torch.autograd.grad(expected, x, grad))


def assert_differs_by_bfloat16_rounding(rounded, exact):
    assert rounded.dtype == torch.float32
    assert 0 < (rounded - exact).abs().max() < 2**-7 * exact.abs().max()


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("width", [7, 130])
def test_half_width_propagation_is_right_to_bfloat16_rounding(backend, width):
    x = torch.randn(30, width, requires_grad=True)
    rows = torch.tensor([3, 3, 29, 0])
    with ops.use_backend(backend):
        rounded = ops.propagate(G, x, 3, rows, half=True)
        exact = ops.propagate(G, x, 3, rows, half=False)
    assert_differs_by_bfloat16_rounding(rounded, exact)
    (rounded_grad,) = torch.autograd.grad(rounded.sum(), x)
    (exact_grad,) = torch.autograd.grad(exact.sum(), x)
    assert_differs_by_bfloat16_rounding(rounded_grad, exact_grad)


def test_aggregate_equals_graphconv():
    x = torch.randn(30, 7)
    layer = need_dgl().nn.GraphConv(7, 7, weight=False, bias=False, allow_zero_in_degree=True)
    assert_close(ops.aggregate(G, x), layer(G.to_dgl(), x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("classes", [1, 7, 130])
@pytest.mark.parametrize("shift", [0, 1e4, -1e4])
def test_fused_log_softmax_equals_torch(dtype, classes, shift):
    x = 30 * torch.randn(30, classes, dtype=dtype)
    bias = torch.randn(classes, dtype=dtype) + shift
    expected = (dense_normalised_adjacency(G, torch.float64) @ x.double() + bias).log_softmax(1)
    tolerance = 1e-9 if dtype == torch.float64 else 0.03
    assert_close(ops.aggregate_log_softmax(G, x, bias).double(), expected, rtol=0, atol=tolerance)
