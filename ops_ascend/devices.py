"""Choose a device by name, and ask any kind of device the same questions."""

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
from ops_ascend.install import Unavailable, advice, cann_version, installed, triton_problem

PACKAGES = ("gnn-ascend", "numpy", "numba", "torch_npu", "triton-ascend", "triton", "dgl")


def choose(name: str, kernels: bool = True, index: int = 0) -> torch.device:
    """Make ready "auto", "cpu", "npu", "npu:N", "cuda", "cuda:N" or "npu_sim", or raise `Unavailable`.

    Args:
        name: "auto" is an NPU if there is one, else a GPU, else the CPU.
        kernels: whether the Triton kernels must work there too. The `reference` back end needs none.
        index: the device to take where the name has no number.
    """
    if not re.fullmatch(r"auto|cpu|npu_sim|(npu|cuda)(:\d{1,3})?", name):
        raise Unavailable(f"device must be one of auto, cpu, npu, npu:N, cuda, cuda:N, npu_sim; got {name!r}")
    name = preferred(name)
    if name == "cpu":
        return torch.device("cpu")
    if name == "npu_sim":
        from ops_ascend import simulator

        return simulator.enable()
    kind, _, number = name.partition(":")
    for_device, for_kernels = _missing(kind)
    if for_device or (kernels and for_kernels):
        problems = "".join(f"\n  - {problem}" for problem in for_device + for_kernels * kernels)
        problems += f"\n{advice(cann_version())}" if kind == "npu" else ""
        raise Unavailable(
            f"device={name} cannot be used:{problems}\nUse device=cpu, or device=npu_sim to check a model without "
            "an NPU. Where the device works but Triton does not, use backend=reference."
        )
    module, device = torch.get_device_module(kind), torch.device(kind, int(number or index))
    if int(number or index) >= module.device_count():
        raise Unavailable(f"there is no {device}: this machine has {module.device_count()}, numbered from 0")
    module.set_device(device)
    if kind == "npu":
        npu.prepare()
    return device


def preferred(name: str) -> str:
    """What "auto" stands for on this machine. Any other name stands for itself."""
    if name != "auto":
        return name
    return "npu" if not npu.missing_for_device() else "cuda" if torch.cuda.is_available() else "cpu"


def count(kind: str) -> int:
    """The accelerators of that kind that can be used; 0 for any other name."""
    usable = not npu.missing_for_device() if kind == "npu" else kind == "cuda" and torch.cuda.is_available()
    return int(torch.get_device_module(kind).device_count()) if usable else 0


def _missing(kind: str) -> tuple[list[str], list[str]]:
    if kind == "npu":
        return npu.missing_for_device(), npu.missing_for_kernels()
    if not torch.cuda.is_available():
        return [f"torch {torch.__version__} sees no CUDA device"], []
    problem = triton_problem("nvidia")
    return [], [f"Triton's CUDA back end does not load ({problem}); install triton, without triton-ascend"] * bool(
        problem
    )


def label(device: torch.device) -> str:
    return "npu_sim" if npu.is_simulated(device) else str(device)


def describe(device: torch.device) -> dict[str, str]:
    """The chip, and the version of everything that computes on it."""
    facts = {"python": platform.python_version(), "torch": str(torch.__version__)}
    facts |= {package: version for package in PACKAGES if (version := installed(package))}
    if device.type == "cpu" or npu.is_simulated(device):
        return {"chip": f"{platform.machine()} CPU", **facts}
    toolkit = {"cann": npu.cann_version()} if device.type == "npu" else {"cuda": str(torch.version.cuda)}
    return {"chip": torch.get_device_module(device).get_device_name(device.index), **facts, **toolkit}


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.get_device_module(device).synchronize(device)


def _is_host(device: torch.device) -> bool:
    return device.type == "cpu" or npu.is_simulated(device)


def seed(device: torch.device, number: int) -> None:
    """Seed the CPU's generator and this device's. `torch.manual_seed` would seed every other device's too."""
    torch.default_generator.manual_seed(number)
    if not _is_host(device):
        with torch.get_device_module(device).device(device):
            torch.get_device_module(device).manual_seed(number)


def private_random(device: torch.device) -> AbstractContextManager[None]:
    """A context that leaves those two generators as it found them."""
    if _is_host(device):
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device.index], device_type=device.type)


def peak_memory(device: torch.device) -> int:
    """Bytes: the most that tensors took on an accelerator, or the process's highest resident size."""
    if not _is_host(device):
        return int(torch.get_device_module(device).max_memory_allocated(device))
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # getrusage would include the parent's size at the fork
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def free_memory(device: torch.device) -> int:
    if _is_host(device):
        return int(psutil.virtual_memory().available)
    module = torch.get_device_module(device)
    return int(module.mem_get_info(device.index)[0] + module.memory_reserved(device) - module.memory_allocated(device))


def profiler(device: torch.device, folder: Path) -> Any:
    """A context that traces with the device's own profiler, and writes into `folder` when it ends."""
    if device.type == "npu" and not npu.is_simulated(device):
        return npu.profiler(folder)
    kinds = torch.profiler.ProfilerActivity
    activities = [kinds.CPU, kinds.CUDA] if device.type == "cuda" else [kinds.CPU]
    return torch.profiler.profile(
        activities=activities, on_trace_ready=torch.profiler.tensorboard_trace_handler(str(folder))
    )
