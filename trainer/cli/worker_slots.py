"""Share a host among trials that run at the same time: each gets a device of its own, and its share of the cores."""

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

# The environment variable that lists the devices that a process may see, by the type of device.
VISIBLE_DEVICES_VARIABLE = {"npu": "ASCEND_RT_VISIBLE_DEVICES", "cuda": "CUDA_VISIBLE_DEVICES"}
_POLL_SECONDS = 0.1  # for one round over all the locks


def usable_cores() -> int:
    """Return the number of CPU cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def first_free_lock(lock_files: Mapping[int, str]) -> Iterator[int]:
    """Wait until one of the numbered lock files is free, hold its lock for the block, and yield its number.

    The system frees a lock however its process ends.
    """
    for number in itertools.cycle(lock_files):
        lock = filelock.FileLock(lock_files[number])
        with suppress(filelock.Timeout):
            lock.acquire(timeout=0)
            break
        time.sleep(_POLL_SECONDS / len(lock_files))
    try:
        yield number
    finally:
        lock.release()


@dataclass(frozen=True)
class WorkerSlots:
    """How many of a sweep's trials run on one host at a time, and what each of them gets.

    Attributes:
        launcher: The kind of Hydra launcher: "basic" (one trial after another), "joblib", "local" (submitit on this
            host) or "remote" (any other, such as Slurm).
        num_slots: The number of trials that run on this host at a time.
        threads: The number of torch threads for each trial, or None to leave it as it is.
    """

    launcher: str = "basic"
    num_slots: int = 1
    threads: int | None = None

    @classmethod
    def of(cls, launcher: Mapping[str, Any]) -> WorkerSlots:
        """Derive the number of parallel trials, and each trial's threads, from the settings under `hydra.launcher`."""
        class_name = str(launcher["_target_"]).rpartition(".")[2]
        if class_name == "JoblibLauncher":
            num_slots = launcher["n_jobs"]
            if num_slots <= 0:  # for joblib, -1 means all cores, -2 all but one, and so on
                num_slots = max(1, usable_cores() + 1 + num_slots)
            requested_threads = os.environ.get("OMP_NUM_THREADS", "")
            if requested_threads.isdecimal():
                return cls("joblib", num_slots, int(requested_threads))
            return cls("joblib", num_slots, max(1, usable_cores() // num_slots))
        if class_name == "LocalLauncher":  # it starts every trial at once, so the cores set the limit
            threads = launcher["cpus_per_task"] or 1
            return cls("local", max(1, usable_cores() // threads), threads)
        if class_name == "BasicLauncher":
            return cls("basic")
        return cls("remote")  # Slurm hands out cores itself

    @property
    def side_by_side(self) -> bool:
        """Whether several trials run at once and would print to the same terminal."""
        return self.launcher == "joblib" and self.num_slots > 1

    @contextmanager
    def acquire(self, device: str) -> Iterator[None]:
        """Set a trial's number of threads, wait for an accelerator that no other trial uses, and hold it for the block.

        Call this in the trial's process. All sweeps of this user on this host share the devices' locks. No lock is
        taken on a CPU, with the basic launcher, or for a GPU that Slurm has assigned.

        Args:
            device: The trial's setting `device`. With a number, as in "npu:1", the trial waits for that device.
        """
        import torch

        from ops_ascend import devices
        from ops_ascend.runtime.cache import cache_folder

        if self.threads:
            torch.set_num_threads(self.threads)
        device_type, _, requested_index = devices.preferred(device).partition(":")
        num_devices = 0 if self.launcher == "basic" else devices.count(device_type)
        if not num_devices:
            yield
            return
        folder = cache_folder("devices")
        visible = os.environ.get(VISIBLE_DEVICES_VARIABLE[device_type], "").split(",")
        is_restricted = bool(visible[0])
        # Slurm gives each job its own GPU, and may call every one of them 0. Its jobs may all see every NPU, though.
        if self.launcher == "remote" and device_type == "cuda" and is_restricted:
            yield
            return
        folder.mkdir(parents=True, exist_ok=True)
        # A lock is named for the host's id of the device, since processes that see different devices number them apart.
        host_ids = dict(enumerate(visible)) if is_restricted else {}
        indices = [int(requested_index)] if requested_index.isdecimal() else range(num_devices)
        host = socket.gethostname()
        lock_files = {index: f"{folder}/{host} {device_type} {host_ids.get(index, index)}" for index in indices}
        with first_free_lock(lock_files) as index:
            os.environ["LOCAL_RANK"] = str(index)  # the device that a name with no number stands for
            yield
