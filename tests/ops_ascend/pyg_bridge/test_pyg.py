import contextlib
import gc
import inspect
import weakref

import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import pyg_bridge
from ops_ascend.runtime.patches import resolve_target
from tests.support import need_pyg, python

need_pyg()
from tests.ops_ascend.pyg_bridge import cases  # noqa: E402


@pytest.fixture
def nn():
    yield need_pyg().nn
    pyg_bridge.disable()


@contextlib.contextmanager
def watched(fused):
    """Our reductions run. A `fused` layer gathers no row as wide as the features."""
    with torch.profiler.profile(record_shapes=True) as trace:
        yield
    shapes = [(x.name, x.input_shapes[0]) for x in trace.events() if x.input_shapes]
    assert "aten::scatter_reduce_" not in dict(shapes) and {"NodeSum", "NodeExtreme"} & set(dict(shapes))
    assert not (
        fused and [x for name, x in shapes if name == "aten::index_select" and cases.N in x and x[-1] == cases.D]
    )


@pytest.mark.parametrize("name", cases.CASES)
def test_a_layer_equals_stock_pyg_s(name):
    cases.compare(name, "cpu", watched(name in cases.COPIES))


@pytest.mark.parametrize("name", ["gcn", "gcn weighted", "sage", "gat", "gat bipartite", "lightgcn", "rgcn"])
def test_graphs_are_built_once_follow_changes_and_are_freed(nn, name, monkeypatch):
    made, construct = [], ops.Graph.__init__
    monkeypatch.setattr(ops.Graph, "__init__", lambda g, *args: made.append(weakref.ref(g)) or construct(g, *args))
    make, kinds = cases.CASES[name]
    layer, inputs = make(), cases.inputs_of(kinds, "cpu")[0]
    edges = inputs[1]
    for change in (lambda x: x[0].add_(1), lambda x: x.numpy().__setitem__((1, 5), 8)):
        pyg_bridge.enable()
        layer(*inputs)
        count = len(made)
        layer(*inputs).sum().backward()
        assert len(made) == count > 0 or "weighted" in name
        change(edges)
        got = layer(*inputs)
        pyg_bridge.disable()
        assert_close(got, layer(*inputs))
    kept = weakref.ref(edges)
    del edges, inputs, got
    gc.collect()
    assert kept() is None and not any(graph() for graph in made)


def test_inference_mode_first_and_then_training(nn):
    layer, (x, edges) = nn.GCNConv(4, 4), cases.inputs_of("xe", "cpu")[0]
    wanted = layer(x, edges)
    pyg_bridge.enable()
    with torch.inference_mode():
        assert_close([layer(x, edges), layer(x, edges.clone())], [wanted] * 2)
    layer(x, edges).sum().backward()


def test_hooks_and_explanations_still_see_each_message(nn):
    layer, seen = nn.SAGEConv(4, 4), []
    layer.register_message_forward_hook(lambda _, inputs, out: seen.append(out.shape))
    pyg_bridge.enable()
    layer(*cases.inputs_of("xe", "cpu")[0])
    assert seen == [(cases.E, 4)]


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "rgcn"])
def test_autocast_gives_pyg_s_types(nn, name):
    make, kinds = cases.CASES[name]
    layer, inputs = make(), cases.inputs_of(kinds, "cpu")[0]
    with torch.autocast("cpu"):
        wanted = layer(*inputs)
        pyg_bridge.enable()
        assert_close(got := layer(*inputs), wanted, rtol=0.05, atol=0.05)
    got.sum().backward()


def test_hooks_have_their_originals_signatures_and_go_away(nn, monkeypatch):
    from ops_ascend.pyg_bridge import layers, reductions

    def hooked():
        return [getattr(*resolve_target(name)) for name in (*reductions.HOOKS, *list(layers.HOOKS)[1:])]

    def parameters(function):
        code = getattr(function, "__wrapped__", function)  # past `exclude_from_compile`
        return [(x.name, x.default) for x in inspect.signature(code, follow_wrapped=False).parameters.values()]

    before = hooked()
    pyg_bridge.enable(), pyg_bridge.enable()
    assert list(map(parameters, hooked())) == list(map(parameters, before)) and not set(before) & set(hooked())
    pyg_bridge.disable()
    assert hooked() == before and "__getattribute__" not in vars(nn.MessagePassing)
    monkeypatch.setattr(need_pyg(), "__version__", "9.0")
    with pytest.warns(UserWarning, match="PyG 9.0"):
        pyg_bridge.enable()


def test_pyg_is_not_imported_unasked():
    python("-c", "import sys, ops_ascend.pyg_bridge; assert 'torch_geometric' not in sys.modules")
