import pytest

from ops_ascend import pyg_bridge


@pytest.fixture(autouse=True)
def _stock_pyg_afterwards():
    yield
    pyg_bridge.disable()


@pytest.fixture
def bridge():
    pyg_bridge.enable()
