"""Programs that stock PyG runs give the same with the bridge."""

import copy
import math
import pickle
import re

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from ops_ascend import pyg_bridge
from tests.support import need_pyg

need_pyg()
from torch_geometric import nn, utils  # noqa: E402
from torch_geometric.nn.conv.gcn_conv import gcn_norm  # noqa: E402

from tests.ops_ascend.pyg_bridge import cases  # noqa: E402

WIDTH = cases.WIDTH
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated", "ignore::torch.jit.TracerWarning")


def assert_same(program, exactly=False):
    """Run `program(x, edge_index, weights)` in stock PyG, and twice with the bridge on one `edge_index`."""
    tolerances = {"rtol": 0, "atol": 0} if exactly else {"rtol": 1e-4, "atol": 1e-5}
    expected = program(*cases.make_inputs("xew", "cpu")[0])
    pyg_bridge.enable()
    _, edge_index, _ = cases.make_inputs("xew", "cpu")[0]
    for _ in range(2):
        x, _, weights = cases.make_inputs("xew", "cpu")[0]
        assert_close(program(x, edge_index, weights), expected, equal_nan=True, **tolerances)
    pyg_bridge.disable()


def gradients(out, *leaves):
    return torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gcn = nn.GCNConv(WIDTH, WIDTH)
        self.attention = nn.AGNNConv()
        self.sage = nn.SAGEConv(WIDTH, WIDTH, "max")

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.sage(self.attention(self.gcn(x, edge_index).tanh(), edge_index), edge_index)


@pytest.mark.parametrize("name", [name for name in cases.CASES if name not in cases.REORDERED_CASES])
def test_outputs_have_the_bits_of_stock_pyg(name):
    make_layer, input_codes = cases.CASES[name]
    layer = make_layer()
    inputs, _ = cases.make_inputs(input_codes, "cpu")
    expected = layer(*inputs)
    pyg_bridge.enable()
    assert torch.equal(layer(*inputs), expected)


def test_edge_saliency_does_not_add_up_over_runs():
    def saliency(x, edge_index, _):
        edges, weights = gcn_norm(edge_index, None, len(x))
        nn.LGConv(normalize=False)(x, edges, weights.requires_grad_()).square().sum().backward()
        return weights.grad

    assert_same(saliency)


def test_no_cached_tensor_reaches_the_user():
    gat = nn.GATConv(WIDTH, WIDTH)

    def program(x, edge_index, _):
        first, second = ([*gcn_norm(edge_index), *gat(x, edge_index, return_attention_weights=True)[1]] for _ in "12")
        for tensor in second:
            tensor.detach().numpy()[...] = 1  # torch does not count this change
        return first, nn.LGConv(normalize=False)(x, second[0]), gat(x, edge_index)

    assert_same(program)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_inputs_and_results_may_change_in_place(reduce):
    def program(x, edge_index, weights):
        h = x.clone()
        h += nn.LGConv(aggr=reduce)(h, edge_index, weights)
        h += nn.SimpleConv(reduce)(h, edge_index)
        shares = utils.softmax(weights, edge_index[1])
        shares *= 2
        with torch.no_grad():
            constant = utils.scatter(weights, edge_index[1], reduce=reduce)
        constant += shares[0]
        return gradients(h, x, weights), gradients(constant, weights), nn.SimpleConv(reduce)(x, edge_index).detach_()

    assert_same(program)


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize("special", [None, math.nan, math.inf, -math.inf])
def test_extremes_keep_nan_and_share_gradients_among_ties(reduce, special):
    def program(x, edge_index, weights):
        x = (3 * x).round().detach()  # -1, 0 and 1, so that most extremes are ties
        if special is not None:
            x[1, 0] = special
        x.requires_grad_()
        weights = (weights.detach().round() + 1).requires_grad_()
        conv = nn.SimpleConv(reduce)
        outputs = conv(x, edge_index), conv(x, edge_index, weights)
        outputs += (utils.scatter(x[edge_index[0]], edge_index[1], reduce=reduce),)
        grads = [torch.autograd.grad(out, [x, weights], torch.rand(out.shape), allow_unused=True) for out in outputs]
        return outputs, grads

    assert_same(program)


def test_second_derivatives_and_vectorised_jacobians():
    net = Net()

    def program(x, edge_index, _):
        (grad,) = torch.autograd.grad(net(x, edge_index).sin().sum(), x, create_graph=True)
        jacobian = torch.autograd.functional.jacobian(lambda h: net(h, edge_index), x, vectorize=True)
        out = net(x, edge_index)
        rows = torch.vmap(lambda v: torch.autograd.grad(out, x, v))(torch.rand(2, *out.shape))
        return gradients(grad, x), jacobian, rows

    assert_same(program)


def forward_mode(model, x, edge_index):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()), edge_index)).tangent


def exported(model, x, edge_index):
    return torch.export.export(model.sage, (x, edge_index)).module()(x.cos(), edge_index.flip(0))


def compiled(model, x, edge_index):
    torch.compiler.reset()
    return torch.compile(model, backend="eager", fullgraph=True)(x, edge_index)


TRANSFORMS = {
    "vmap": lambda model, x, edges: torch.vmap(model, (0, None))(torch.stack([x, -x]), edges),
    "jacrev": lambda model, x, edges: torch.func.jacrev(model)(x, edges),
    "jvp": lambda model, x, edges: torch.func.jvp(lambda h: model(h, edges), (x,), (x,)),
    "forward mode": forward_mode,
    "trace": lambda model, x, edges: torch.jit.trace(model, (x, edges), check_trace=False)(-x, edges.flip(0)),
    "make_fx": lambda model, x, edges: make_fx(lambda *args: model.sage(*args))(x, edges)(-x, edges.flip(0)),
    "script": lambda model, x, edges: torch.jit.script(model)(x, edges),
    "export": exported,
    "compile": compiled,
}
SLOW_TRANSFORMS = ("jvp", "forward mode", "make_fx", "script", "export", "compile")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if name in SLOW_TRANSFORMS else []) for name in TRANSFORMS]
)
def test_compilers_and_transforms_get_pyg_s_own_code(name):
    net = Net()
    inputs, _ = cases.make_inputs("xe", "cpu")
    pyg_bridge.enable()  # first, since torch would reuse what it had compiled without the bridge
    net(*inputs)
    actual = TRANSFORMS[name](net, *inputs)
    pyg_bridge.disable()
    assert_close(actual, TRANSFORMS[name](net, *inputs))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_layer", "input_codes"),
    [cases.CASES["rgcn"], (lambda: nn.ChebConv(WIDTH, WIDTH, 2), "xe")],  # which calls overloaded functions
)
def test_a_layer_can_be_scripted_after_a_call(bridge, make_layer, input_codes):
    layer = make_layer()
    inputs, _ = cases.make_inputs(input_codes, "cpu")
    expected = layer(*inputs)
    assert_close(torch.jit.script(layer)(*inputs), expected)


def doubling_hook(module, _inputs, out):
    return 2 * out if isinstance(module, nn.aggr.Aggregation) else None


def double_method(owner, name):
    method = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: 2 * method(*args, **kwargs))


CHANGES = {
    "forward hook": lambda layer: layer.aggr_module.register_forward_hook(doubling_hook),
    "pre-hook": lambda layer: layer.aggr_module.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0]),
    "backward hook": lambda layer: layer.aggr_module.register_full_backward_hook(lambda _, grad, __: (2 * grad[0],)),
    "global hook": lambda layer: torch.nn.modules.module.register_module_forward_hook(doubling_hook),
    "aggregation's forward": lambda layer: double_method(layer.aggr_module, "forward"),
    "gather": lambda layer: double_method(layer, "_index_select"),
    "propagate": lambda layer: double_method(layer, "propagate"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["sage", "rgcn"])
def test_a_hook_or_a_replaced_method_takes_effect(name, change):
    make_layer, input_codes = cases.CASES[name]
    layer = make_layer()
    inputs, (x, *_) = cases.make_inputs(input_codes, "cpu")
    unchanged = gradients(layer(*inputs), x)
    handle = CHANGES[change](layer)
    try:
        expected = gradients(layer(*inputs), x)
        pyg_bridge.enable()
        assert_close(gradients(layer(*inputs), x), expected)
    finally:
        if handle is not None:
            handle.remove()
    assert not torch.allclose(expected[0], unchanged[0])


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        out = super().__torch_function__(func, types, args, kwargs)
        return 2 * out if func is torch.Tensor.index_select else out


def test_a_tensor_subclass_keeps_its_operators():
    assert_same(lambda x, edge_index, _: nn.SimpleConv()(x.as_subclass(Doubling), edge_index))


class Scaled(nn.MessagePassing):
    def forward(self, x, edge_index, first, second):
        return self.propagate(edge_index, x=x, first=first, second=second)

    def message(self, x_j, first, second):
        return first * x_j * second


@pytest.mark.parametrize(
    "factors",
    [
        lambda w: (w[:, None] > 0.5, 3),
        lambda w: ((200 * w[:, None]).byte(), (200 * w[:, None]).byte()),  # their own product would overflow
        lambda w: (np.float32(2), w[:, None].double()),
        lambda w: (w[0].double(), w[:WIDTH]),
        lambda w: (w[:, None].expand(2, -1, 1), 1j),
    ],
)
def test_factors_of_any_type_and_shape(factors):
    assert_same(lambda x, edge_index, weights: Scaled()(x, edge_index, *factors(weights)))


class ScaledOnce(Scaled):
    def message(self, x_j, first, second):
        return x_j * first


def test_factors_beyond_the_range_of_fp16():
    def program(x, edge_index, weights):
        x = (x / 1000).half()
        large = (300 + weights[:, None]).half()
        by_number = [ScaledOnce()(x, edge_index, factor, None) for factor in (1e5, torch.tensor(1e5))]
        return by_number, Scaled()(x, edge_index, large, large)

    assert_same(program, exactly=True)


def test_a_softmax_keeps_the_memory_layout_of_its_logits():
    def program(x, edge_index, _):
        shares = utils.softmax(x.T[:, edge_index[0]].contiguous().T, edge_index[1])
        torch.manual_seed(0)
        return shares.T.view(-1), torch.nn.functional.dropout(shares)

    assert_same(program, exactly=True)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x, edges: nn.SimpleConv()(x[:3], edges),
        lambda x, edges: nn.SimpleConv()(x, edges - 1),
        lambda x, edges: nn.SimpleConv()((x, x[:3]), edges),
        lambda x, edges: Scaled()(x, edges, 1, torch.ones(3)),
        lambda x, edges: nn.SimpleConv().propagate(edges, x=x),
        lambda x, edges: nn.RGCNConv(WIDTH, WIDTH, 2)(x, edges, edges[0, :3] % 2),
        lambda x, edges: nn.aggr.SumAggregation()(x, torch.arange(len(x)), dim_size=2),
        lambda x, edges: utils.softmax(x, torch.arange(len(x)), num_nodes=2),
    ],
)
def test_a_mistake_gets_pyg_s_own_error(mistake):
    inputs, _ = cases.make_inputs("xe", "cpu")
    with pytest.raises((IndexError, RuntimeError, TypeError, ValueError)) as stock:
        mistake(*inputs)
    pyg_bridge.enable()
    with pytest.raises(stock.type, match=re.escape(str(stock.value))):
        mistake(*inputs)


def test_layers_and_functions_are_copied_and_pickled_across_the_switch():
    net = Net()
    net.pool = utils.scatter
    inputs, _ = cases.make_inputs("xe", "cpu")
    expected = net(*inputs)
    pyg_bridge.enable()
    net.gcn.explain = True
    net.gcn.explain = False  # which leaves a `propagate` on this one layer
    net(*inputs)
    pickled = pickle.dumps(net)
    copies = [copy.deepcopy(net), pickle.loads(pickled)]
    assert b"ops_ascend.pyg_bridge" not in pickled.replace(__name__.encode(), b"")
    assert_close([layer(*inputs) for layer in copies], [expected, expected])
    pyg_bridge.disable()
    assert_close([layer(*inputs) for layer in copies], [expected, expected])
