"""DGL's and PyG's programs on the simulated NPU. test_runs.py starts it."""

import pickle

import pytest
import torch
from torch.testing import assert_close

from ops_ascend import dgl_bridge, simulator
from tests.ops_ascend.dgl_bridge import layers, programs
from tests.support import need_dgl, need_pyg

simulator.enable()
dgl, _ = need_dgl(), need_pyg()
from tests.ops_ascend.pyg_bridge import cases  # noqa: E402

LACKING = ("GroupRevRes",)  # as the manual says


@pytest.fixture(autouse=True)
def _stock():
    yield
    dgl_bridge.disable()


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_dgl_program_needs_only_the_bridge_and_the_device(name):
    wanted = programs.run(name, "cpu")
    dgl_bridge.enable()
    assert_close(programs.run(name, "npu"), wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "name", [x for x, spec in layers.LAYERS.items() if spec and hasattr(dgl.nn, x) and x not in LACKING]
)
def test_a_dgl_layer(name):
    wanted = layers.results(*layers.prepared(name))
    dgl_bridge.enable()
    assert_close(layers.results(*layers.prepared(name, "npu")), wanted, rtol=1e-3, atol=1e-3, equal_nan=True)


def test_a_graph_on_the_device_changes_pickles_and_saves(tmp_path):
    dgl_bridge.enable()
    g = dgl.add_self_loop(dgl.reverse(dgl.batch([dgl.rand_graph(4, 6, device="npu") for _ in range(2)])))
    g.add_edges([0], [1])
    g.ndata["x"] = torch.arange(8.0, device="npu")
    dgl.save_graphs(str(tmp_path / "g.bin"), [g])
    assert g.device.type == g.edges()[0].device.type == g.in_degrees([0]).device.type == "npu" and g.num_edges() == 21
    assert pickle.loads(pickle.dumps(g)).ndata["x"].device.type == "npu"
    assert dgl.load_graphs(str(tmp_path / "g.bin"))[0][0].ndata["x"].tolist() == list(range(8))


def test_no_tensor_of_the_device_reaches_dgl_s_library():
    early = dgl.graph
    dgl_bridge.enable()
    ids = torch.arange(3, device="npu")
    for call in (lambda: early((ids, ids)), lambda: dgl.backend.to_dgl_nd(ids), lambda: dgl.utils.Filter(ids)):
        with pytest.raises(dgl.DGLError, match="knows no NPU"):
            call()


def test_attention_under_autocast():
    wanted = layers.results(*layers.prepared("GATConv"))
    dgl_bridge.enable()
    run, leaves = layers.prepared("GATConv", "npu")
    assert_close(layers.results(torch.autocast("npu")(run), leaves)[0].float(), wanted[0], rtol=0.02, atol=0.02)


@pytest.mark.parametrize("name", cases.CASES)
def test_a_pyg_layer_launches_our_kernels_and_stays_on_the_device(name):
    cases.compare(name, "npu", simulator.watch(audit := simulator.Audit()))
    assert audit.launches and audit.fallbacks() == {}
