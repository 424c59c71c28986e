import re
import sys
import types
from unittest import mock

import pytest
import torch

import ops_ascend
from ops_ascend import backends, devices, install, npu, parity
from ops_ascend.verify import doctor, selfcheck
from tests.support import cold_python

CPU = torch.device("cpu")


@pytest.fixture
def small(monkeypatch):
    hub_graph = parity.hub_graph
    monkeypatch.setattr(parity, "hub_graph", lambda nodes, edges: hub_graph(24, 200))


def break_aggregate(monkeypatch):
    right = backends.load("cpu").aggregate
    monkeypatch.setattr(backends.load("cpu"), "aggregate", lambda *args: right(*args) * 1.01)


def test_reports_every_operator_and_what_an_npu_needs(small, capsys):
    assert doctor.main(["cpu"]) == 0
    report = capsys.readouterr().out
    assert "For an NPU" in report and "plain torch" in report and "skip_gram" in report


def test_a_wrong_result_fails(small, monkeypatch, capsys):
    break_aggregate(monkeypatch)
    assert doctor.main(["cpu"]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_a_failure_of_the_reference_is_not_blamed_on_a_kernel(small, monkeypatch, capsys):
    right, calls = backends.load("reference").pdist_backward, []

    def only_at_first(*args):
        """As the oracle of the first norm it works. Timed as a peer, and ever after, it does not."""
        calls.append(args)
        return right(*args) if len(calls) == 1 else 1 / 0

    monkeypatch.setattr(backends.load("reference"), "pdist_backward", only_at_first)
    assert doctor.main(["cpu"]) == 1
    report = capsys.readouterr().out
    assert re.search("p=1 +ok .* cannot run here", report) and re.search("p=2 +UNCHECKED", report)
    assert "FAILED" not in report and "Train with backend=reference" not in report


def test_a_cpu_has_nothing_to_tune(small, capsys):
    assert doctor.main(["cpu", "--tune"]) == 1 and "--tune needs an NPU or a GPU" in capsys.readouterr().out


def test_the_check_before_a_run_is_made_once_for_a_set_of_versions(tmp_path, monkeypatch):
    assert [selfcheck.check_once(CPU, ["aggregate"], 64, tmp_path) for _ in range(2)] == [True, False]
    monkeypatch.setattr(torch, "__version__", "9.9")
    break_aggregate(monkeypatch)
    with pytest.raises(npu.Unavailable, match="aggregate fails.*backend=reference"):
        selfcheck.check_once(CPU, ["aggregate"], 64, tmp_path)


def test_choosing_a_mocked_npu(monkeypatch):
    module = mock.Mock(**{"device_count.return_value": 2})
    monkeypatch.setattr(npu, "missing_for_device", list)
    monkeypatch.setattr(torch, "get_device_module", lambda _: module)
    monkeypatch.setattr(devices.torch, "device", lambda *parts: parts)
    with pytest.raises(npu.Unavailable, match="(?s)triton-ascend.*backend=reference"):
        devices.choose("npu")
    with pytest.raises(npu.Unavailable, match="has 2"):
        devices.choose("npu:2", kernels=False)
    assert devices.choose("auto", kernels=False, index=1) == ("npu", 1)
    module.set_device.assert_called_once_with(("npu", 1))
    assert module.config.allow_internal_format is False


def test_a_private_layout_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", types.SimpleNamespace(get_npu_format=lambda _: 29))
    with pytest.raises(ValueError, match="allow_internal_format"):
        npu.require_plain_layout([torch.ones(1)])


@pytest.mark.slow
def test_torch_npu_without_cann_breaks_nothing(tmp_path):
    (tmp_path / "torch_npu.py").write_text("raise ImportError('libhccl.so: cannot open shared object file')")
    (record := tmp_path / "torch_npu-2.7.1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: torch_npu\nVersion: 2.7.1\n")
    (record / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    assert "libhccl" in cold_python("-c", "import ops_ascend", cwd=tmp_path)
    output = cold_python(
        "-m", "trainer", "device=npu", "dataset=gowalla", cwd=tmp_path, succeeds=False, ASCEND_HOME_PATH="cann"
    )
    assert all(word in output for word in ("libhccl", "triton-ascend", "backend=reference", "npu_sim", "device=cpu"))
    assert not (tmp_path / "outputs").exists()


def test_every_public_operator_can_be_named_and_has_a_case():
    assert set(selfcheck.OPERATORS) == set(ops_ascend.__all__) - {
        "Batch",
        "Graph",
        "TypedEdges",
        "backend_name",
        "use_backend",
    }
    assert all(selfcheck.cases_for([name], 8) for name in selfcheck.OPERATORS)
    assert all({case.name for case in selfcheck.cases_for([name], 8)} == {name} for name in parity.VARIANTS)
    with pytest.raises(ValueError, match="got 'gspm'"):
        selfcheck.cases_for(["gspm"], 8)


def test_it_gives_the_commands_for_the_cann_that_it_finds(small, tmp_path, monkeypatch, capsys):
    (tmp_path / "x86_64-linux").mkdir()
    (tmp_path / "x86_64-linux/ascend_toolkit_install.info").write_text("innerversion=V100R001\nversion=9.0.0\n")
    monkeypatch.setattr(install, "CANN_FOLDERS", [tmp_path])  # and its set_env.sh was not sourced
    assert doctor.main(["cpu"]) == 0
    report = capsys.readouterr().out
    assert "source its set_env.sh" in report and "torch_npu==2.7.1.post4 triton-ascend==3.2.1" in report
