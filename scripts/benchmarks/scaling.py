"""Large files, several ranks and sweeps. Each command has a cache of its own, so none finds another's work."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import torch
import yaml

from benchmarks.measure import Row, at_most, command, faster
from benchmarks.operators import computers_settings
from benchmarks.sage import COMPUTERS
from gnn_ascend.data.interactions import Interactions
from trainer.problems.ranking.layout import Sizes
from trainer.run_folder import RunFolder

# A run with two steps in an epoch. Each rank prints when it takes its first, and its peak at the end.
TWO_STEPS = """
import itertools, os, sys, time, torch, trainer
from ops_ascend import devices
from trainer.problems.ranking.rows_task import RankingByRows as Rows
import psutil
batches, sent = Rows.batches, lambda: psutil.net_io_counters(pernic=True)["lo"].bytes_sent
def two(task, random):
    os.write(1, f"first step {time.time()}\\n".encode())
    if "STOP" in os.environ: os._exit(0)
    task.world.gather(None); before = sent(); task.world.gather(None)
    yield from itertools.islice(batches(task, random), 2)
    task.world.gather(None); os.write(1, f"sent {(sent() - before) / 2 / task.world.size}\\n".encode())
Rows.batches = two
trainer.train(trainer.configure("device=cpu", "train.shard=rows", "train.epochs=1", *sys.argv[1:]))
os.write(1, f"peak {devices.peak_memory(torch.device('cpu'))}\\n".encode())
"""


def _torchrun(ranks: int) -> tuple[str, ...]:
    return ("-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}") if ranks > 1 else ()


def _with_cache(folder: str, **more: str) -> dict[str, str]:
    return {**os.environ, "GNN_ASCEND_CACHE": f"{folder}/cache", **more}


def _clicks(folder: str, rows: int, users: int, items: int) -> tuple[str, ...]:
    """A folder of Parquet parts, in which a few users and items have much of the clicks."""
    user, item = (
        f"floor({n} * (hash(range + {n} * 10000::BIGINT) / 2 ^ 64) ^ {power})::INT"
        for n, power in ((users, 1.3), (items, 2))
    )
    duckdb.execute(
        f"COPY (SELECT {user} AS user_id, {item} AS item_id FROM range({rows})) "
        f"TO '{folder}/clicks' (FORMAT parquet, FILE_SIZE_BYTES '100MB')"
    )
    return "dataset=interactions", f"dataset.path={folder}/clicks"


def _two_steps(folder: str, ranks: int, *overrides: str, **more: str) -> dict[str, Any]:
    Path(folder, "job.py").write_text(TWO_STEPS)
    run, start = tempfile.mkdtemp(dir=folder), time.time()
    words = sys.executable, *_torchrun(ranks), f"{folder}/job.py", *overrides, f"run_dir={run}"
    printed = subprocess.check_output(words, text=True, env=_with_cache(folder, **more))
    found = {
        x: max(map(float, re.findall(rf"{x} ([\d.]+)\n", printed)), default=0) for x in ("first step", "sent", "peak")
    }
    return found | {"first step": found["first step"] - start, "run": run}


def _sizes(run: str) -> Sizes:
    data = RunFolder(run).data()
    assert isinstance(data, Interactions)
    # The steps of a first epoch have no best weights beside them.
    return Sizes(data.num_users, data.num_items, len(data.train), 64, 3, len(data.train) // 100, validates=False)


def _beside(what: str, measured: float, formula: float) -> Row:
    verdict = "within 15%" + ", **missed**" * (abs(formula / measured - 1) > 0.15)
    return what, f"{measured / 1e6:,.0f} MB", f"formula: {formula / 1e6:,.0f} MB", f"{formula / measured:.2f}x", verdict


def memory(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        data, peaks = _clicks(folder, 56_000_000, 800_000, 80_000), {}
        _two_steps(folder, 1)  # compiles the kernels
        idle = _two_steps(folder, 1)["peak"]
        yield at_most("The peak of an idle process: a run on the toy set", idle / 1e9, " GB", None)
        for ranks in (1, 2, 4):
            found = _two_steps(folder, ranks, *data)
            sizes, peaks[ranks] = _sizes(found["run"]), found["peak"] - idle
            what = f"{sizes.pairs:,} training pairs on {ranks} ranks"
            yield _beside(f"{what}: the highest peak above idle", peaks[ranks], sizes.on_device("rows", ranks, True))
            if ranks > 1:
                yield _beside(f"{what}: sent by each in a step", found["sent"], sizes.sent("rows", ranks))
                continue
            second = _two_steps(folder, 1, *data, STOP="1")["first step"]
            yield faster("A second start, to the first step", second, "the first", found["first step"], 10)
            tables = 6 * sizes.table(sizes.users + sizes.items)
            yield at_most(
                "Its peak above idle, less the tables, for each pair", (peaks[1] - tables) / sizes.pairs, " B", 32
            )
        yield at_most("The peak of 4 ranks against 1", 100 * peaks[4] / peaks[1], "%", 40)


def hundred_million(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        data = _clicks(folder, 101_000_000, 1_000_000, 100_000)
        # Five times the default batch takes a fifth of the time, and more memory.
        result = command(*data, "device=cpu", "train.epochs=1", "train.batch_size=3600000", env=_with_cache(folder))
    peak = result["throughput"]["peak_memory_mb"] / 1000
    yield at_most("Peak memory of 100M pairs, from Parquet to an epoch of 20 steps and its metrics", peak, " GB", 8)


def ranks(device: torch.device) -> Iterator[Row]:
    def run(ranks: int, *settings: str) -> dict[str, Any]:
        env = {**os.environ, "OMP_NUM_THREADS": "1", "GNN_ASCEND_CACHE_GB": "0"}
        return command(*settings, "device=cpu", launcher=_torchrun(ranks), env=env)

    for count, shard in ((1, "width"), (2, "width"), (2, "rows")):  # fills the cache of kernels
        run(count, "dataset=gowalla", "train.epochs=1", f"train.shard={shard}")
    one = run(1, "dataset=gowalla")
    for shard in ("width", "rows"):
        two = run(2, "dataset=gowalla", f"train.shard={shard}")
        yield faster(
            f"The Gowalla command on 2 ranks of one thread, by {shard}", two["wall"], "1 rank", one["wall"], 1.5
        )
        yield faster(
            "Its step", two["throughput"]["step_ms"] / 1000, "1 rank", one["throughput"]["step_ms"] / 1000, None
        )
        yield at_most("The difference of their losses", abs(one["loss"] - two["loss"]), "", 1e-3)
    one, two = (run(count, *COMPUTERS, *computers_settings(), "train.epochs=10") for count in (1, 2))
    times = [1e5 / result["throughput"]["samples_per_s"] for result in (two, one)]
    yield faster("100k samples of GraphSAGE on Amazon Computers, on 2 ranks", times[0], "1 rank", times[1], 1.5)


def sweeps(device: torch.device) -> Iterator[Row]:
    def timed(*words: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            grid, start = ("-m", "seed=0,1,2,3", "model.dim=32,64", f"run_dir={folder}"), time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "trainer", *grid, "device=cpu", *words], check=True, stdout=subprocess.DEVNULL
            )
            return time.perf_counter() - start

    for data in ("dataset=toy", "dataset=lastfm"):
        for dim in (32, 64):  # fills the cache of kernels
            command(data, f"model.dim={dim}", "train.epochs=1")
        together = timed(data, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
        yield faster(f"8 trials with {data}, 2 at a time", together, "1 at a time", timed(data), 1.6)


def search(device: torch.device) -> Iterator[Row]:
    def timed(prune: bool) -> tuple[float, float]:
        words = "sweep=lightgcn", "dataset=lastfm", "hydra.sweeper.n_trials=30", f"hydra.sweeper.prune={prune}"
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            line = sys.executable, "-m", "trainer", *words, "device=cpu", f"run_dir={folder}"
            subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
            found = yaml.safe_load(Path(folder, "optimization_results.yaml").read_bytes())
            return time.perf_counter() - start, found["best_value"]

    command("dataset=lastfm", "train.epochs=1")  # fills the cache of kernels
    (pruned, best), (whole, best_of_whole) = timed(True), timed(False)
    yield faster("A search of 30 trials on LastFM", pruned, "with every trial finished", whole, 2)
    yield "Its best validation Recall@20", f"{best:.4f}", f"likewise: {best_of_whole:.4f}", "", ""
