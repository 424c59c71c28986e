"""The Ascend gate for whole runs."""

import json
import re
from pathlib import Path

import pytest

from tests.support import cold_python, need_simulator

pytestmark = pytest.mark.ascend


def test_on_the_simulator():
    need_simulator()
    assert " passed" in cold_python("-m", "pytest", "-q", Path(__file__).with_name("on_the_simulator.py"))


def test_the_command_ends_with_its_report(tmp_path):
    need_simulator()
    sizes = "dataset.users=24", "dataset.edges=60", "train.epochs=1"
    output = cold_python("-m", "trainer", "model=gcn", "device=npu_sim", "run_dir=run", *sizes, cwd=tmp_path)
    assert "would fall back to the CPU in training steps: none" in output and "waits for the host per step: 0" in output
    assert re.search(r"enqueues per step: \d+ torch operators and 4 Triton kernels", output)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["throughput"] is None
