from unittest import mock

import pytest
import torch

from ops_ascend import devices, npu


def test_choosing_a_mocked_npu(monkeypatch):
    device_module = mock.Mock(**{"device_count.return_value": 2})
    monkeypatch.setattr(npu, "missing_for_device", lambda: [])
    monkeypatch.setattr(torch, "get_device_module", lambda _: device_module)
    monkeypatch.setattr(torch, "device", lambda *parts: parts)  # without torch_npu, torch knows no device "npu"
    with pytest.raises(npu.Unavailable, match="(?s)triton-ascend.*backend=reference"):
        devices.choose("npu")
    with pytest.raises(npu.Unavailable, match="has 2"):
        devices.choose("npu:2", kernels=False)
    assert devices.choose("auto", kernels=False, index=1) == ("npu", 1)
    device_module.set_device.assert_called_once_with(("npu", 1))
    assert device_module.config.allow_internal_format is False
