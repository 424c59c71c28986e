"""The import of torch and torch_npu, in an order that works. Importing this module does it.

Left alone, torch loads torch_npu by itself. A torch_npu that cannot load, as without CANN, then makes `import torch`
fail. So torch is imported with that feature switched off, and a failure of torch_npu becomes a warning.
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

AUTOLOAD_VARIABLE = "TORCH_DEVICE_BACKEND_AUTOLOAD"


@contextmanager
def _autoload_disabled() -> Iterator[None]:
    """Switch off torch's loading of device packages within the block, then restore the user's setting.

    Child processes would otherwise inherit the variable, and find no NPU. torch_npu sets it too, and leaves it set.
    """
    previous = os.environ.get(AUTOLOAD_VARIABLE)
    os.environ[AUTOLOAD_VARIABLE] = "0"
    try:
        yield
    finally:
        if previous is None:
            os.environ.pop(AUTOLOAD_VARIABLE, None)
        else:
            os.environ[AUTOLOAD_VARIABLE] = previous


def import_torch_npu() -> ModuleType:
    """Import and return torch_npu, leaving the environment variables as the user set them."""
    if platform.machine() == "aarch64":
        # Once CANN's libraries are loaded, scikit-learn's OpenMP finds no room for its static thread-local storage.
        importlib.import_module("sklearn")
    with _autoload_disabled():
        return importlib.import_module("torch_npu")


def _import_torch_then_torch_npu() -> None:
    """Import both, unless torch is loaded already, the user has set the variable, or there is no torch_npu."""
    if "torch" in sys.modules or AUTOLOAD_VARIABLE in os.environ or not importlib.util.find_spec("torch_npu"):
        return
    with _autoload_disabled():
        importlib.import_module("torch")
    try:
        import_torch_npu()
    except Exception as error:
        warnings.warn(f"torch_npu is installed but does not load, so no NPU can be used: {error}", stacklevel=1)


_import_torch_then_torch_npu()
