"""DGL's and PyG's programs on the simulated NPU. test_runs.py starts it."""

import io
import math
import pickle

import pytest
import torch
from torch.testing import assert_close

from ops_ascend import dgl_bridge, pyg_bridge, simulator
from tests.ops_ascend.dgl_bridge import layers, programs
from tests.support import need_dgl, need_pyg

need_pyg()  # before the simulator, as in a user's program. It imports Triton for the compiler
simulator.enable()
dgl = need_dgl()
from tests.ops_ascend.pyg_bridge import cases  # noqa: E402
from tests.ops_ascend.pyg_bridge import programs as pyg_programs  # noqa: E402

LACKING = ("GroupRevRes",)  # as the manual says


@pytest.fixture(autouse=True)
def _stock():
    yield
    dgl_bridge.disable()
    pyg_bridge.disable()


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


@pytest.mark.parametrize("name", pyg_programs.PROGRAMS)
def test_a_pyg_program_needs_only_the_device(name):
    pyg_bridge.enable()
    with simulator.watch(simulator.Audit()) as audit:
        printed = pyg_programs.run(name, "npu")
    assert audit.launches
    assert printed == pytest.approx(pyg_programs.run(name, "cpu"), abs=1e-3)


def test_pyg_s_maximum_keeps_nan_and_shares_the_gradient_on_the_device():
    def results(device):
        x = torch.tensor([[1, 0, math.nan], [1, 0, 2], [0, -1, 3]], device=device, requires_grad=True)
        out = need_pyg().nn.SimpleConv("max")(x, torch.tensor([[0, 1, 2, 1], [0, 0, 0, 1]], device=device))
        return out.cpu(), torch.autograd.grad(out.sum(), x)[0].cpu()

    wanted = results("cpu")
    pyg_bridge.enable()
    with simulator.watch(simulator.Audit()) as audit:
        assert_close(results("npu"), wanted, equal_nan=True)
    assert audit.fallbacks() == {}


def test_nearest_neighbours_come_back_to_the_device():
    pyg_bridge.enable()
    edge_index = need_pyg().nn.knn_graph(torch.tensor([0.0, 1, 3], device="npu"), 1)
    assert edge_index.device.type == "npu"
    assert edge_index.tolist() == [[1, 0, 1], [0, 1, 2]]


def test_lazy_modules_follow_conversions():
    model = torch.nn.Sequential(torch.nn.LazyLinear(2), torch.nn.LazyBatchNorm1d())
    weight = model[0].weight
    assert model.to("npu").cpu()[0].weight.device.type == "cpu"
    model.to("npu").bfloat16()(torch.rand(3, 4, device="npu", dtype=torch.bfloat16))
    assert model[0].weight is weight
    assert {(x.device.type, x.dtype) for x in (weight, model[1].running_mean)} == {("npu", torch.bfloat16)}
    assert model.float()(torch.rand(3, 4, device="npu")).dtype == torch.float32


@pytest.mark.parametrize(("saved_on", "map_location"), [("npu", None), ("npu", "cpu"), ("cpu", "npu"), ("npu", "npu")])
def test_saved_parameters_load_where_they_are_sent(saved_on, map_location):
    weight = torch.nn.Linear(2, 3).to(saved_on).weight
    file = io.BytesIO()
    torch.save(weight, file)
    file.seek(0)
    loaded = torch.load(file, map_location)
    assert isinstance(loaded, torch.nn.Parameter)
    assert loaded.device.type == (map_location or saved_on)
    assert loaded.tolist() == weight.tolist()


def test_tracing_dgl_on_the_device_names_the_bridge():
    dgl_bridge.enable()
    g = dgl.graph(([0], [1])).to("npu")
    with pytest.raises(RuntimeError, match="DGL bridge"):
        torch.jit.trace(lambda x: dgl.ops.copy_u_sum(g, x), torch.ones(2, 4, device="npu"))
