"""All that is particular to torch_npu and CANN. The calls were checked against the source of torch_npu 2.7.1."""

from __future__ import annotations

import importlib
import importlib.util
import os
import shutil
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import torch

from ops_ascend import install
from ops_ascend.install import Unavailable as Unavailable
from ops_ascend.runtime.autoload import import_torch_npu

SIMULATED_CORES = 40


def missing_for_device() -> list[str]:
    """What keeps torch from using an NPU. If nothing does, torch_npu is loaded."""
    missing = []
    if not os.environ.get("ASCEND_HOME_PATH"):
        missing.append("CANN is not set up (ASCEND_HOME_PATH is empty); install it and source its set_env.sh")
    if importlib.util.find_spec("torch_npu") is None:
        missing.append("torch_npu is not installed")
    if missing:
        return missing
    try:
        module = import_torch_npu().npu
    except Exception as error:  # its C++ half raises anything
        return [f"torch_npu does not load with torch {torch.__version__} and this CANN: {error}"]
    return [] if module.is_available() else ["no NPU is visible; check the driver with `npu-smi info`"]


def _triton_cache() -> Path:
    return Path(os.environ.get("TRITON_CACHE_DIR") or Path(os.environ.get("TRITON_HOME") or Path.home(), ".triton"))


def build_lock() -> filelock.BaseFileLock:
    """To hold while triton-ascend may build. It stores a header before it precompiles it, and others then go ahead."""
    return filelock.FileLock(_triton_cache() / "ops_ascend.lock")


def _missing_of_triton() -> list[str]:
    absent, cann = "triton-ascend is not installed", install.cann_version()
    if not (install.installed("triton-ascend") or os.environ.get("ASCEND_HOME_PATH")):
        return [absent]  # and another Triton stays unloaded, so that `npu_sim` can still be chosen
    if problem := install.triton_problem("ascend"):
        broken = f"Triton's Ascend back end does not load ({problem}); a later install of triton may have replaced it"
        return [broken if install.installed("triton-ascend") else absent]
    return [f"triton-ascend 3.2.0 cannot build kernels on CANN {cann}"] * install.cannot_build(cann)


def missing_for_kernels() -> list[str]:
    """What keeps triton-ascend from building and launching a kernel."""
    folder = Path(os.environ.get("TRITON_NPU_COMPILER_PATH") or os.devnull)
    cache = _triton_cache()
    needs = {
        "pybind11, which triton-ascend imports, is not installed": importlib.util.find_spec("pybind11"),
        "CANN imports attrs and decorator; install both": all(map(importlib.util.find_spec, ("attr", "decorator"))),
        "there is no C++ compiler; install g++ or clang++": any(map(shutil.which, (os.getenv("CC", "g++"), "clang++"))),
        "Python's headers are missing; install python3-dev": Path(sysconfig.get_path("include"), "Python.h").exists(),
        "CANN's bisheng is not on the path; source set_env.sh": shutil.which("bisheng") or (folder / "ccec").exists(),
        "CANN's bishengir-compile is not on the path": shutil.which("bishengir-compile") or (folder / "npuc").exists(),
        f"Triton cannot write its cache in {cache}; set TRITON_CACHE_DIR": os.access(
            next(path for path in (cache.absolute(), *cache.absolute().parents) if path.exists()), os.W_OK
        ),
    }
    return _missing_of_triton() + [problem for problem, met in needs.items() if not met]


def _module() -> Any:
    return torch.get_device_module("npu")


def is_simulated(device: torch.device) -> bool:
    return device.type == "npu" and getattr(_module(), "simulated", False)


def prepare() -> None:
    # Triton's launcher knows nothing of torch_npu's private layouts.
    _module().config.allow_internal_format = False


def require_plain_layout(tensors: Iterable[torch.Tensor]) -> None:
    """A program that skipped `prepare` may hold tensors in a private layout, which a kernel would misread."""
    layout_of = importlib.import_module("torch_npu").get_npu_format
    if any(int(layout_of(tensor)) not in (0, 2, 30) for tensor in tensors):  # NCHW, ND and NCDHW are row-major
        raise ValueError("a tensor has a private NPU layout; first set torch.npu.config.allow_internal_format = False")


def vector_cores(device: torch.device) -> int:
    if is_simulated(device):
        return SIMULATED_CORES
    from triton.runtime import driver

    with build_lock(), _module().device(device):
        return int(driver.active.utils.get_device_properties(device.index)["num_vectorcore"])


def cann_version() -> str:
    """For a device that works."""
    if found := install.cann_version():
        return found
    return str(importlib.import_module("torch_npu.npu.utils").get_cann_version("CANN")) or "unknown"


@contextmanager
def profiler(folder: Path) -> Iterator[None]:
    """Traces the host and the NPU, and writes into `folder` when it ends.

    torch_npu refuses a path with characters such as `=` or `(`, so it gets a temporary one. A trace that stops before
    its schedule has ended may be incomplete, so the whole block is one step.
    """
    module = importlib.import_module("torch_npu.profiler")
    with tempfile.TemporaryDirectory(dir="/tmp") as staged:
        with module.profile(
            activities=[module.ProfilerActivity.CPU, module.ProfilerActivity.NPU],
            schedule=module.schedule(wait=0, warmup=0, active=1, repeat=1),
            on_trace_ready=module.tensorboard_trace_handler(staged),
        ) as trace:
            yield
            trace.step()
        shutil.copytree(staged, folder, dirs_exist_ok=True)
