from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from ops_ascend import devices, npu


def mock_npus(monkeypatch, chip):
    """Let torch see two NPUs of that chip, and no triton-ascend. Return their `torch.npu`."""
    device_module = mock.Mock(simulated=False, **{"device_count.return_value": 2, "get_device_name.return_value": chip})
    monkeypatch.setattr(npu, "missing_for_device", lambda: [])
    monkeypatch.setattr(torch, "get_device_module", lambda _: device_module)
    # Without torch_npu, torch knows no device "npu".
    monkeypatch.setattr(torch, "device", lambda kind, index: SimpleNamespace(type=kind, index=index))
    return device_module


@pytest.mark.parametrize(
    "chip", ["Ascend910B1", "Ascend910B2C", "Ascend910B4-1", "Ascend910_9382", "Ascend950PR_9579", "Ascend1000"]
)
def test_choosing_a_mocked_npu(monkeypatch, chip):
    device_module = mock_npus(monkeypatch, chip)
    with pytest.raises(npu.Unavailable, match="(?s)triton-ascend.*backend=reference"):
        devices.choose("npu")
    with pytest.raises(npu.Unavailable, match="has 2"):
        devices.choose("npu:2", kernels=False)
    device = devices.choose("auto", kernels=False, index=1)
    assert (device.type, device.index) == ("npu", 1) and not npu.is_before_a2(device)
    device_module.set_device.assert_called_once_with(device)
    assert device_module.config.allow_internal_format is False


@pytest.mark.parametrize(
    "chip",
    ["Ascend910", "Ascend910A", "Ascend910B", "Ascend910ProB", "Ascend910PremiumA", "Ascend310P3"],
)
def test_a_chip_before_atlas_a2_is_refused_the_kernels_but_not_the_reference(monkeypatch, chip):
    mock_npus(monkeypatch, chip)
    with pytest.raises(npu.Unavailable, match=f"an {chip}, which is older than Atlas A2.*backend=reference") as error:
        devices.choose("auto")
    assert "pip" not in str(error.value)  # no install would help
    device = devices.choose("npu", kernels=False)
    assert npu.is_before_a2(device) and not devices.multiplies_in_float32(device)
