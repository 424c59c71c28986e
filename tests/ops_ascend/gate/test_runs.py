"""The Ascend gate for whole runs."""

import json
import re
from pathlib import Path

import pytest

import trainer
from tests.support import cold_python, need_data, need_simulator, python, torchrun
from tests.trainer.contract import MODELS, train_model

pytestmark = pytest.mark.ascend


def test_on_the_simulator():
    need_simulator()
    assert " passed" in cold_python("-m", "pytest", "-q", *Path(__file__).parent.glob("*on_the_simulator.py"))


def test_a_process_that_has_trained_on_the_cpu_can_simulate(tmp_path):
    need_simulator()
    runs = "[train_model('gcn', x, 'train.epochs=1', f'device={x}') for x in ('cpu', 'npu_sim')]"
    assert "ascend" in python("-c", f"from tests.trainer.contract import train_model; {runs}", cwd=tmp_path)


def test_simulated_ranks_share_rows_and_follow_the_cpu(tmp_path):
    need_simulator()
    settings = "train.epochs=2", "model.group=10"
    words = *MODELS["lightgcn rows"], *settings, "device=npu_sim", "run_dir=run"
    output = cold_python(*torchrun(2), "-m", "trainer", *words, cwd=tmp_path)
    two = json.loads((tmp_path / "run/metrics.json").read_text())
    cpu = train_model("lightgcn rows", tmp_path / "cpu", *settings, "device=cpu", "train.shard=width")
    assert (two["ranks"], two["backend"]) == (2, "ascend") and two["loss"] == pytest.approx(cpu["loss"], abs=1e-3)
    assert two["test"] == pytest.approx(cpu["test"], abs=0.02)
    report = two["simulation"]
    assert report["step_fallbacks"] == report["other_fallbacks"] == {} and not report["waits_per_step"]
    assert "would fall back to the CPU in training steps: none" in output and "waits for the host per step: 0" in output
    assert (
        re.search(r"enqueues per step: [\d.]+ torch operators and 4 Triton kernels", output) and not two["throughput"]
    )


def test_lightgcn_follows_the_cpu_through_the_slices(tmp_path):
    need_simulator(), need_data("lastfm")
    words = "model=lightgcn", "dataset=lastfm", "model.layers=2", "train.epochs=1", "train.batch_size=22000"
    cold_python("-m", "trainer", *words, "device=npu_sim", "run_dir=simulated", cwd=tmp_path)
    simulated = json.loads((tmp_path / "simulated/metrics.json").read_text())
    cpu = trainer.train(trainer.configure(*words, "device=cpu", f"run_dir={tmp_path / 'cpu'}"))
    assert simulated["loss"] == pytest.approx(cpu["loss"], abs=1e-5)
    assert simulated["test"] == pytest.approx(cpu["test"], abs=1e-3)
    assert simulated["simulation"]["launches_per_step"] == 8  # four hops, of two levels each
