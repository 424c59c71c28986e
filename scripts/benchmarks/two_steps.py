"""python [-m torch.distributed.run ...] two_steps.py OVERRIDES

The job that the benchmark group `memory` starts: a row-sharded run whose one epoch is cut to two steps.

Each rank prints the clock time of its first step, the bytes that a rank sends in a step, and its peak memory in bytes.
If the environment variable STOP_AT_FIRST_STEP is set, the job ends after the first of those lines."""

from __future__ import annotations

import itertools
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import psutil
import torch

import trainer
from ops_ascend import devices
from trainer.problems.ranking.rows_task import RankingByRows

STEPS = 2
_all_batches = RankingByRows.batches


def _report(name: str, value: float) -> None:
    # A line goes out in one write, so that the lines of several ranks do not mix.
    sys.stdout.write(f"{name} {value}\n")
    sys.stdout.flush()


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def _first_batches(task: RankingByRows, random: Any) -> Iterator[Any]:
    _report("first step", time.time())
    if "STOP_AT_FIRST_STEP" in os.environ:
        os._exit(0)
    # The counter covers the whole host, so all ranks wait for each other around its readings.
    task.world.all_gather(None)
    bytes_before = _loopback_bytes()
    task.world.all_gather(None)
    yield from itertools.islice(_all_batches(task, random), STEPS)
    task.world.all_gather(None)
    _report("sent", (_loopback_bytes() - bytes_before) / STEPS / task.world.size)


def main() -> None:
    """Train row-sharded LightGCN for two steps on the CPU, with the command line's overrides.

    Each process prints the clock time of its first step, the bytes sent in a step, and its peak memory in bytes.
    """
    RankingByRows.batches = _first_batches  # type: ignore[method-assign, assignment]
    try:
        trainer.train(trainer.configure("device=cpu", "train.shard=rows", "train.epochs=1", *sys.argv[1:]))
    finally:
        del RankingByRows.batches  # the inherited method applies again
    _report("peak", devices.peak_memory(torch.device("cpu")))


if __name__ == "__main__":
    main()
