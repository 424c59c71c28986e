"""Load torch and torch_npu in an order that works, and leave the environment as the user set it.

torch would load torch_npu by itself, and one that cannot load, as without CANN, would take torch down with it.
"""

import importlib
import importlib.util
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

SWITCH = "TORCH_DEVICE_BACKEND_AUTOLOAD"


@contextmanager
def _switched_off() -> Iterator[None]:
    """Child processes would inherit the switch, and find no NPU. torch_npu sets it too, and leaves it so."""
    before, os.environ[SWITCH] = os.environ.get(SWITCH), "0"
    try:
        yield
    finally:
        os.environ.pop(SWITCH, None)
        os.environ.update({} if before is None else {SWITCH: before})


def import_torch_npu() -> ModuleType:
    if platform.machine() == "aarch64":  # after CANN's libraries, its OpenMP finds no room for its static TLS
        importlib.import_module("sklearn")
    with _switched_off():
        return importlib.import_module("torch_npu")


def _load() -> None:
    if "torch" in sys.modules or SWITCH in os.environ or not importlib.util.find_spec("torch_npu"):
        return
    with _switched_off():
        importlib.import_module("torch")
    try:
        import_torch_npu()
    except Exception as error:
        warnings.warn(f"torch_npu is installed but does not load, so no NPU can be used: {error}", stacklevel=1)


_load()
