"""The defaults of `Backend`, which are composed of its abstract operators."""

import pytest
import torch

from ops_ascend import parity
from ops_ascend.backends import Backend, choice, reference


def test_a_back_end_needs_only_the_abstract_operators(monkeypatch):
    methods = {name: staticmethod(getattr(reference, name)) for name in Backend.__abstractmethods__}
    minimal = type("Minimal", (Backend,), methods)()
    cpu = choice.load("cpu")
    monkeypatch.setattr(choice, "load", lambda name: minimal if name == "reference" else cpu)
    assert not any(parity.mismatch(case, torch.device("cpu")) for case in parity.cases(parity.hub_graph(20, 90), 64))

    del methods["sddmm"]
    with pytest.raises(TypeError, match="sddmm"):
        type("WithoutSddmm", (Backend,), methods)()
