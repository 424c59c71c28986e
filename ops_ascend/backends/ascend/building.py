"""Build kernels side by side, ahead of their first launches. Left to itself, Triton builds one at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Any

import torch

from ops_ascend import npu
from ops_ascend.backends.ascend.launch import Launch, built, rehearsed

MOST_BUILDS = 16  # at a time. Each runs a C++ compiler on torch's headers, which takes about a gigabyte


def unbuilt(calls: Iterable[Callable[[], Any]]) -> list[Launch]:
    """A launch of each variant that those calls need, and that this process has not built. None is made."""
    noted: list[Launch] = []
    token = rehearsed.set(noted)
    try:
        with torch.autograd.set_multithreading_enabled(False):  # or backward passes would launch in earnest
            for call in calls:
                with suppress(Exception):  # it fails again when it is made, and is reported then
                    call()
    finally:
        rehearsed.reset(token)
    return [launch for variant, launch in {x.variant(): x for x in noted}.items() if variant not in built]


def _build(launch: Launch) -> None:
    """A failure is left for the launch itself to report."""
    with suppress(Exception), torch.get_device_module(launch.device).device(launch.device):
        compiled = launch.kernel.warmup(*launch.args, grid=(1,), **launch.constants)
        compiled[1, 1, 1]  # builds its launcher, and launches nothing
        built.add(launch.variant())


def build(launches: list[Launch]) -> Generator[None]:
    """Yields once for each kernel that is done. The compilers are other processes, so threads suffice."""
    with npu.build_lock(), ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_BUILDS), "kernel builder") as pool:
        yield from map(_build, launches[:1])  # alone, since it precompiles a header that the others need
        try:
            for done in as_completed([pool.submit(_build, launch) for launch in launches[1:]]):
                yield done.result()
        finally:
            pool.shutdown(cancel_futures=True)
