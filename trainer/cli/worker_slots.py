"""Where a trial runs beside others: on a device of its own, and with its share of the cores."""

from __future__ import annotations

import itertools
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import filelock

VISIBLE = {"npu": "ASCEND_RT_VISIBLE_DEVICES", "cuda": "CUDA_VISIBLE_DEVICES"}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def first_free(locks: Mapping[int, str]) -> Iterator[int]:
    """Wait for one of those files. The system frees a lock however its process ends."""
    for number in itertools.cycle(locks):
        lock = filelock.FileLock(locks[number])
        with suppress(filelock.Timeout):
            lock.acquire(timeout=0)
            break
        time.sleep(0.1 / len(locks))
    try:
        yield number
    finally:
        lock.release()


@dataclass(frozen=True)
class WorkerSlots:
    launcher: str = "basic"
    at_once: int = 1  # trials on this host
    threads: int | None = None  # of each

    @classmethod
    def of(cls, launcher: Mapping[str, Any]) -> WorkerSlots:
        """From `hydra.launcher`. Slurm hands out cores itself, but its jobs on one node may all see every NPU."""
        name, given = str(launcher["_target_"]).rpartition(".")[2], os.environ.get("OMP_NUM_THREADS", "")
        if name == "JoblibLauncher":
            jobs = launcher["n_jobs"] if launcher["n_jobs"] > 0 else max(1, cores() + 1 + launcher["n_jobs"])
            return cls("joblib", jobs, int(given) if given.isdecimal() else max(1, cores() // jobs))
        if name == "LocalLauncher":  # it starts every trial at once
            threads = launcher["cpus_per_task"] or 1
            return cls("local", max(1, cores() // threads), threads)
        return cls("basic" if name == "BasicLauncher" else "remote")

    @property
    def side_by_side(self) -> bool:
        return self.launcher == "joblib" and self.at_once > 1

    @contextmanager
    def taken(self, device: str) -> Iterator[None]:
        """In the trial's process. Other sweeps of this user on this host keep to the same locks of devices."""
        import torch

        from ops_ascend import devices
        from ops_ascend.runtime.cache import cache_folder

        if self.threads:
            torch.set_num_threads(self.threads)
        kind, _, named = devices.preferred(device).partition(":")
        if self.launcher == "basic" or not (count := devices.count(kind)):
            yield
            return
        folder, visible = cache_folder("devices"), os.environ.get(VISIBLE[kind], "").split(",")
        if self.launcher == "remote" and kind == "cuda" and visible[0]:  # Slurm gave it a GPU, and may call each one 0
            yield
            return
        folder.mkdir(parents=True, exist_ok=True)
        names = dict(enumerate(visible)) if visible[0] else {}
        numbers = [int(named)] if named.isdecimal() else range(count)
        with first_free({n: f"{folder}/{socket.gethostname()} {kind} {names.get(n, n)}" for n in numbers}) as number:
            os.environ["LOCAL_RANK"] = str(number)  # the device that a name with no number stands for
            yield
