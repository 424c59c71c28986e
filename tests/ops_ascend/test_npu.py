"""The calls into torch_npu, with mocks that behave as its source shows."""

import re
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import torch

from ops_ascend import npu


def test_the_profiler_gets_a_plain_path_and_ends_its_schedule(tmp_path, monkeypatch):
    def trace_handler(folder):
        assert re.fullmatch(r"[\w./ ~-]+", folder)
        return lambda: Path(folder, "trace.json").touch()

    def profile(activities, schedule, on_trace_ready):
        """Write the trace only when `step()` ends the schedule."""
        assert schedule == {"wait": 0, "warmup": 0, "active": 1, "repeat": 1}
        return mock.MagicMock(**{"__enter__.return_value.step": on_trace_ready})

    module = mock.Mock(profile=profile, schedule=dict, tensorboard_trace_handler=trace_handler)
    monkeypatch.setitem(sys.modules, "torch_npu.profiler", module)
    with npu.profiler(tmp_path / "lr=0.1 (2)"):
        pass
    assert (tmp_path / "lr=0.1 (2)/trace.json").exists()


def test_a_private_layout_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", types.SimpleNamespace(get_npu_format=lambda _: 29))
    with pytest.raises(ValueError, match="allow_internal_format"):
        npu.require_plain_layout([torch.ones(1)])
