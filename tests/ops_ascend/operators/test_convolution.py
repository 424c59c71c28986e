import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import parity
from tests.support import need_dgl

G = parity.hub_graph(30, 200)


def dense(g, dtype=torch.float32):
    a = torch.tensor(g.to_scipy().toarray().T, dtype=dtype)
    return a / (a.sum(1, keepdim=True) * a.sum(0)).sqrt().clamp(min=1)


@pytest.mark.parametrize("backend", ["auto", "reference", "dgl"])
@pytest.mark.parametrize("include_input", [True, False])
@pytest.mark.parametrize(("layers", "rows"), [(1, None), (1, [2, 1, 2]), (3, None), (3, [29, 1, 1, 7])])
def test_propagation_equals_dense_powers(backend, include_input, layers, rows):
    if backend == "dgl":
        need_dgl()
    x, rows = torch.randn(30, 7, requires_grad=True), rows and torch.tensor(rows)
    wanted = torch.stack([dense(G).matrix_power(k) @ x for k in range(not include_input, layers + 1)]).mean(0)
    wanted = wanted if rows is None else wanted[rows]
    with ops.use_backend(backend):
        got = ops.propagate(G, x, layers, rows, include_input)
    assert_close(got, wanted)
    grad = torch.randn_like(got)
    assert_close(*(torch.autograd.grad(out, x, grad) for out in (got, wanted)))


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("width", [7, 130])
def test_half_width_propagation_is_right_to_bfloat16_rounding(backend, width):
    x, rows = torch.randn(30, width, requires_grad=True), torch.tensor([3, 3, 29, 0])
    with ops.use_backend(backend):
        outs = [ops.propagate(G, x, 3, rows, half=half) for half in (True, False)]
    for rounded, exact in (outs, [torch.autograd.grad(out.sum(), x)[0] for out in outs]):
        assert rounded.dtype == torch.float32 and 0 < (rounded - exact).abs().max() < 2**-7 * exact.abs().max()


def test_aggregate_equals_graphconv():
    x, layer = torch.randn(30, 7), need_dgl().nn.GraphConv(7, 7, weight=False, bias=False, allow_zero_in_degree=True)
    assert_close(ops.aggregate(G, x), layer(G.to_dgl(), x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("classes", [1, 7, 130])
@pytest.mark.parametrize("shift", [0, 1e4, -1e4])
def test_fused_log_softmax_equals_torch(dtype, classes, shift):
    x, bias = 30 * torch.randn(30, classes, dtype=dtype), torch.randn(classes, dtype=dtype) + shift
    wanted = (dense(G, torch.float64) @ x.double() + bias).log_softmax(1)
    assert_close(
        ops.aggregate_log_softmax(G, x, bias).double(), wanted, rtol=0, atol=1e-9 if dtype == torch.float64 else 0.03
    )
