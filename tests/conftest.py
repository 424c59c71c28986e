import contextlib
import gc
import os

# Two workers share the cores, so idle threads must sleep, not spin. This comes before anything imports torch.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of many processes would compile the sources again

import pytest
import threadpoolctl
import torch

from gnn_ascend.log import printed
from tests.shared_work import share_work

share_work()


@pytest.fixture(autouse=True)
def _as_in_a_command(request):
    """pytest has handlers for `logging`, so messages would go to those."""
    with contextlib.nullcontext() if "caplog" in request.fixturenames else printed():
        yield


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["GNN_ASCEND_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """Searching the libraries' objects and the compiled kernels for garbage would take 0.2 s each time."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="module")
def one_thread():
    """Give a file's tests, and the commands that they start, one thread. On tiny data a second one only costs time."""
    threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch, threadpoolctl.threadpool_limits(1):
        patch.setenv("OMP_NUM_THREADS", "1")
        torch.set_num_threads(1)
        yield
    torch.set_num_threads(threads)


def pytest_collection_modifyitems(items):
    """The longest files start first, so that the workers end together."""
    items.sort(key=lambda item: (not item.get_closest_marker("ascend"), not item.get_closest_marker("slow")))
