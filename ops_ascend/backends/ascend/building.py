"""Parallel compilation of kernels, ahead of their first launches. Left to itself, Triton builds one at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Any

import torch

from ops_ascend import npu
from ops_ascend.backends.ascend.launch import Launch, built, dry_run_launches
from ops_ascend.backends.interception import KernelError

MAX_PARALLEL_BUILDS = 16  # each runs a C++ compiler on torch's headers, which takes about a gigabyte


def unbuilt(calls: Iterable[Callable[[], Any]]) -> list[Launch]:
    """Find the Triton kernels that some calls would have to compile, by running the calls with all launches skipped.

    Args:
        calls: functions without arguments that call operators. Their results and exceptions are discarded.

    Returns:
        A recorded launch for each combination of kernel, constants and argument types that this process has not yet
        compiled. `build` compiles them.
    """
    launches: list[Launch] = []
    token = dry_run_launches.set(launches)
    try:
        # A backward pass on one of torch's own threads would not see the context variable, and would really launch.
        with torch.autograd.set_multithreading_enabled(False):
            for call in calls:
                with suppress(Exception):  # it fails again in the real run, and is reported then
                    call()
    finally:
        dry_run_launches.reset(token)
    by_specialisation = {launch.specialisation(): launch for launch in launches}
    return [launch for specialisation, launch in by_specialisation.items() if specialisation not in built]


def _build_one(launch: Launch) -> None:
    """Compile the kernel of a launch without running it. A failure is left for the real launch to report."""
    with suppress(KernelError):
        launch.compile()


def build(launches: list[Launch]) -> Generator[None]:
    """Compile the kernels of `launches` in parallel, and yield once as each is done, for a progress bar.

    Closing the generator cancels the builds that have not started.
    """
    # The compilers are other processes, so threads suffice.
    workers = min(os.cpu_count() or 1, MAX_PARALLEL_BUILDS)
    with npu.build_lock(), ThreadPoolExecutor(workers, thread_name_prefix="kernel builder") as pool:
        if launches:
            _build_one(launches[0])  # alone, since it precompiles a header that the others need
            yield
        try:
            futures = [pool.submit(_build_one, launch) for launch in launches[1:]]
            for future in as_completed(futures):
                future.result()
                yield
        finally:
            pool.shutdown(cancel_futures=True)
