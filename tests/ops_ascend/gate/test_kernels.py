"""The Ascend gate for kernels, first part: their arithmetic on any real device."""

import pytest
import torch

from ops_ascend import devices, npu, parity
from ops_ascend.backends import shapes
from ops_ascend.verify import selfcheck
from tests.ops_ascend.gate.inputs import cases_in_every_shape

pytestmark = pytest.mark.ascend


@pytest.mark.parametrize("kind", ["npu", "cuda"])
def test_real_device_equals_reference(kind):
    try:
        device = devices.choose(kind)
    except npu.Unavailable:
        pytest.skip(f"there is no {kind} device here")
    extra = parity.cases(parity.hub_graph(300, 20_000), 100, torch.float64 if kind == "cuda" else torch.float32)
    extra = [(case.name, {}, case) for case in (*extra, *parity.cases_that_fill_cores(64))]
    for name, order, case in (*cases_in_every_shape(), *extra):
        with shapes.trying(device, order):
            assert selfcheck.first_problem([case], device) is None, name
