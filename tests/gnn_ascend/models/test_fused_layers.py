"""The CPU's fused and reversible residual layers, against torch's own operators."""

import copy
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import ops_ascend as ops
from gnn_ascend.models.gcn import GCN
from gnn_ascend.models.graphsage import GraphSAGE
from gnn_ascend.models.layers.dropout import relu_dropout
from ops_ascend.operators.activation import RunningStatistics, fused_kernels, norm_relu_dropout
from ops_ascend.runtime import host_memory

NODES = 301  # two blocks of rows and a part of one


@pytest.fixture(autouse=True)
def _small_graphs_count_as_large(monkeypatch):
    monkeypatch.setattr("ops_ascend.backends.cpu.activation.MIN_VALUES", 0)
    monkeypatch.setattr("gnn_ascend.models.layers.linear.LARGE_BYTES", 0)
    torch.manual_seed(0)


def fused(x, weight, bias, share, skip, momentum=0.25):
    statistics = RunningStatistics(torch.zeros(x.shape[1]), torch.ones(x.shape[1]), momentum, 1e-5)
    return *norm_relu_dropout(fused_kernels(x), x, weight, bias, statistics, share, skip), statistics


@pytest.mark.parametrize(("width", "share", "momentum"), [(8, 0.0, 0.25), (64, 0.4, 0.25), (24, 0.7, None)])
def test_values_gradients_and_statistics_equal_torch_s(width, share, momentum):
    inputs = [3 * torch.randn(NODES, width) + 1, torch.randn(width), torch.randn(width), torch.randn(NODES, width)]
    x, weight, bias, skip = (tensor.requires_grad_() for tensor in inputs)
    out, undo, statistics = fused(x, weight, bias, share, skip, momentum)

    mean, variance = torch.zeros(width), torch.ones(width)
    activated = F.batch_norm(x, mean, variance, weight, bias, momentum is not None, 0.25).relu()
    is_kept = out != skip
    expected = skip + activated * is_kept / (1 - share)
    assert float(is_kept.sum() / (activated > 0).sum()) == pytest.approx(1 - share, abs=0.025)
    grad = torch.randn(NODES, width)
    ours = [out, statistics.mean, statistics.variance, undo(out), *torch.autograd.grad(out, inputs, grad)]
    assert_close(
        ours, [expected, mean, variance, skip, *torch.autograd.grad(expected, inputs, grad)], rtol=1e-4, atol=1e-4
    )


def test_a_large_mean_costs_no_precision_and_a_nan_stays_one():
    x = torch.randn(NODES, 8) + 1000
    x[0, 0] = torch.nan
    out, _, _ = fused(x, torch.ones(8), torch.zeros(8), 0.0, None)
    expected = F.batch_norm(x.double(), None, None, training=True).relu().float()
    assert_close(out, expected, rtol=0, atol=1e-3, equal_nan=True)


def test_dropped_values_are_independent_and_follow_the_seed_and_not_the_threads():
    x = torch.randn(4000, 64)

    def mask(seed, threads):
        torch.manual_seed(seed)
        torch.set_num_threads(threads)
        return (fused(x, torch.zeros(64), torch.ones(64), 0.5, None)[0] > 0).float()

    all_threads = torch.get_num_threads()
    first, again, other = mask(0, 1), mask(0, all_threads), mask(1, all_threads)
    assert torch.equal(first, again)
    correlations = torch.cat([first, other, first.roll(1, 0)], 1).T.corrcoef() - torch.eye(192)
    assert correlations.abs().max() < 5 / 4000**0.5


def test_relu_dropout_has_the_gradient_of_its_values():
    x = torch.randn(NODES, 5, requires_grad=True)
    out = relu_dropout(x, 0.3)
    (grad,) = torch.autograd.grad(out.sum(), x)
    assert_close(grad * x, out)
    assert 0.3 < float((out > 0).float().mean()) < 0.4


def deep_model(cls, dropout=0.0):
    graph = ops.Graph(*torch.randint(NODES, (2, 2000)), NODES, NODES)
    model = cls(NODES, 5, 3, dim=16, layers=4, dropout=dropout, residual=True, norm="batch")
    return model, [graph] * 4, torch.randn(NODES, 5)


@pytest.mark.parametrize("cls", [GraphSAGE, GCN])
@pytest.mark.parametrize("changes_in_place", [False, True])
def test_a_deep_model_has_the_gradients_of_the_unfused_one(cls, changes_in_place):
    model, graphs, features = deep_model(cls)
    if changes_in_place:  # as a subclass may, between two layers
        model.layers[1].register_forward_hook(lambda _, __, out: out.mul_(2))
    unfused = copy.deepcopy(model)
    loss = model(graphs, features).square().mean()
    loss.backward(retain_graph=True)
    loss.backward()
    with ops.use_backend("reference"):
        (2 * unfused(graphs, features).square().mean()).backward()
    assert_close([x.grad for x in model.parameters()], [x.grad for x in unfused.parameters()], rtol=1e-3, atol=1e-5)
    assert_close(model.state_dict(), unfused.state_dict())


def test_inputs_are_freed_and_recomputed_with_the_same_dropout(monkeypatch):
    model, graphs, features = deep_model(GraphSAGE, dropout=0.4)
    storages = []
    for layer in model.layers[:-1]:
        layer.register_forward_hook(lambda _, __, out: storages.append(weakref.ref(out.untyped_storage())))

    def gradients():
        storages.clear()
        torch.manual_seed(1)
        loss = model(graphs, features).square().mean()
        is_kept = [storage() is not None for storage in storages]
        return is_kept, torch.autograd.grad(loss, list(model.parameters()))

    is_kept, recomputed = gradients()
    assert is_kept == [False, False, True]
    monkeypatch.setattr("gnn_ascend.models.layers.residual.offer_undo", lambda *_: None)
    is_kept, stored = gradients()
    assert all(is_kept)
    assert_close(recomputed, stored, rtol=1e-4, atol=1e-6)


def test_a_large_buffer_is_aligned_and_an_operator_s_result_in_it_may_change_in_place():
    buffer = host_memory.empty((2**18, 8), torch.bfloat16)
    assert buffer.data_ptr() % 64 == 0 and buffer.is_contiguous() and buffer.shape == (2**18, 8)
    nodes = torch.arange(2**14)
    x = torch.ones(2**14, 64, requires_grad=True)
    ops.gspmm(ops.Graph(nodes, nodes, 2**14, 2**14), "copy_lhs", "sum", x).mul_(3).sum().backward()
    assert torch.equal(x.grad, torch.full_like(x, 3))
