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
from tests.ops_ascend.dgl_bridge.layers import LAYERS, D, batch_of_two, prepared, results
from tests.support import ROOT, need, need_dgl, python

LOADED = "from tests.support import need_dgl; assert need_dgl().__version__ == '2.1.0';"


@pytest.fixture
def dgl():
    yield need_dgl()
    dgl_bridge.disable()


def compare(dgl, monkeypatch, run, leaves):
    """The same outputs and gradients with the bridge off and on; and when it is on, DGL's kernels are out of reach."""

    wanted = results(run, leaves)
    dgl_bridge.enable()
    for name in vars(dgl._sparse_ops):
        if name.startswith("_CAPI_DGLKernel"):
            monkeypatch.setattr(dgl._sparse_ops, name, lambda *_: pytest.fail("DGL's own kernel was called"))
    assert_close(results(run, leaves), wanted, rtol=1e-3, atol=1e-4, equal_nan=True)


def test_every_convolution_is_listed(dgl):
    assert {name for name, x in vars(dgl.nn.pytorch.conv).items() if inspect.isclass(x)} <= set(LAYERS)


@pytest.mark.parametrize("name", [name for name, spec in LAYERS.items() if spec])
def test_layer(dgl, monkeypatch, name):
    if not hasattr(dgl.nn, name):
        pytest.skip(f"DGL {dgl.__version__} has no {name}")
    compare(dgl, monkeypatch, *prepared(name))


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_program_gives_what_it_gives_on_stock_dgl(dgl, name):
    wanted = programs.run(name, "cpu")
    dgl_bridge.enable()
    assert_close(programs.run(name, "cpu"), wanted)


def test_every_hook_takes_the_arguments_of_what_it_replaces(dgl):
    def parameters(function):
        """The name of `*args` is nobody's concern."""
        found = inspect.signature(function).parameters.values()
        return [(x.kind, x.default, x.kind == x.VAR_POSITIONAL or x.name) for x in found]

    for hooks in dgl_bridge.hooks():
        for name, hook in hooks.items():
            original = getattr(*resolve_target(name))
            stock = getattr(dgl.backend.pytorch, name.partition(":")[2], original) if "backend" in name else original
            assert parameters(hook(original)) == parameters(stock), name


@pytest.mark.parametrize("name", ["GATConv", "GraphConv", "DotGatConv", "RelGraphConv", "GlobalAttentionPooling"])
def test_autocast(dgl, name):
    run, leaves = prepared(name)
    wanted = results(run, leaves)
    dgl_bridge.enable()
    got = results(torch.autocast("cpu")(run), leaves)
    assert_close(got[0].float(), wanted[0], rtol=0.05, atol=0.1)


@pytest.mark.slow
def test_the_other_supported_version():
    need((folder := ROOT / ".venv/dgl-2.1.0").is_dir(), "`make setup` installs DGL 2.1.0 beside 1.1.3")
    words = "-q", "-p", "no:cacheprovider", __file__, "-k", "hook or program or conversions or entry_points"
    code = f"import sys, pytest; sys.path.insert(0, '{folder}'); {LOADED} sys.exit(pytest.main({list(words)}))"
    assert " passed" in python("-c", code)


@pytest.mark.parametrize("layer", ["SAGEConv", "GATConv"])
def test_blocks(dgl, monkeypatch, layer):
    block = dgl.to_block(dgl.in_subgraph(batch_of_two(dgl), [1, 2, 8]), [1, 2, 8])
    x, module = torch.randn(block.num_src_nodes(), D, requires_grad=True), getattr(dgl.nn, layer)(*LAYERS[layer][0])
    compare(dgl, monkeypatch, lambda: module(block, x), [x])


def three_relations(dgl):
    torch.manual_seed(0)
    ends = {
        kind: (torch.randint(5, (9,)), torch.randint(4, (9,)))
        for kind in (("a", "r", "a"), ("a", "s", "b"), ("b", "t", "a"))
    }
    g = dgl.heterograph(ends, {"a": 5, "b": 5})
    x, w = (
        {k: torch.randn(5, D, requires_grad=True) for k in g.ntypes},
        {k: torch.randn(9, D, requires_grad=True) for k in ends},
    )
    g.ndata["x"], g.edata["w"] = x, w
    return g, x, w


@pytest.mark.parametrize("reduce", ["sum", "max", "min"])
@pytest.mark.parametrize("message", ["copy_u", "copy_e", "u_mul_e"])
def test_update_all_over_several_relations(dgl, monkeypatch, message, reduce):
    g, x, w = three_relations(dgl)
    fields = {"copy_u": ["x"], "copy_e": ["w"], "u_mul_e": ["x", "w"]}[message]

    def run():
        g.update_all(getattr(dgl.function, message)(*fields, "m"), getattr(dgl.function, reduce)("m", "h"))
        return {k: h if reduce == "sum" else h.detach() for k, h in g.ndata["h"].items()}

    compare(dgl, monkeypatch, run, [*x.values(), *w.values()])


@pytest.mark.parametrize("what", ["apply_edges", "softmax dst", "softmax src", "HeteroGraphConv", "readout", "eids"])
def test_other_entry_points(dgl, monkeypatch, what):
    g, x, w = three_relations(dgl)
    conv = dgl.nn.HeteroGraphConv({name: dgl.nn.SAGEConv(D, D, "mean") for name in g.etypes})
    run = {
        "apply_edges": lambda: g.apply_edges(dgl.function.u_add_v("x", "x", "y")) or g.edata["y"],
        "softmax dst": lambda: {k: y.detach() for k, y in dgl.ops.edge_softmax(g, w).items()},
        "softmax src": lambda: tuple(dgl.ops.edge_softmax(g[k], w[k], norm_by="src") for k in w),
        "HeteroGraphConv": lambda: conv(g, x),
        "readout": lambda: (dgl.softmax_nodes(g, "x", ntype="a"), dgl.mean_edges(g, "w", etype="s")),
        "eids": lambda: dgl.ops.edge_softmax(g["r"], w["a", "r", "a"][:4], torch.tensor([8, 0, 3, 5])),
    }[what]
    compare(dgl, monkeypatch, run, [*x.values(), *w.values()])


@pytest.mark.parametrize("what", ["edge_softmax", "apply_edges", "update_all"])
def test_a_relation_that_the_loss_does_not_use_gets_a_gradient_of_zeros(dgl, what):
    g, x, w = three_relations(dgl)
    message = dgl.function.u_mul_e("x", "w", "m")
    run = {
        "edge_softmax": lambda: dgl.ops.edge_softmax(g, w)["a", "s", "b"],
        "apply_edges": lambda: g.apply_edges(message) or g.edata["m"]["a", "s", "b"],
        "update_all": lambda: g.update_all(message, dgl.function.sum("m", "h")) or g.ndata["h"]["b"],
    }[what]

    def gradients():
        return torch.autograd.grad(run().sin().sum(), list(w.values()), allow_unused=True)

    stock = gradients()
    dgl_bridge.enable()
    ours = gradients()
    assert [bool(grad.any()) for grad in ours] == [False, True, False]
    assert_close(ours[::2], stock[::2])


def test_conversions_are_cached_follow_mutation_and_are_freed(dgl, monkeypatch):
    made, convert = [], ops.Graph._from_dgl_index

    def counting(*args):
        graph = convert(*args)
        made.append(weakref.ref(graph))
        return graph

    def in_degrees():
        g.ndata["x"] = torch.ones(2)
        g.update_all(dgl.function.copy_u("x", "m"), dgl.function.sum("m", "x"))
        return g.ndata["x"].tolist()

    monkeypatch.setattr(ops.Graph, "_from_dgl_index", counting)
    dgl_bridge.enable()
    g = dgl.graph(([0], [1]))
    assert in_degrees() == in_degrees() == [0, 1] and len(made) == 1
    g.add_edges([1], [0])
    assert in_degrees() == [1, 1] and len(made) == 2
    g = None
    gc.collect()
    assert [reference() for reference in made] == [None, None]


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
