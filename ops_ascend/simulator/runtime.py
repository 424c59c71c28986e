"""The registration of the simulated device with torch, in the place that torch_npu would take."""

from __future__ import annotations

import importlib.util
import os

import torch
from torch.utils import backend_registration

from ops_ascend.install import Unavailable
from ops_ascend.simulator import autocast, lazy, loading, pinned_memory, recurrent, tensor
from ops_ascend.simulator.device_module import SimulatedDeviceModule

_libraries: list[torch.library.Library] = []  # kept because torch drops a library's kernels when it is freed


def enable() -> torch.device:
    """Make "npu" the simulated device for the rest of this process, and return `torch.device("npu:0")`.

    Call it in each thread that trains. A second call in the same thread changes nothing.

    Raises:
        Unavailable: If torch_npu is loaded, torch is too old, or Triton is missing.
    """
    already_registered = hasattr(torch, "npu") and getattr(torch.npu, "simulated", False)
    if not already_registered:
        _check_requirements()
        _load_triton_interpreter()
        _register_with_torch()
    # torch starts a backward thread for each device at a process's first backward pass, and has none for a device that
    # comes later. So backward passes run on the calling thread. This setting belongs to the thread.
    torch.autograd.set_multithreading_enabled(False)
    return tensor.DEVICE


def _check_requirements() -> None:
    if hasattr(torch, "npu"):
        raise Unavailable("torch_npu is loaded; start a new process with TORCH_DEVICE_BACKEND_AUTOLOAD=0 to simulate")
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        raise Unavailable(f"the simulated NPU needs a newer torch than {torch.__version__}, such as 2.13")
    if importlib.util.find_spec("triton") is None:
        raise Unavailable("the simulated NPU needs Triton; install the extra `sim`")


def _load_triton_interpreter() -> None:
    os.environ["TRITON_INTERPRET"] = "1"
    try:
        importlib.import_module("triton.runtime.interpreter")
    except Exception as error:  # as where triton and triton-ascend have overwritten each other
        raise Unavailable(f"Triton does not load ({error}); uninstall it, then install the extra `sim`") from None


def _register_with_torch() -> None:
    """Name torch's spare device type, PrivateUse1, "npu", and register the operators that it needs."""
    backend_registration._setup_privateuseone_for_python_backend("npu", SimulatedDeviceModule())
    aten_library = torch.library.Library("aten", "IMPL")
    fallback_library = torch.library.Library("_", "IMPL")
    _libraries.extend([aten_library, fallback_library])
    tensor.register(aten_library)
    autocast.register(aten_library, fallback_library)
    recurrent.register(aten_library)
    pinned_memory.register(aten_library)
    lazy.register()
    loading.register()
