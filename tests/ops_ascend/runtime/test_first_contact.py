"""A stand-in for torch_npu with the habits that its source shows."""

import re
import sys
from pathlib import Path
from unittest import mock

import pytest

from ops_ascend import npu
from tests.support import cold_python

TORCH_NPU = """
import os, sys, types
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # it puts this back only when torch itself loads it
assert "sklearn" in sys.modules, "libgomp: cannot allocate memory in static TLS block"
npu = types.SimpleNamespace(is_available=lambda: True)
"""
ON_ARM = "import os, platform, sys; platform.machine = lambda: 'aarch64'"
AS_A_COMMAND = "from trainer.cli.command import prepare_process; prepare_process(); assert 'torch' in sys.modules"


@pytest.mark.slow
@pytest.mark.parametrize("start", ["import ops_ascend; assert 'torch_npu' in sys.modules", AS_A_COMMAND])
def test_it_loads_after_scikit_learn_and_children_inherit_no_switch(tmp_path, start):
    (tmp_path / "torch_npu.py").write_text(TORCH_NPU)
    load = "from ops_ascend import npu; print(npu.missing_for_device(), os.getenv('TORCH_DEVICE_BACKEND_AUTOLOAD'))"
    assert cold_python("-c", f"{ON_ARM}; {start}; {load}", cwd=tmp_path, ASCEND_HOME_PATH="cann").strip() == "[] None"


def test_the_profiler_gets_a_plain_path_and_ends_its_schedule(tmp_path, monkeypatch):
    def handler(folder):
        assert re.fullmatch(r"[\w./ ~-]+", folder)
        return lambda: Path(folder, "trace.json").touch()

    def profile(activities, schedule, on_trace_ready):
        assert schedule == {"wait": 0, "warmup": 0, "active": 1, "repeat": 1}
        return mock.MagicMock(**{"__enter__.return_value.step": on_trace_ready})

    module = mock.Mock(profile=profile, schedule=dict, tensorboard_trace_handler=handler)
    monkeypatch.setitem(sys.modules, "torch_npu.profiler", module)
    with npu.profiler(tmp_path / "lr=0.1 (2)"):
        pass
    assert (tmp_path / "lr=0.1 (2)/trace.json").exists()
