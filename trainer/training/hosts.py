"""Support for jobs under torchrun: check that hosts have the same files, and find a job's run after a restart."""

from __future__ import annotations

import hashlib
import itertools
import os
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from gnn_ascend.data.source import Data
from gnn_ascend.errors import InputError
from trainer.config.settings import Config
from trainer.parallel.world import World
from trainer.run_folder import RunFolder

SHOWS_WITHIN = 5  # the seconds that a new file on a network disk may take to appear on another host
SHARED_DISK_ADVICE = "The run folder must be on a disk that every host has at the same path"
_job_numbers = itertools.count()  # a process may train several runs in turn


def _wait_for_file(path: Path) -> bool:
    """Return whether the file exists, or appears within `SHOWS_WITHIN` seconds."""
    deadline = time.monotonic() + SHOWS_WITHIN
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    return path.exists()


def require_shared_folder(folder: Path, world: World) -> None:
    """Raise InputError unless the run folder is on a disk that all hosts share. All ranks must call this.

    Rank 0 leaves a file in the folder, or in the nearest existing folder above it, and every rank must see that file.
    """
    if world.size == world.local_size:
        return
    existing = folder
    if world.is_main:
        existing = next(path for path in (folder, *folder.parents) if path.is_dir())
    probe = world.broadcast(existing / f".shared-{uuid.uuid4().hex}")
    try:
        if world.is_main:
            probe.touch()
        world.all_gather(None)  # a barrier
        sightings = world.all_gather((_wait_for_file(probe), socket.gethostname()))
    finally:
        if world.is_main:
            probe.unlink(missing_ok=True)
    for rank, (sees_probe, host) in enumerate(sightings):
        if not sees_probe:
            raise InputError(
                f"rank {rank}, on {host}, does not see the first rank's {folder}. {SHARED_DISK_ADVICE}; set run_dir"
            )


def load_on_all_ranks(load: Callable[[], Data], world: World) -> Data:
    """Return `load()`. Raise InputError on every rank if any rank fails to load, or gets other data than rank 0."""
    advice = "Every host must have the data's files at the same paths, on a shared disk or as copies"
    data = world.run_or_fail_all(load, advice)
    file_digests = list(data.sources.values())
    fingerprints = world.all_gather((file_digests, data.describe()))
    for rank, fingerprint in enumerate(fingerprints):
        if fingerprint != fingerprints[0]:
            raise InputError(f"rank {rank} has other data than the first rank. {advice}")
    return data


def launch_ids(config: Config, world: World) -> list[str]:
    """Return ids that identify this job across restarts: one for each host's torchrun process, and none without one.

    A torchrun process outlives a restart of its ranks, so restarted ranks with the same config compute the same id.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return []
    torchrun = psutil.Process().parent()
    process = None if torchrun is None else (torchrun.pid, torchrun.create_time())  # a pid alone may be reused
    identity = (socket.gethostname(), process, next(_job_numbers), config)
    launch_id = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    return sorted(set(world.all_gather(launch_id)))


def find_interrupted_run(config: Config, ids: list[str]) -> Path | None:
    """Return the folder of the run that this job began before torchrun restarted it, or None.

    That run has recorded one of the `ids` from `launch_ids`.
    """
    if not ids:
        return None
    candidates = [Path(config.run_dir)] if config.run_dir else Path("outputs").glob("*")
    for path in candidates:
        with suppress(InputError, OSError):  # not every folder is a run
            folder = RunFolder(path)
            recorded_ids = folder.record().get("launch", ())
            if set(ids) & set(recorded_ids):
                return path
    return None
