"""Everything that is particular to torch_npu and CANN: what they need installed, and the calls into them.

The calls were checked against the source of torch_npu 2.7.1.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import shutil
import sys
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

SIMULATED_CHIP = "Ascend910B3"
SIMULATED_CORES = 40  # its vector cores
_ROW_MAJOR_FORMATS = (0, 2, 30)  # torch_npu's codes for the layouts NCHW, ND and NCDHW
# The chips before Atlas A2: the first Ascend 910s, and the inference chips 310, 310P and 310B. A first-generation
# chip may call itself "Ascend910B". Those of Atlas A2 have a digit after that, as in "Ascend910B3".
_OLDER_CHIPS = re.compile(r"Ascend(910(A|B|ProA|ProB|PremiumA)?|310.*)")


def missing_for_device() -> list[str]:
    """List what keeps torch from using an NPU, as messages for the user. If nothing does, torch_npu is now loaded."""
    missing = []
    if not os.environ.get("ASCEND_HOME_PATH"):
        missing.append("CANN is not set up (ASCEND_HOME_PATH is empty); install it and source its set_env.sh")
    if importlib.util.find_spec("torch_npu") is None:
        missing.append("torch_npu is not installed")
    if missing:
        return missing
    try:
        device_module = import_torch_npu().npu
    except Exception as error:  # its C++ extension can raise any type of error
        return [f"torch_npu does not load with torch {torch.__version__} and this CANN: {error}"]
    if not device_module.is_available():
        return ["no NPU is visible; check the driver with `npu-smi info`"]
    return []


def missing_for_kernels() -> list[str]:
    """List what keeps triton-ascend from building and launching a kernel, as messages for the user."""
    missing = []
    if not importlib.util.find_spec("pybind11"):
        missing.append("pybind11, which triton-ascend imports, is not installed")
    if not (importlib.util.find_spec("attr") and importlib.util.find_spec("decorator")):
        missing.append("CANN imports attrs and decorator; install both")
    if not (shutil.which(os.getenv("CC", "g++")) or shutil.which("clang++")):
        missing.append("there is no C++ compiler; install g++ or clang++")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append("Python's headers are missing; install python3-dev")
    if not _has_cann_compiler("bisheng", "ccec"):
        missing.append("CANN's bisheng is not on the path; source set_env.sh")
    if not _has_cann_compiler("bishengir-compile", "npuc"):
        missing.append("CANN's bishengir-compile is not on the path")
    cache = triton_cache()
    if not _can_write_in(cache):
        missing.append(f"Triton cannot write its cache in {cache}; set TRITON_CACHE_DIR")
    return _triton_ascend_problems() + missing


def _has_cann_compiler(name_on_path: str, name_in_folder: str) -> bool:
    """Return whether a compiler is on the PATH, or under its other name in the folder TRITON_NPU_COMPILER_PATH."""
    if shutil.which(name_on_path):
        return True
    folder = os.environ.get("TRITON_NPU_COMPILER_PATH")
    if not folder:
        return False
    return Path(folder, name_in_folder).exists()


def _can_write_in(folder: Path) -> bool:
    """Return whether `folder` is writable or, if it does not exist yet, can be created."""
    folder = folder.absolute()
    nearest_existing = next(path for path in (folder, *folder.parents) if path.exists())
    return os.access(nearest_existing, os.W_OK)


def _triton_ascend_problems() -> list[str]:
    """List what is wrong with the triton-ascend package itself: at most one message."""
    is_installed = install.installed_version("triton-ascend")
    if not is_installed and not os.environ.get("ASCEND_HOME_PATH"):
        # Return before the import below. Once an upstream Triton is loaded, `npu_sim` can no longer be chosen.
        return ["triton-ascend is not installed"]
    problem = install.triton_problem("ascend")
    if problem and not is_installed:
        return ["triton-ascend is not installed"]
    if problem:
        return [f"Triton's Ascend back end does not load ({problem}); a later install of triton may have replaced it"]
    problem = install.build_problem(is_installed, install.cann_version(), str(torch.__version__))
    return [problem] if problem else []


def triton_cache() -> Path:
    """Return the folder in which Triton keeps compiled kernels. It may not exist yet."""
    cache = os.environ.get("TRITON_CACHE_DIR")
    if cache:
        return Path(cache)
    home = os.environ.get("TRITON_HOME") or Path.home()
    return Path(home, ".triton")


def build_lock() -> filelock.BaseFileLock:
    """Return the file lock to hold, in a `with` statement, while triton-ascend may compile a kernel.

    Processes that share Triton's cache folder then take turns. triton-ascend stores a header in its cache before it has
    precompiled it, so without the lock another process would see the header and go ahead too early.
    """
    return filelock.FileLock(triton_cache() / "ops_ascend.lock")


def _device_module() -> Any:
    """Return `torch.npu`, which torch_npu or the simulator provides."""
    return torch.get_device_module("npu")


def is_simulated(device: torch.device) -> bool:
    """Return whether `device` is the simulated NPU, which has the type "npu" but computes on the CPU."""
    return device.type == "npu" and getattr(_device_module(), "simulated", False)


def chip_name(device: torch.device) -> str:
    """Return the name of an NPU's chip, such as "Ascend910B3". The simulated NPU stands for that one."""
    if is_simulated(device):
        return SIMULATED_CHIP
    return str(_device_module().get_device_name(device.index))


def is_before_a2(device: torch.device) -> bool:
    """Return whether `device` is an NPU that is older than Atlas A2: a first-generation Ascend 910, or an Ascend 310.

    Such a chip has no bfloat16 and no fused Adam, multiplies matrices in float16, and cannot run Triton kernels. A
    chip whose name is unknown counts as a newer one.
    """
    return device.type == "npu" and _OLDER_CHIPS.fullmatch(chip_name(device)) is not None


def multiplies_in_float32(device: torch.device) -> bool:
    """Return whether an NPU's matrix products keep the precision of float32. A program can ask for less (HF32)."""
    matmul_options = getattr(_device_module(), "matmul", None)
    return not is_before_a2(device) and not getattr(matmul_options, "allow_hf32", False)


def disable_private_layouts() -> None:
    """Make torch_npu keep tensors row-major. Triton's launcher knows nothing of its private memory layouts."""
    _device_module().config.allow_internal_format = False


def require_plain_layout(tensors: Iterable[torch.Tensor | None]) -> None:
    """Raise ValueError if a tensor is in one of torch_npu's private memory layouts, which a kernel would misread.

    A program can hold such tensors if it did not call `devices.choose`.
    """
    get_format = sys.modules["torch_npu"].get_npu_format  # it is loaded, since there are tensors on an NPU
    for tensor in tensors:
        if tensor is not None and int(get_format(tensor)) not in _ROW_MAJOR_FORMATS:
            raise ValueError(
                "a tensor has a private NPU layout; first set torch.npu.config.allow_internal_format = False"
            )


def vector_cores(device: torch.device) -> int:
    """Return the number of vector cores of an NPU, real or simulated."""
    if is_simulated(device):
        return SIMULATED_CORES
    from triton.runtime import driver

    with build_lock(), _device_module().device(device):
        return int(driver.active.utils.get_device_properties(device.index)["num_vectorcore"])


def cann_version() -> str:
    """Return CANN's version from its install record, else from torch_npu, else "unknown". torch_npu must work."""
    version = install.cann_version()
    if not version:
        version = str(importlib.import_module("torch_npu.npu.utils").get_cann_version("CANN"))
    return version or "unknown"


@contextmanager
def profiler(folder: Path) -> Iterator[None]:
    """Profile the CPU and the NPU during a `with` block, and write the trace into `folder` when the block ends."""
    npu_profiler = importlib.import_module("torch_npu.profiler")
    # torch_npu refuses a path with characters such as `=` or `(`, so it writes to a temporary one.
    with tempfile.TemporaryDirectory(dir="/tmp") as staging_folder:
        with npu_profiler.profile(
            activities=[npu_profiler.ProfilerActivity.CPU, npu_profiler.ProfilerActivity.NPU],
            # A trace that stops before its schedule has ended may be incomplete, so the whole block is one step.
            schedule=npu_profiler.schedule(wait=0, warmup=0, active=1, repeat=1),
            on_trace_ready=npu_profiler.tensorboard_trace_handler(staging_folder),
        ) as trace:
            yield
            trace.step()
        shutil.copytree(staging_folder, folder, dirs_exist_ok=True)
