import re

import pytest

from ops_ascend import backends, install
from ops_ascend.verify import doctor


@pytest.fixture(autouse=True)
def _small_graph(monkeypatch):
    monkeypatch.setattr(doctor, "LARGE_GRAPH", (24, 200))


def test_reports_every_operator_and_what_an_npu_needs(capsys):
    assert doctor.main(["cpu"]) == 0
    report = capsys.readouterr().out
    assert "For an NPU" in report
    assert "plain torch" in report
    assert "skip_gram" in report


def test_a_wrong_result_fails(break_aggregate, capsys):
    break_aggregate()
    assert doctor.main(["cpu"]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_a_failure_of_the_reference_is_not_blamed_on_a_kernel(monkeypatch, capsys):
    reference = backends.load("reference")
    pdist_backward = reference.pdist_backward
    calls = []

    def works_only_once(*args):
        """Work for the comparison with p=1. Fail when timed as that case's baseline, and ever after."""
        calls.append(args)
        if len(calls) > 1:
            raise ZeroDivisionError("a planted fault")
        return pdist_backward(*args)

    monkeypatch.setattr(reference, "pdist_backward", works_only_once)
    assert doctor.main(["cpu"]) == 1
    report = capsys.readouterr().out
    assert re.search("p=1 +ok .* cannot run here", report)
    assert re.search("p=2 +UNCHECKED", report)
    assert "FAILED" not in report
    assert "Train with backend=reference" not in report


def test_tuning_ends_with_a_block_for_a_report_though_a_cpu_has_nothing_to_tune(break_aggregate, capsys):
    break_aggregate()
    assert doctor.main(["cpu", "--tune"]) == 1
    _, block, after = capsys.readouterr().out.split("```")
    assert after == "\n" and "--tune needs an NPU or a GPU" in block
    for line in (r"chip +\w+ CPU", r"torch +2\.", r"checks +\d+ passed, [1-9] failed", "aggregate +WRONG", "ok .* ms"):
        assert re.search(line, block), line


def test_it_gives_the_commands_for_the_cann_that_it_finds(tmp_path, monkeypatch, capsys):
    (tmp_path / "x86_64-linux").mkdir()
    (tmp_path / "x86_64-linux/ascend_toolkit_install.info").write_text("innerversion=V100R001\nversion=9.0.0\n")
    monkeypatch.setattr(install, "CANN_FOLDERS", [tmp_path])  # and its set_env.sh was not sourced
    assert doctor.main(["cpu"]) == 0
    report = capsys.readouterr().out
    assert "source its set_env.sh" in report
    assert 'torch_npu==2.7.1.post4 "triton-ascend==3.2.1.*"' in report
