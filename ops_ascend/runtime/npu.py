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

from ops_ascend.install import Unavailable as Unavailable
from ops_ascend.install import installed, triton_clash
from ops_ascend.runtime.autoload import import_torch_npu

SIMULATED_CORES = 40
# CANN's version -> the torch_npu releases that Huawei pairs with it.
PAIRS = {
    "8.5.0": ("2.7.1.post2", "2.8.0.post2", "2.9.0"),
    "9.0.0": ("2.7.1.post4", "2.8.0.post4", "2.9.0.post2"),
    "9.1.0": ("2.7.1.post8", "2.9.0.post6", "2.10.0.post4", "2.11.0", "2.12.0", "2.14.0"),
}


def missing_for_device() -> list[str]:
    """What keeps torch from using an NPU. If nothing does, torch_npu is loaded."""
    missing = []
    if not os.environ.get("ASCEND_HOME_PATH"):
        missing.append("CANN is not set up (ASCEND_HOME_PATH is empty); install it and source its set_env.sh")
    if importlib.util.find_spec("torch_npu") is None:
        missing.append(f"torch_npu is not installed; install the release for torch {torch.__version__}")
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


def missing_for_kernels() -> list[str]:
    """What keeps triton-ascend from building and launching a kernel."""
    folder = Path(os.environ.get("TRITON_NPU_COMPILER_PATH") or os.devnull)
    cache = _triton_cache()
    needs = {
        "triton-ascend is not installed; install the extra `npu`": installed("triton-ascend"),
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
    clash = triton_clash()
    return [problem for problem, met in needs.items() if not met] + ([clash] if clash else [])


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
    return str(importlib.import_module("torch_npu.npu.utils").get_cann_version("CANN")) or "unknown"


def pairing_problem(versions: dict[str, str]) -> str | None:
    """Why these versions of torch, torch_npu and CANN do not belong together, as far as is known."""
    torch_npu, cann = versions.get("torch_npu"), versions.get("cann", "")
    if torch_npu and torch_npu.partition(".post")[0].partition("+")[0] != versions["torch"].partition("+")[0]:
        return f"torch_npu {torch_npu} needs the same version of torch, not {versions['torch']}"
    if torch_npu and cann in PAIRS and torch_npu not in PAIRS[cann]:
        return f"CANN {cann} pairs with torch_npu {', '.join(PAIRS[cann])}, not {torch_npu}"
    return None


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
