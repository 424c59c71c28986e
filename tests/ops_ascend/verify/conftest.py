import pytest

from ops_ascend import backends


@pytest.fixture
def break_aggregate(monkeypatch):
    """Give a function that makes the CPU's `aggregate` wrong by 1% for the rest of the test."""

    def apply():
        cpu = backends.load("cpu")
        correct = cpu.aggregate
        monkeypatch.setattr(cpu, "aggregate", lambda *args: correct(*args) * 1.01)

    return apply
