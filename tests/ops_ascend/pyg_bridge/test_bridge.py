import contextlib
import gc
import inspect
import weakref

import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import pyg_bridge
from tests.support import need_pyg, python

need_pyg()
from tests.ops_ascend.pyg_bridge import cases  # noqa: E402


@pytest.fixture
def nn():
    return need_pyg().nn


@contextlib.contextmanager
def expect_our_kernels(fused):
    """Assert that the block reduces with our operators and, if `fused`, that it gathers no node features."""
    with torch.profiler.profile(record_shapes=True) as trace:
        yield
    calls = [(event.name, event.input_shapes[0]) for event in trace.events() if event.input_shapes]
    names = {name for name, _ in calls}
    assert "aten::scatter_reduce_" not in names
    assert names & {"NodeSum", "NodeExtreme"}
    if fused:
        gathered_from = [shape for name, shape in calls if name == "aten::index_select"]
        assert not any(cases.NUM_NODES in shape and shape[-1] == cases.WIDTH for shape in gathered_from)


@pytest.mark.parametrize("name", cases.CASES)
def test_a_layer_equals_stock_pyg(name):
    cases.compare(name, "cpu", expect_our_kernels(fused=name in cases.FUSED_CASES))


def change_with_torch(edge_index):
    edge_index[0].add_(1)


def change_with_numpy(edge_index):
    edge_index.numpy()[1, 5] = 8  # torch does not count this change


@pytest.mark.parametrize("name", ["gcn", "gcn weighted", "sage", "gat", "gat bipartite", "lightgcn", "rgcn"])
def test_graphs_are_built_once_follow_changes_and_are_freed(nn, name, monkeypatch):
    built_graphs = []
    graph_init = ops.Graph.__init__

    def recording_init(g, *args):
        built_graphs.append(weakref.ref(g))
        graph_init(g, *args)

    monkeypatch.setattr(ops.Graph, "__init__", recording_init)
    make_layer, input_codes = cases.CASES[name]
    layer = make_layer()
    inputs = cases.make_inputs(input_codes, "cpu")[0]
    edge_index = inputs[1]
    for change in (change_with_torch, change_with_numpy):
        pyg_bridge.enable()
        layer(*inputs).sum().backward()
        count_after_first_call = len(built_graphs)
        layer(*inputs).sum().backward()
        assert len(built_graphs) == count_after_first_call > 0
        change(edge_index)
        bridged = layer(*inputs)
        pyg_bridge.disable()
        assert_close(bridged, layer(*inputs))

    edge_index_reference = weakref.ref(edge_index)
    del edge_index, inputs, bridged
    gc.collect()
    assert edge_index_reference() is None
    assert all(reference() is None for reference in built_graphs)


def test_self_loops_are_cached_only_for_layers(nn):
    from torch_geometric import utils

    from ops_ascend.pyg_bridge.graphs import cache_for

    (x, edge_index, weights), _ = cases.make_inputs("xew", "cpu")
    pyg_bridge.enable()
    utils.add_self_loops(edge_index)
    assert not cache_for(edge_index)
    cases.CustomScaledCopy()(x, edge_index, weights)
    assert cache_for(edge_index)


def test_inference_mode_first_and_then_training(nn):
    layer = nn.GCNConv(4, 4)
    (x, edge_index), _ = cases.make_inputs("xe", "cpu")
    expected = layer(x, edge_index)
    pyg_bridge.enable()
    with torch.inference_mode():
        assert_close(layer(x, edge_index), expected)
        assert_close(layer(x, edge_index.clone()), expected)  # this clone has no count of changes
    layer(x, edge_index).sum().backward()


def test_hooks_and_explanations_still_see_each_message(nn):
    layer = nn.SAGEConv(4, 4)
    message_shapes = []
    layer.register_message_forward_hook(lambda _, inputs, out: message_shapes.append(out.shape))
    pyg_bridge.enable()
    inputs, _ = cases.make_inputs("xe", "cpu")
    layer(*inputs)
    assert message_shapes == [(cases.NUM_EDGES, 4)]


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "rgcn"])
def test_autocast_gives_the_dtypes_of_stock_pyg(nn, name):
    make_layer, input_codes = cases.CASES[name]
    layer = make_layer()
    inputs, _ = cases.make_inputs(input_codes, "cpu")
    with torch.autocast("cpu"):
        expected = layer(*inputs)
        pyg_bridge.enable()
        actual = layer(*inputs)
        assert_close(actual, expected, rtol=0.05, atol=0.05)
    actual.sum().backward()


def test_functions_keep_their_identities_and_signatures_and_are_restored(nn):
    from torch_geometric import utils

    def functions():
        layer_class = type(nn.SAGEConv(4, 4))
        return [utils.scatter, utils.add_self_loops, nn.knn_graph, nn.RGCNConv.forward, layer_class.propagate]

    def described():
        return [(function, inspect.signature(function), inspect.getsource(function)) for function in functions()]

    def states():
        return [(function.__code__, function.__defaults__, dict(vars(function))) for function in functions()]

    stock_descriptions = described()
    stock_states = states()
    pyg_bridge.enable()
    pyg_bridge.enable()
    assert described() == stock_descriptions
    assert all(state != stock for state, stock in zip(states(), stock_states, strict=True))
    pyg_bridge.disable()
    assert states() == stock_states


def test_a_class_that_is_defined_later_is_fused(nn):
    pyg_bridge.enable()

    class Later(nn.SAGEConv):
        pass

    layer = Later(4, 4)
    inputs, _ = cases.make_inputs("xe", "cpu")
    with expect_our_kernels(fused=True):
        layer(*inputs)


def test_an_untested_version_gets_a_warning(nn, monkeypatch):
    monkeypatch.setattr(need_pyg(), "__version__", "9.0")
    with pytest.warns(UserWarning, match="PyG 9.0"):
        pyg_bridge.enable()


def test_pyg_is_not_imported_unasked():
    python("-c", "import sys, ops_ascend.pyg_bridge; assert 'torch_geometric' not in sys.modules")
