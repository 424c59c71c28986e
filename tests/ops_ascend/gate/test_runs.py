"""The Ascend gate for whole runs."""

import json
import re
from pathlib import Path

import pytest

from tests.support import need_simulator, python
from tests.trainer.contract import train_model

pytestmark = pytest.mark.ascend


@pytest.mark.parametrize("pattern", ["on_the_simulator.py", "*_on_the_simulator.py"])
def test_on_the_simulator(pattern):
    need_simulator()
    assert " passed" in python("-m", "pytest", "-q", *sorted(Path(__file__).parent.glob(pattern)))


def test_a_process_that_has_trained_on_the_cpu_can_simulate(tmp_path):
    need_simulator()
    runs = "[train_model('gcn', x, 'train.epochs=1', f'device={x}') for x in ('cpu', 'npu_sim')]"
    assert "ascend" in python("-c", f"from tests.trainer.contract import train_model; {runs}", cwd=tmp_path)


def test_simulated_ranks_are_checked_and_follow_the_cpu(tmp_path):
    need_simulator()
    settings = "train.epochs=2", "model.group=10"
    output = python("-m", "tests.ops_ascend.gate.two_ranks", *settings, cwd=tmp_path)
    cpu = train_model("lightgcn rows", tmp_path / "cpu", *settings, "device=cpu", "train.shard=width")
    for layout in ("rows", "width"):
        two = json.loads((tmp_path / layout / "metrics.json").read_text())
        assert (two["ranks"], two["backend"], two["throughput"]) == (2, "ascend", None)
        assert two["loss"] == pytest.approx(cpu["loss"], abs=1e-3)
        assert two["test"] == pytest.approx(cpu["test"], abs=0.02)
    report = json.loads((tmp_path / "rows/metrics.json").read_text())["simulation"]
    assert report["step_fallbacks"] == report["other_fallbacks"] == {} and not report["waits_per_step"]
    assert "would fall back to the CPU in training steps: none" in output and "waits for the host per step: 0" in output
    assert re.search(r"enqueues per step: [\d.]+ torch operators and 4 Triton kernels", output)
    assert output.count("The first step agrees") == 2
    assert re.findall(r"Warning: (rank \d): .* 'slices' for rows gives way", output) == ["rank 1"]
