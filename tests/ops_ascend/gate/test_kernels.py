"""The Ascend gate for kernels, first part: their arithmetic in the interpreter, and on any real device."""

import json

import pytest
import torch

from ops_ascend import devices, npu, parity
from ops_ascend.backends import shapes
from ops_ascend.verify import selfcheck
from tests.ops_ascend.gate.inputs import cases_in_every_shape, interpreted_cases
from tests.support import cold_python, need_simulator

pytestmark = pytest.mark.ascend
CASES = {name: (order, case) for name, order, case in cases_in_every_shape()}


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    need_simulator()
    report = tmp_path_factory.mktemp("gate") / "interpreted.json"
    cold_python("-m", "tests.ops_ascend.gate.interpret", report)
    return json.loads(report.read_text())


@pytest.mark.parametrize("name", [name for name, _, _ in interpreted_cases()])
def test_interpreter_equals_reference(interpreted, name):
    assert interpreted["problems"][name] is None


@pytest.mark.parametrize("kind", ["npu", "cuda"])
def test_real_device_equals_reference(kind):
    try:
        device = devices.choose(kind)
    except npu.Unavailable:
        pytest.skip(f"there is no {kind} device here")
    extra = parity.cases(parity.hub_graph(300, 20_000), 100, torch.float64 if kind == "cuda" else torch.float32)
    for name, (order, case) in (CASES | {case.name: ({}, case) for case in extra}).items():
        with shapes.trying(device, order):
            assert selfcheck.first_problem([case], device) is None, name
