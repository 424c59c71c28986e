import pytest
import torch

import ops_ascend
from ops_ascend import npu, parity
from ops_ascend.verify import selfcheck

CPU = torch.device("cpu")


def test_the_check_before_a_run_is_made_once_for_a_set_of_versions(tmp_path, monkeypatch, break_aggregate):
    assert selfcheck.check_once(CPU, ["aggregate"], 64, tmp_path) is True
    assert selfcheck.check_once(CPU, ["aggregate"], 64, tmp_path) is False
    monkeypatch.setattr(torch, "__version__", "9.9")
    break_aggregate()
    with pytest.raises(npu.Unavailable, match="aggregate fails.*backend=reference"):
        selfcheck.check_once(CPU, ["aggregate"], 64, tmp_path)


def test_every_public_operator_can_be_named_and_has_a_case():
    not_operators = {"Batch", "Graph", "TypedEdges", "backend_name", "use_backend"}
    assert set(selfcheck.OPERATORS) == set(ops_ascend.__all__) - not_operators
    for name in selfcheck.OPERATORS:
        assert selfcheck.cases_for([name], 8), name
    for name in parity.VARIANTS:
        assert {case.name for case in selfcheck.cases_for([name], 8)} == {name}
    with pytest.raises(ValueError, match="got 'gspm'"):
        selfcheck.cases_for(["gspm"], 8)
