"""Tests that need the simulated NPU in their own process. test_runs.py starts it."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
import trainer
from ops_ascend import dgl_bridge, simulator
from tests.support import need_dgl
from tests.trainer.contract import MODELS, train_model

simulator.enable()


@pytest.mark.parametrize("name", MODELS)
def test_a_run_follows_the_cpu_and_stays_on_the_device(name, tmp_path):
    cpu = train_model(name, tmp_path / "cpu", "train.epochs=2", "device=cpu")
    simulated = train_model(name, tmp_path / "npu_sim", "train.epochs=2", "device=npu_sim")
    assert simulated["loss"] == pytest.approx(cpu["loss"], abs=1e-3)
    assert simulated["test"] == pytest.approx(cpu["test"], abs=0.02)
    assert (simulated["device"], simulated["backend"], simulated["throughput"]) == ("npu_sim", "ascend", None)
    report = simulated["simulation"]
    assert report["step_fallbacks"] == report["other_fallbacks"] == {}
    assert bool(report["waits_per_step"]) == (name == "graphsage on the device")
    assert trainer.load_run(tmp_path / "npu_sim", "cpu").evaluate()["test"] == pytest.approx(
        simulated["test"], abs=0.02
    )
    counts = [trainer.load_run(tmp_path / x, x).predict(tmp_path / f"{x}.csv", k=2) for x in ("cpu", "npu_sim")]
    assert counts[0] == counts[1] > 0


def test_a_simulated_run_resumes(tmp_path):
    train_model("gcn", tmp_path, "train.epochs=1", "device=npu_sim")
    assert trainer.resume(tmp_path, epochs=2)["epochs"] == 2


def test_the_rules_of_the_device():
    x = torch.ones(2, 3, device="npu")
    g = ops.Graph.from_edges([0], [1], 2, 2)
    assert torch.empty(3, device="npu").cpu().isnan().all()
    with pytest.raises(RuntimeError, match="found one on the cpu"):
        x + torch.ones(2, 3)
    with pytest.raises(ValueError, match="lhs is on npu"):
        ops.gspmm(g, "copy_lhs", "sum", x)
    with pytest.raises(TypeError, match="float64"):
        ops.gspmm(g.to("npu"), "copy_lhs", "sum", x.double())
    with pytest.raises(RuntimeError, match="empty grid"):
        torch.npu.interpret(None, 0, (), {})


def test_the_audit_sees_fallbacks_and_waits():
    x = torch.rand(3, 2, device="npu", requires_grad=True)
    with simulator.watch(simulator.Audit()) as audit:
        total = torch.pdist(x).sum()
        total.backward()
        total.item(), x.cpu(), torch.ones(2).to("npu")
    assert audit.fallbacks() == {"_pdist_backward": ["2.7.1", "2.13.0"]}
    assert audit.waits == {"item": 1, "copy to the host": 1, "blocking copy to the device": 1}


@pytest.mark.parametrize(("name", "extra"), [("GraphConv", ()), ("SAGEConv", ("mean",)), ("GATConv", (2,))])
def test_a_dgl_script_needs_only_the_bridge_and_the_device(name, extra):
    dgl = need_dgl()
    torch.manual_seed(0)
    graphs, layer = [dgl.rand_graph(4, 6) for _ in range(2)], getattr(dgl.nn, name)(3, 3, *extra)
    for g in graphs:
        g.ndata["x"] = torch.randn(4, 3)

    def script(device):
        g = dgl.add_self_loop(dgl.reverse(dgl.batch([g.to(device) for g in graphs])))
        g.add_edges([0], [1])
        model = copy.deepcopy(layer).to(device)
        g.ndata["h"] = model(g, g.ndata["x"])
        assert g.device.type == g.edges()[0].device.type == g.in_degrees([0]).device.type == device
        block = dgl.to_block(dgl.in_subgraph(g.to("cpu"), [1]), [1]).to(device)
        loss = dgl.max_nodes(g, "h").sum() + model(block, block.srcdata["x"]).sum()
        loss.backward()
        return [x.cpu() for x in (loss, *(p.grad for p in model.parameters()))]

    wanted = script("cpu")
    dgl_bridge.enable()
    try:
        assert_close(script("npu"), wanted)
        assert pickle.loads(pickle.dumps(graphs[0].to("npu"))).ndata["x"].device.type == "npu"
    finally:
        dgl_bridge.disable()
