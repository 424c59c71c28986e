"""The operators under `torch.func` and `torch.compile`."""

import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import parity
from tests.support import cold_python


def float_positions(args):
    return tuple(position for position, arg in enumerate(args) if torch.is_tensor(arg) and arg.is_floating_point())


DIFFERENTIABLE_CASES = [
    case.name for case in parity.cases(parity.hub_graph(6, 9), 4) if case.differentiable and float_positions(case.args)
]


@pytest.mark.parametrize("name", DIFFERENTIABLE_CASES)
def test_func_grad_equals_autograd_on_a_new_graph(name):
    case = next(case for case in parity.cases(parity.hub_graph(20, 90), 7) if case.name == name)
    # A new graph fills its caches inside the transform, and autograd then uses them outside it.
    args = [ops.Graph(*arg.edges(), 20, 20) if isinstance(arg, ops.Graph) else arg for arg in case.args]
    positions = float_positions(args)

    def loss(*args):
        return case.function(*args).nan_to_num(0, 0, 0).square().sum()

    actual = torch.func.grad(loss, positions)(*args)
    leaves = [args[position].requires_grad_() for position in positions]
    assert_close(actual, torch.autograd.grad(loss(*args), leaves))


def test_func_grad_of_grad():
    g = parity.hub_graph(20, 90)
    x = torch.randn(20, 7)

    def second_order_gradient(sum_neighbors):
        gradient = torch.func.grad(lambda features: sum_neighbors(features).pow(3).sum())
        return torch.func.grad(lambda features: gradient(features).square().sum())(x)

    matrix = torch.tensor(g.to_scipy().toarray()).T
    actual = second_order_gradient(lambda features: ops.gspmm(g, "copy_lhs", "sum", features))
    assert_close(actual, second_order_gradient(matrix.mm), rtol=1e-3, atol=1)


COMPILED_PROGRAM = """
import torch
import ops_ascend as ops

g = ops.Graph([0, 1, 2, 2], [1, 2, 0, 1])
x = torch.randn(3, 7, requires_grad=True)

def model(x):
    h = ops.gspmm(g, "mul", "sum", x.sin(), ops.edge_softmax(g, ops.gsddmm(g, "dot", x, x)))
    return ops.aggregate_log_softmax(g, ops.propagate(g, h.relu(), 2)).sum() + ops.pdist(x).sum()

compiled = torch.compile(model, backend="aot_eager")(x)
eager = model(x)
torch.testing.assert_close(compiled, eager)
torch.testing.assert_close(torch.autograd.grad(compiled, x), torch.autograd.grad(eager, x))
"""


@pytest.mark.slow
def test_compile_is_silent_and_right():
    assert cold_python("-c", COMPILED_PROGRAM) == ""
