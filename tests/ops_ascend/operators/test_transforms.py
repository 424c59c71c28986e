"""The operators inside other programs' transforms."""

import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import parity
from tests.support import cold_python

NAMES = [
    x.name
    for x in parity.cases(parity.hub_graph(6, 9), 4)
    if x.differentiable and any(torch.is_tensor(y) and y.is_floating_point() for y in x.args)
]


@pytest.mark.parametrize("name", NAMES)
def test_func_grad_equals_autograd_on_a_new_graph(name):
    case = next(x for x in parity.cases(parity.hub_graph(20, 90), 7) if x.name == name)
    args = [ops.Graph(*x.edges(), 20, 20) if isinstance(x, ops.Graph) else x for x in case.args]
    floats = tuple(k for k, x in enumerate(args) if torch.is_tensor(x) and x.is_floating_point())

    def loss(*args):
        return case.function(*args).nan_to_num(0, 0, 0).square().sum()

    found = torch.func.grad(loss, floats)(*args)
    assert_close(
        found,
        torch.autograd.grad(loss(*args), leaves) if (leaves := [args[k].requires_grad_() for k in floats]) else (),
    )


def test_func_grad_of_grad():
    g, x = parity.hub_graph(20, 90), torch.randn(20, 7)

    def curvature(total):
        return torch.func.grad(lambda y: torch.func.grad(lambda z: total(z).pow(3).sum())(y).square().sum())(x)

    matrix = torch.tensor(g.to_scipy().toarray()).T
    assert_close(curvature(lambda z: ops.gspmm(g, "copy_lhs", "sum", z)), curvature(matrix.mm), rtol=1e-3, atol=1)


def test_autocast_takes_a_float32_bias():
    g, x, weight, bias = (
        parity.hub_graph(20, 90),
        torch.randn(20, 5),
        torch.randn(5, 7),
        torch.randn(7, requires_grad=True),
    )
    with torch.autocast("cpu"):
        out = ops.aggregate_log_softmax(g, x @ weight, bias)
    assert_close(out, ops.aggregate_log_softmax(g, x @ weight, bias), rtol=0.05, atol=0.1)
    assert torch.autograd.grad(out[0, 0], bias)[0].dtype == torch.float32


@pytest.mark.slow
def test_compile_is_silent_and_right():
    code = """
import torch, ops_ascend as ops
g, x = ops.Graph([0, 1, 2, 2], [1, 2, 0, 1]), torch.randn(3, 7, requires_grad=True)
def model(x):
    h = ops.gspmm(g, "mul", "sum", x.sin(), ops.edge_softmax(g, ops.gsddmm(g, "dot", x, x)))
    return ops.aggregate_log_softmax(g, ops.propagate(g, h.relu(), 2)).sum() + ops.pdist(x).sum()
outs = torch.compile(model, backend="aot_eager")(x), model(x)
torch.testing.assert_close(*((out, torch.autograd.grad(out, x)) for out in outs))
"""
    assert cold_python("-c", code) == ""


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_operators_cast_as_torch_s_do_and_sum_in_float32(backend):
    g = ops.Graph([0] * 1000, [0] * 1000)
    half, one, weights = torch.ones(1, 2, dtype=torch.bfloat16), torch.ones(1, 2), torch.ones(1000, 1)
    with torch.autocast("cpu"), ops.use_backend(backend):
        total = ops.gspmm(g, "mul", "sum", half, rhs=weights)
        lower = total, ops.gsddmm(g, "dot", one, one), ops.aggregate(g, one), ops.propagate(g, one, 1)
        wide = ops.gsddmm(g, "add", half, one), ops.edge_softmax(g, weights.bfloat16()), ops.pdist(half)
        assert ops.aggregate(g, one.double()).dtype == torch.float64
    assert {x.dtype for x in lower} == {torch.bfloat16} and {x.dtype for x in wide} == {torch.float32}
    assert total.tolist() == [[1000, 1000]]  # a running sum in bfloat16 stops at 256
