import os

import pytest


@pytest.fixture(scope="session")
def compiled_folder(tmp_path_factory):
    """The folder in which this session's processes share compiled kernels, also among pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled-kernels"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(autouse=True, scope="module")
def _threads(one_thread):
    """The interpreter and the compilers gain nothing from a second thread."""
