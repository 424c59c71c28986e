"""Import torch so that a torch_npu which cannot load, as without CANN, does not take torch down with it."""

import importlib
import importlib.util
import os
import sys
import warnings

SWITCH = "TORCH_DEVICE_BACKEND_AUTOLOAD"

if "torch" not in sys.modules and SWITCH not in os.environ and importlib.util.find_spec("torch_npu"):
    os.environ[SWITCH] = "0"
    importlib.import_module("torch")
    del os.environ[SWITCH]
    try:
        importlib.import_module("torch_npu")
    except Exception as error:
        warnings.warn(f"torch_npu is installed but does not load, so no NPU can be used: {error}", stacklevel=1)
