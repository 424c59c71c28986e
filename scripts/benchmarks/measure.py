"""Timing, and the rows that report it."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import trainer
from gnn_ascend.data.source import Request
from ops_ascend import devices
from ops_ascend.runtime.cache import cache_folder
from trainer.parallel.world import World
from trainer.training.building import build_task
from trainer.training.prepared import load_data
from trainer.training.state import State

Row = tuple[str, str, str, str, str]


def race(device: torch.device, *contenders: Callable[[], Any], seconds: float = 3.0, rounds: int = 3) -> list[float]:
    """Each one's median time. After a warm-up they take turns, so a drift in the machine's speed meets them all."""
    times: list[list[float]] = [[] for _ in contenders]
    while len(times[0]) <= rounds or sum(sum(taken[1:]) for taken in times) < seconds:
        for run, taken in zip(contenders, times, strict=True):
            start = time.perf_counter()
            run()
            devices.synchronize(device)
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]


def agree(ours: Any, theirs: Any) -> None:
    """To within a thousandth of the largest value, which covers another order of summation."""
    for a, b in zip(*(x if isinstance(x, tuple | list) else [x] for x in (ours, theirs)), strict=True):
        torch.testing.assert_close(a, b, rtol=1e-3, atol=1e-3 * float(b.detach().nan_to_num(0, 0, 0).abs().max()))


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def faster(what: str, ours: float, peer_name: str, peer: float, target: float | None) -> Row:
    verdict = "" if target is None else f"{target:g}x" + ", **missed**" * bool(peer / ours < target)
    return what, duration(ours), f"{peer_name}: {duration(peer)}", f"{peer / ours:.2f}x", verdict


def at_most(what: str, value: float, unit: str, limit: float | None) -> Row:
    return (
        what,
        f"{value:.3g}{unit}",
        "",
        "",
        "" if limit is None else f"{limit:g}{unit}" + ", **missed**" * bool(value > limit),
    )


def load(task: str, *overrides: str) -> Any:
    config = trainer.configure(*overrides)
    return config.source().load(Request(task, 0, data_root()))


def task_of(*settings: str) -> tuple[Any, State]:
    config = trainer.configure(*settings)
    task = build_task(config, load_data(config, {}), World(torch.device("cpu")))
    return task, State(task, config.train)


def data_root() -> Path:
    return Path(trainer.configure().data_root or cache_folder("datasets"))


def command(*overrides: str, launcher: tuple[str, ...] = (), **options: Any) -> dict[str, Any]:
    """The metrics of `python -m trainer`, with its whole time under "wall"."""
    with tempfile.TemporaryDirectory() as folder:
        run, start = Path(options.pop("keep", folder)), time.perf_counter()
        words = [sys.executable, *launcher, "-m", "trainer", *overrides, f"run_dir={run}"]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL, **options)
        return {"wall": time.perf_counter() - start, **json.loads((run / "metrics.json").read_text())}


def in_a_process(code: str, *args: object) -> tuple[float, float]:
    """The seconds that the code's `work()` takes in a new process, and the peak gigabytes there."""
    tail = (
        "\nimport time, torch; from ops_ascend import devices; start = time.perf_counter(); work()"
        "\nprint(time.perf_counter() - start, devices.peak_memory(torch.device('cpu')) / 1e9)"
    )
    seconds, gigabytes = subprocess.check_output([sys.executable, "-c", code + tail, *map(str, args)]).split()[-2:]
    return float(seconds), float(gigabytes)
