"""Register the simulated device with torch, in torch_npu's place."""

from __future__ import annotations

import dataclasses
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils import backend_registration

from ops_ascend.install import Unavailable
from ops_ascend.simulator import audit, tensor


@contextmanager
def _lean_interpreter() -> Iterator[None]:
    """Without what takes most of its time: patching the language anew at every call of a helper, and overflow checks
    whose results only a debug build reads."""
    from triton.runtime import interpreter

    patch, builder, done = interpreter._patch_lang, interpreter.interpreter_builder, {}

    def once(function: Any) -> Any:
        package = function.__module__.partition(".")[0]
        if package not in done:
            done[package] = patch(function)
        return done[package]

    options = dataclasses.replace(builder.options, sanitize_overflow=False)
    with mock.patch.object(interpreter, "_patch_lang", once), mock.patch.object(builder, "options", options):
        yield


class _Module:
    """What torch and ops_ascend ask of `torch.npu`."""

    simulated = True

    def __init__(self) -> None:
        self.listeners: list[Callable[[Any, int, tuple, dict], None]] = []  # told of each launch

    def interpret(self, kernel: Any, programs: int, args: tuple, constants: dict[str, Any]) -> None:
        """Run a kernel on the host's copy of its tensors."""
        if programs < 1:
            raise RuntimeError("an empty grid would abort the process on an NPU")
        audit.record_launch()
        for listener in self.listeners:
            listener(kernel, programs, args, constants)
        with _lean_interpreter(), np.errstate(all="ignore"):  # masked lanes hold anything, and hashes wrap
            kernel[(programs,)](*(tensor.host_of(arg) for arg in args), **constants)

    def is_available(self) -> bool:
        return True

    def is_initialized(self) -> bool:
        return True

    def device_count(self) -> int:
        return 1

    def current_device(self) -> int:
        return 0

    def set_device(self, device: int | str | torch.device) -> None:
        index = device if isinstance(device, int) else torch.device(device).index or 0
        if index > 0 or not (isinstance(device, int) or torch.device(device).type == "npu"):
            raise RuntimeError(f"the simulator has only npu:0, not {device}")

    @contextmanager
    def device(self, device: int | str | torch.device) -> Iterator[None]:
        self.set_device(device)
        yield

    def empty_cache(self) -> None:
        """Memory is the host's, and nothing holds it back."""

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]

    def synchronize(self, device: object = None) -> None:
        """Every operator has finished when it returns."""

    def manual_seed_all(self, seed: int) -> None:
        """Random operators draw from the CPU's generator, which `torch.manual_seed` seeds."""

    manual_seed = manual_seed_all

    def _is_in_bad_fork(self) -> bool:
        return False


def enable() -> torch.device:
    """Make `torch.device("npu")` the simulated device, for the rest of this process. Call it in each thread."""
    if not getattr(getattr(torch, "npu", None), "simulated", False):
        _register()
    # torch counts the devices at a process's first backward pass, and has no thread for one that comes later.
    torch.autograd.set_multithreading_enabled(False)
    return tensor.DEVICE


def _register() -> None:
    if hasattr(torch, "npu"):
        raise Unavailable("torch_npu is loaded; start a new process with TORCH_DEVICE_BACKEND_AUTOLOAD=0 to simulate")
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        raise Unavailable(f"the simulated NPU needs a newer torch than {torch.__version__}, such as 2.13")
    if importlib.util.find_spec("triton") is None:
        raise Unavailable("the simulated NPU needs Triton; install the extra `sim`")
    if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") != "1":
        raise Unavailable("Triton is already loaded; start a new process, or set TRITON_INTERPRET=1, to simulate")
    os.environ["TRITON_INTERPRET"] = "1"
    try:
        importlib.import_module("triton.runtime.interpreter")
    except Exception as error:  # as where triton and triton-ascend have overwritten each other
        raise Unavailable(f"Triton does not load ({error}); uninstall it, then install the extra `sim`") from None
    backend_registration._setup_privateuseone_for_python_backend("npu", _Module())
    tensor.register_factories()
