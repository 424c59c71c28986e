"""One interface to CPUs, NPUs, GPUs and the simulated NPU: choose a device by name, then seed, query or profile it."""

from __future__ import annotations

import platform
import re
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import psutil
import torch

from ops_ascend import npu
from ops_ascend.install import Unavailable, cann_version, install_advice, installed_version, triton_problem

REPORTED_PACKAGES = ("gnn-ascend", "numpy", "numba", "torch_npu", "triton-ascend", "triton", "dgl")


def choose(name: str, kernels: bool = True, index: int = 0) -> torch.device:
    """Check that the named device can be used, make it the current one, and return it.

    Args:
        name: "auto", "cpu", "npu", "npu:N", "cuda", "cuda:N" or "npu_sim". "auto" is an NPU if there is one, else a
            GPU, else the CPU.
        kernels: Whether the Triton kernels must work there too. The `reference` back end needs none.
        index: The number of the device to take if `name` has none.

    Raises:
        Unavailable: If the device cannot be used. The message lists what is missing.
    """
    if not re.fullmatch(r"auto|cpu|npu_sim|(npu|cuda)(:\d{1,3})?", name):
        raise Unavailable(f"device must be one of auto, cpu, npu, npu:N, cuda, cuda:N, npu_sim; got {name!r}")
    name = preferred(name)
    if name == "cpu":
        return torch.device("cpu")
    if name == "npu_sim":
        from ops_ascend import simulator

        return simulator.enable()

    device_type, _, number = name.partition(":")
    if number:
        index = int(number)
    problems, kernel_problems = _missing_requirements(device_type)
    if problems:
        raise _cannot_be_used(name, problems + kernel_problems if kernels else problems)

    device_module = torch.get_device_module(device_type)
    device = torch.device(device_type, int(index))
    if index >= device_module.device_count():
        raise Unavailable(f"there is no {device}: this machine has {device_module.device_count()}, numbered from 0")
    is_older_npu = npu.is_before_a2(device)
    if kernels and is_older_npu:  # this comes first, since no install would help
        raise Unavailable(
            f"{device} is an {npu.chip_name(device)}, which is older than Atlas A2, and the Triton kernels do not "
            'compile for it. They need Atlas A2 ("Ascend910B" with a digit after it, such as Ascend910B3), A3 or '
            "later. Use backend=reference, which trains on this chip with plain torch operators."
        )
    if kernels and kernel_problems:
        raise _cannot_be_used(name, kernel_problems)
    device_module.set_device(device)
    if device_type == "npu" and not is_older_npu:  # an older chip runs none of our kernels, and needs its layouts
        npu.disable_private_layouts()
    return device


def _cannot_be_used(name: str, problems: list[str]) -> Unavailable:
    """Return the error that lists why the device `name` cannot be used, and what to do."""
    details = "".join(f"\n  - {problem}" for problem in problems)
    if name.startswith("npu"):
        details += f"\n{install_advice(cann_version())}"
    return Unavailable(
        f"device={name} cannot be used:{details}\nUse device=cpu, or device=npu_sim to check a model without "
        "an NPU. Where the device works but Triton does not, use backend=reference."
    )


def preferred(name: str) -> str:
    """Resolve the device name "auto" to "npu", "cuda" or "cpu", the first that works here. Return others unchanged."""
    if name != "auto":
        return name
    if not npu.missing_for_device():
        return "npu"
    if torch.cuda.is_available():
        return "cuda"
    return "cpu"


def count(kind: str) -> int:
    """Count the usable accelerators of the device type `kind`, "npu" or "cuda". Any other name gives 0."""
    if kind == "npu" and not npu.missing_for_device():
        return int(torch.get_device_module("npu").device_count())
    if kind == "cuda" and torch.cuda.is_available():
        return torch.cuda.device_count()
    return 0


def _missing_requirements(device_type: str) -> tuple[list[str], list[str]]:
    """List what keeps torch from using an "npu" or a "cuda" device, and what keeps Triton from running there."""
    if device_type == "npu":
        return npu.missing_for_device(), npu.missing_for_kernels()
    if not torch.cuda.is_available():
        return [f"torch {torch.__version__} sees no CUDA device"], []
    problem = triton_problem("nvidia")
    if problem:
        return [], [f"Triton's CUDA back end does not load ({problem}); install triton, without triton-ascend"]
    return [], []


def label(device: torch.device) -> str:
    """Return the device's name for logs and reports, such as "npu:0". The simulated NPU is "npu_sim"."""
    return "npu_sim" if npu.is_simulated(device) else str(device)


def _computes_on_host(device: torch.device) -> bool:
    return device.type == "cpu" or npu.is_simulated(device)


def describe(device: torch.device) -> dict[str, str]:
    """Return the name of the device's chip and the versions of the software that computes on it.

    The keys are "chip", "python", "torch", and each installed package in `REPORTED_PACKAGES`, such as "numba". An NPU
    adds "cann", Huawei's toolkit, and a GPU adds "cuda".
    """
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in REPORTED_PACKAGES:
        version = installed_version(package)
        if version:
            versions[package] = version
    if _computes_on_host(device):
        return {"chip": f"{platform.machine()} CPU", **versions}
    if device.type == "npu":
        versions["cann"] = npu.cann_version()
    else:
        versions["cuda"] = str(torch.version.cuda)
    return {"chip": torch.get_device_module(device).get_device_name(device.index), **versions}


def multiplies_in_float32(device: torch.device) -> bool:
    """Return whether the device's products of float32 matrices keep that precision, which TF32 or HF32 would not."""
    if device.type == "npu":
        return npu.multiplies_in_float32(device)
    if device.type != "cuda":
        return True
    matmul_options = torch.backends.cuda.matmul
    precision = getattr(matmul_options, "fp32_precision", None)  # from torch 2.9 on, `allow_tf32` may refuse to answer
    return not matmul_options.allow_tf32 if precision is None else precision != "tf32"


def synchronize(device: torch.device) -> None:
    """Wait until the device has finished all the work that is queued on it."""
    if device.type != "cpu":
        torch.get_device_module(device).synchronize(device)


def seed(device: torch.device, number: int) -> None:
    """Seed the CPU's generator and this device's with `number`. `torch.manual_seed` would seed every device."""
    torch.default_generator.manual_seed(number)
    if not _computes_on_host(device):
        device_module = torch.get_device_module(device)
        with device_module.device(device):
            device_module.manual_seed(number)


def private_random(device: torch.device) -> AbstractContextManager[None]:
    """Return a context manager whose `with` block may draw random numbers without affecting later draws.

    On exit it restores the state of torch's random generators for the CPU and for `device`.
    """
    if _computes_on_host(device):
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device.index], device_type=device.type)


def peak_memory(device: torch.device) -> int:
    """Return the most bytes that tensors have taken on an accelerator, or on a CPU the process's peak resident size."""
    if not _computes_on_host(device):
        return int(torch.get_device_module(device).max_memory_allocated(device))
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # getrusage would include the parent's size at the fork
        status = Path("/proc/self/status").read_text()
        kibibytes = int(status.partition("VmHWM:")[2].split()[0])
        return 1024 * kibibytes
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def free_memory(device: torch.device) -> int:
    """Return the bytes that new tensors could take on the device, counting what torch has cached but does not use."""
    if _computes_on_host(device):
        return int(psutil.virtual_memory().available)
    device_module = torch.get_device_module(device)
    unreserved = device_module.mem_get_info(device.index)[0]
    cached = device_module.memory_reserved(device) - device_module.memory_allocated(device)
    return int(unreserved + cached)


def profiler(device: torch.device, folder: Path) -> Any:
    """Return a context manager that profiles its `with` block on the CPU and on `device`.

    When the block ends, the trace is written into `folder`, in the format that TensorBoard reads.
    """
    if device.type == "npu" and not npu.is_simulated(device):
        return npu.profiler(folder)
    activities = [torch.profiler.ProfilerActivity.CPU]
    if device.type == "cuda":
        activities.append(torch.profiler.ProfilerActivity.CUDA)
    write_trace = torch.profiler.tensorboard_trace_handler(str(folder))
    return torch.profiler.profile(activities=activities, on_trace_ready=write_trace)
