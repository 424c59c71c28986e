import itertools

import pytest

import trainer


@pytest.fixture(autouse=True, scope="module")
def _threads(one_thread):
    """The kernels' own tests use every core, and so does `test_contract.py`, which runs each model."""


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Train in this process, in a folder of the test's own."""
    numbers = itertools.count()
    monkeypatch.chdir(tmp_path)

    def train(*overrides):
        return trainer.train(trainer.configure("device=cpu", f"run_dir={tmp_path / str(next(numbers))}", *overrides))

    return train
