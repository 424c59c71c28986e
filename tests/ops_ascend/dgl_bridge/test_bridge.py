import gc
import inspect
import weakref

import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend import dgl_bridge
from ops_ascend.runtime.patches import resolve_target
from tests.ops_ascend.dgl_bridge import programs
from tests.ops_ascend.dgl_bridge.layers import LAYERS, WIDTH, batch_of_two, prepared, results
from tests.support import ROOT, need, need_dgl, python


@pytest.fixture
def dgl():
    """Give the `dgl` module, and switch the bridge off after the test."""
    yield need_dgl()
    dgl_bridge.disable()


def assert_same_with_the_bridge(dgl, monkeypatch, run, leaves):
    """Assert that `run` gives the same outputs and gradients with the bridge, and then calls none of DGL's kernels."""
    expected = results(run, leaves)
    dgl_bridge.enable()
    for name in vars(dgl._sparse_ops):
        if name.startswith("_CAPI_DGLKernel"):
            monkeypatch.setattr(dgl._sparse_ops, name, lambda *_: pytest.fail("DGL's own kernel was called"))
    assert_close(results(run, leaves), expected, rtol=1e-3, atol=1e-4, equal_nan=True)


def test_every_convolution_is_listed(dgl):
    convolutions = {name for name, value in vars(dgl.nn.pytorch.conv).items() if inspect.isclass(value)}
    assert convolutions <= set(LAYERS)


@pytest.mark.parametrize("name", [name for name, spec in LAYERS.items() if spec])
def test_a_layer_equals_stock_dgl(dgl, monkeypatch, name):
    if not hasattr(dgl.nn, name):
        pytest.skip(f"DGL {dgl.__version__} has no {name}")
    assert_same_with_the_bridge(dgl, monkeypatch, *prepared(name))


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_program_gives_what_it_gives_on_stock_dgl(dgl, name):
    expected = programs.run(name, "cpu")
    dgl_bridge.enable()
    assert_close(programs.run(name, "cpu"), expected)


def test_every_hook_takes_the_arguments_of_what_it_replaces(dgl):
    def parameters(function):
        """List each parameter's kind, default and name. No caller can use the name of `*args`, so it is left out."""
        described = []
        for parameter in inspect.signature(function).parameters.values():
            name = None if parameter.kind == parameter.VAR_POSITIONAL else parameter.name
            described.append((parameter.kind, parameter.default, name))
        return described

    for hooks in dgl_bridge.collect_hooks():
        for target, hook in hooks.items():
            owner, attribute = resolve_target(target)
            original = getattr(owner, attribute)
            implementation = original
            if "backend" in target:  # compare with the function as DGL defines it for PyTorch
                implementation = getattr(dgl.backend.pytorch, attribute, original)
            assert parameters(hook(original)) == parameters(implementation), target


@pytest.mark.parametrize("name", ["GATConv", "GraphConv", "DotGatConv", "RelGraphConv", "GlobalAttentionPooling"])
def test_autocast(dgl, name):
    run, leaves = prepared(name)
    expected = results(run, leaves)
    dgl_bridge.enable()
    actual = results(torch.autocast("cpu")(run), leaves)
    assert_close(actual[0].float(), expected[0], rtol=0.05, atol=0.1)


@pytest.mark.slow
def test_the_other_supported_version():
    folder = ROOT / ".venv/dgl-2.1.0"
    need(folder.is_dir(), "`make setup` installs DGL 2.1.0 beside 1.1.3")
    arguments = ["-q", "-p", "no:cacheprovider", __file__, "-k", "hook or program or conversions or entry_points"]
    program = f"""
import sys, pytest
sys.path.insert(0, '{folder}')
from tests.support import need_dgl
assert need_dgl().__version__ == '2.1.0'
sys.exit(pytest.main({arguments}))
"""
    assert " passed" in python("-c", program)


@pytest.mark.parametrize("name", ["SAGEConv", "GATConv"])
def test_blocks(dgl, monkeypatch, name):
    block = dgl.to_block(dgl.in_subgraph(batch_of_two(dgl), [1, 2, 8]), [1, 2, 8])
    x = torch.randn(block.num_src_nodes(), WIDTH, requires_grad=True)
    arguments, _ = LAYERS[name]
    layer = getattr(dgl.nn, name)(*arguments)
    assert_same_with_the_bridge(dgl, monkeypatch, lambda: layer(block, x), [x])


def three_relations(dgl):
    """Return a graph with two node types and three relations, its node features "x" and its edge features "w"."""
    torch.manual_seed(0)
    relations = (("a", "r", "a"), ("a", "s", "b"), ("b", "t", "a"))
    edges = {relation: (torch.randint(5, (9,)), torch.randint(4, (9,))) for relation in relations}
    g = dgl.heterograph(edges, {"a": 5, "b": 5})
    x = {node_type: torch.randn(5, WIDTH, requires_grad=True) for node_type in g.ntypes}
    w = {relation: torch.randn(9, WIDTH, requires_grad=True) for relation in relations}
    g.ndata["x"] = x
    g.edata["w"] = w
    return g, x, w


@pytest.mark.parametrize("reduce", ["sum", "max", "min"])
@pytest.mark.parametrize("message", ["copy_u", "copy_e", "u_mul_e"])
def test_update_all_over_several_relations(dgl, monkeypatch, message, reduce):
    g, x, w = three_relations(dgl)
    fields = {"copy_u": ["x"], "copy_e": ["w"], "u_mul_e": ["x", "w"]}[message]

    def run():
        g.update_all(getattr(dgl.function, message)(*fields, "m"), getattr(dgl.function, reduce)("m", "h"))
        return {node_type: h if reduce == "sum" else h.detach() for node_type, h in g.ndata["h"].items()}

    assert_same_with_the_bridge(dgl, monkeypatch, run, [*x.values(), *w.values()])


@pytest.mark.parametrize(
    "entry_point", ["apply_edges", "softmax dst", "softmax src", "HeteroGraphConv", "readout", "eids"]
)
def test_other_entry_points(dgl, monkeypatch, entry_point):
    g, x, w = three_relations(dgl)
    conv = dgl.nn.HeteroGraphConv({name: dgl.nn.SAGEConv(WIDTH, WIDTH, "mean") for name in g.etypes})

    def apply_edges():
        g.apply_edges(dgl.function.u_add_v("x", "x", "y"))
        return g.edata["y"]

    run = {
        "apply_edges": apply_edges,
        "softmax dst": lambda: {relation: y.detach() for relation, y in dgl.ops.edge_softmax(g, w).items()},
        "softmax src": lambda: tuple(dgl.ops.edge_softmax(g[relation], w[relation], norm_by="src") for relation in w),
        "HeteroGraphConv": lambda: conv(g, x),
        "readout": lambda: (dgl.softmax_nodes(g, "x", ntype="a"), dgl.mean_edges(g, "w", etype="s")),
        "eids": lambda: dgl.ops.edge_softmax(g["r"], w["a", "r", "a"][:4], torch.tensor([8, 0, 3, 5])),
    }[entry_point]
    assert_same_with_the_bridge(dgl, monkeypatch, run, [*x.values(), *w.values()])


@pytest.mark.parametrize("entry_point", ["edge_softmax", "apply_edges", "update_all"])
def test_a_relation_that_the_loss_does_not_use_gets_a_gradient_of_zeros(dgl, entry_point):
    g, x, w = three_relations(dgl)
    message = dgl.function.u_mul_e("x", "w", "m")

    def run():
        """Return a result that depends on the second relation only."""
        if entry_point == "edge_softmax":
            return dgl.ops.edge_softmax(g, w)["a", "s", "b"]
        if entry_point == "apply_edges":
            g.apply_edges(message)
            return g.edata["m"]["a", "s", "b"]
        g.update_all(message, dgl.function.sum("m", "h"))
        return g.ndata["h"]["b"]

    def gradients():
        return torch.autograd.grad(run().sin().sum(), list(w.values()), allow_unused=True)

    stock = gradients()
    dgl_bridge.enable()
    ours = gradients()
    assert [bool(grad.any()) for grad in ours] == [False, True, False]
    assert_close(ours[::2], stock[::2])


def ring(dgl):
    """Return a graph in which every node has two in-edges, node features, and edge features."""
    torch.manual_seed(0)
    g = dgl.add_self_loop(dgl.graph(([0, 1, 2], [1, 2, 0])))
    return g, torch.randn(3, WIDTH, requires_grad=True), torch.rand(6, WIDTH) + 1


@pytest.mark.parametrize("name", ["u_mul_e_sum", "u_div_e_sum", "u_mul_e_max", "u_div_e_min", "u_dot_e", "u_div_e"])
def test_what_dgl_lets_change_in_place_may_change(dgl, name):
    g, x, weights = ring(dgl)
    operator = getattr(dgl.ops, name)

    def run():
        h = x.clone()
        operand = weights.clone()
        out = operator(g, h, operand)
        h += 1
        out *= 2
        if "div" in name:
            operand += 1
        with torch.no_grad():
            constant = operator(g, x, weights)
        constant += out
        return torch.autograd.grad(constant.sin().sum(), x), dgl.ops.edge_softmax(g, weights * x[0]).detach_()

    expected = run()
    dgl_bridge.enable()
    assert_close(run(), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated", "ignore::torch.jit.TracerWarning")
def test_a_trace_gets_dgl_s_own_kernels(dgl):
    g, x, weights = ring(dgl)

    def run(h):
        return dgl.ops.u_mul_e_sum(g, h, dgl.ops.edge_softmax(g, weights * h[0]))

    expected = run(x.cos())
    dgl_bridge.enable()
    assert_close(torch.jit.trace(run, x)(x.cos()), expected)


@pytest.mark.slow
def test_a_program_on_several_relations_compiles(dgl):
    g, x, _ = three_relations(dgl)

    def run():
        g.update_all(dgl.function.u_mul_e("x", "w", "m"), dgl.function.sum("m", "h"))
        return g.nodes["a"].data["h"].sin()

    expected = run()
    dgl_bridge.enable()
    assert_close(torch.compile(run, backend="eager")(), expected)


def test_conversions_are_cached_follow_mutation_and_are_freed(dgl, monkeypatch):
    converted_graphs = []
    convert = ops.Graph._from_dgl_index

    def recording_convert(*args):
        graph = convert(*args)
        converted_graphs.append(weakref.ref(graph))
        return graph

    def in_degrees():
        g.ndata["x"] = torch.ones(2)
        g.update_all(dgl.function.copy_u("x", "m"), dgl.function.sum("m", "x"))
        return g.ndata["x"].tolist()

    monkeypatch.setattr(ops.Graph, "_from_dgl_index", recording_convert)
    dgl_bridge.enable()
    g = dgl.graph(([0], [1]))
    assert in_degrees() == in_degrees() == [0, 1]
    assert len(converted_graphs) == 1
    g.add_edges([1], [0])
    assert in_degrees() == [1, 1]
    assert len(converted_graphs) == 2
    g = None
    gc.collect()
    assert [reference() for reference in converted_graphs] == [None, None]


def test_enable_and_disable_twice(dgl):
    def hooked():
        return dgl.ops.spmm.gspmm_internal, dgl.DGLGraph.to, dgl.reverse

    before = hooked()
    for _ in range(2):
        dgl_bridge.enable()
    assert not set(before) & set(hooked())
    for _ in range(2):
        dgl_bridge.disable()
    assert hooked() == before


def test_another_version_has_its_hooks_checked(dgl, monkeypatch):
    monkeypatch.setattr(dgl, "__version__", "3.0")
    with pytest.warns(UserWarning, match="3.0"):
        dgl_bridge.enable()
    dgl_bridge.disable()
    monkeypatch.delattr(dgl.ops.spmm, "gspmm_internal")
    with pytest.raises(RuntimeError, match="3.0 lacks the hooks dgl.ops.spmm:gspmm_internal"):
        dgl_bridge.enable()
