"""What a job under torchrun needs of its hosts: the same files, one run folder, and its own run after a restart."""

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

SHOWS_WITHIN = 5  # seconds, for a new file on a network disk
SHARED = "The run folder must be on a disk that every host has at the same path"
_jobs = itertools.count()


def require_shared(folder: Path, world: World) -> None:
    """The first rank leaves a file in the folder, or in the nearest one above it, and every rank must see it."""
    if world.size == world.on_this_host:
        return
    place = next(x for x in (folder, *folder.parents) if x.is_dir()) if world.is_main else folder
    probe = world.decide(place / f".shared-{uuid.uuid4().hex}")
    try:
        if world.is_main:
            probe.touch()
        world.gather(None)
        due = time.monotonic() + SHOWS_WITHIN
        while not probe.exists() and time.monotonic() < due:
            time.sleep(0.2)
        blind = [x for x in world.gather(not probe.exists() and f"rank {world.rank}, on {socket.gethostname()},") if x]
    finally:
        if world.is_main:
            probe.unlink(missing_ok=True)
    if blind:
        raise InputError(f"{blind[0]} does not see the first rank's {folder}. {SHARED}; set run_dir")


def same_on_all(load: Callable[[], Data], world: World) -> Data:
    advice = "Every host must have the data's files at the same paths, on a shared disk or as copies"
    data = world.together(load, advice)
    first, *others = world.gather((list(data.sources.values()), data.describe()))
    if odd := [rank for rank, theirs in enumerate(others, 1) if theirs != first]:
        raise InputError(f"rank {odd[0]} has other data than the first rank. {advice}")
    return data


def launch_marks(world: World) -> list[str]:
    """A mark of this job for each torchrun process that it runs under. Those outlive a restart of their ranks."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return []
    agent = psutil.Process().parent()
    mark = socket.gethostname(), agent and (agent.pid, agent.create_time()), next(_jobs)
    return sorted(set(world.gather(hashlib.sha256(repr(mark).encode()).hexdigest()[:16])))


def interrupted(config: Config, marks: list[str]) -> Path | None:
    """The run that this job began before torchrun restarted it."""
    for path in () if not marks else [Path(config.run_dir)] if config.run_dir else Path("outputs").glob("*"):
        with suppress(InputError, OSError):
            if set(marks) & set(RunFolder(path).record().get("launch", ())) and RunFolder(path).config() == config:
                return path
    return None
