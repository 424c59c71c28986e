"""Benchmarks of large files, several ranks, and sweeps."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import torch
import yaml

from benchmarks import processes
from benchmarks.processes import measure_in_new_process, peak_gigabytes, run_trainer, time_trainer
from benchmarks.sage import TWO_HOP_SAGE
from benchmarks.table import Row, limit_row, speedup_row, verdict
from benchmarks.workloads import computers_overrides
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.models.lightgcn import MIN_VALUES_FOR_HALF
from trainer.problems.ranking.layout import JobSizes
from trainer.run_folder import RunFolder

TWO_STEPS_JOB = Path(__file__).with_name("two_steps.py")
# While training, the embedding table is held this many times: itself, its gradient, Adam's moments, and two in flight.
TABLE_COPIES = 6
# Source for `measure_in_new_process`. It takes the folder of the data cache, and then the run's overrides.
TO_FIRST_STEP = """
import contextlib, os, sys, trainer
from unittest import mock
def work():
    stop = mock.patch("trainer.training.state.State.step", side_effect=StopIteration)
    with stop, mock.patch.dict(os.environ, GNN_ASCEND_CACHE=sys.argv[1]), contextlib.suppress(StopIteration):
        trainer.train(trainer.configure(*sys.argv[2:]))
"""


class _Measurements(NamedTuple):
    """What two_steps.py measured. Each figure is the largest of all ranks."""

    seconds_to_first_step: float
    bytes_sent: float
    peak_bytes: float
    run_dir: str


def _private_cache(folder: str) -> dict[str, str]:
    """Return the environment for a cache inside `folder`, so that no run finds data that another benchmark prepared."""
    return {"GNN_ASCEND_CACHE": f"{folder}/cache"}


def _write_clicks(folder: str, num_rows: int, num_users: int, num_items: int, timed: bool = False) -> tuple[str, ...]:
    """Write Parquet parts in which a few users and items have many of the clicks. Return the overrides to read them.

    With `timed`, each click has a distinct time in milliseconds, and the clicks are not in the order of their times.
    """

    def skewed_ids(count: int, power: float) -> str:
        # A hash of the row number is a repeatable uniform number, and its power favours small ids.
        return f"floor({count} * (hash(range + {count} * 10000::BIGINT) / 2 ^ 64) ^ {power})::INT"

    columns = f"{skewed_ids(num_users, 1.3)} AS user_id, {skewed_ids(num_items, 2)} AS item_id"
    if timed:  # the factor is a prime, so this shuffles the row numbers
        columns += f", 1600000000000 + range * 2147483647 % {num_rows} * 300 AS time"
    duckdb.execute(
        f"COPY (SELECT {columns} FROM range({num_rows})) TO '{folder}/clicks' (FORMAT parquet, FILE_SIZE_BYTES '100MB')"
    )
    return "dataset=interactions", f"dataset.path={folder}/clicks"


def _run_two_steps(folder: str, ranks: int, *overrides: str, stop_at_first_step: bool = False) -> _Measurements:
    env = _private_cache(folder)
    if stop_at_first_step:
        env["STOP_AT_FIRST_STEP"] = "1"
    run_dir = tempfile.mkdtemp(dir=folder)
    start = time.time()
    output = processes.run_python(str(TWO_STEPS_JOB), *overrides, f"run_dir={run_dir}", ranks=ranks, env=env)

    def largest(name: str) -> float:
        return max(map(float, re.findall(rf"{name} ([\d.]+)\n", output)), default=0)

    return _Measurements(largest("first step") - start, largest("sent"), largest("peak"), run_dir)


def _sizes_of_run(run_dir: str) -> JobSizes:
    """Return the inputs of the trainer's memory formulas, for a run of the default LightGCN."""
    data = RunFolder(run_dir).data()
    assert isinstance(data, Interactions)
    pairs = len(data.train)
    # In the first epoch no copy of the best weights exists yet, as in a run that does not validate.
    return JobSizes(data.num_users, data.num_items, pairs, dim=64, layers=3, batch=pairs // 100, validates=False)


def _bytes_sent_on_cpus(sizes: JobSizes, ranks: int) -> float:
    """Return the trainer's formula for a step's traffic, less what a large table saves by sending bfloat16."""
    in_float32 = sizes.bytes_sent("rows", ranks)
    if (sizes.users + sizes.items) * sizes.dim < MIN_VALUES_FOR_HALF:
        return in_float32
    by_layers = in_float32 - replace(sizes, layers=0).bytes_sent("rows", ranks)
    return in_float32 - by_layers / 2


def _formula_row(what: str, measured_bytes: float, formula_bytes: float) -> Row:
    ratio = formula_bytes / measured_bytes
    target = verdict("within 15%", abs(ratio - 1) > 0.15)
    return Row(
        what, f"{measured_bytes / 1e6:,.0f} MB", f"formula: {formula_bytes / 1e6:,.0f} MB", f"{ratio:.2f}x", target
    )


def memory(
    device: torch.device, num_rows: int = 56_000_000, num_users: int = 800_000, num_items: int = 80_000
) -> Iterator[Row]:
    """Measure the memory and traffic of row-sharded LightGCN on 1, 2 and 4 CPU processes. `device` is unused.

    The data is `num_rows` generated clicks of `num_users` users on `num_items` items.

    Yields:
        Rows of the results table: peak memory and the bytes sent in a step, beside what the trainer's formulas predict,
        and the start-up time with and without cached data.
    """
    with tempfile.TemporaryDirectory() as folder:
        dataset = _write_clicks(folder, num_rows, num_users, num_items)
        _run_two_steps(folder, 1)  # compiles the kernels
        idle_bytes = _run_two_steps(folder, 1).peak_bytes
        yield limit_row("The peak of an idle process: a run on the toy set", idle_bytes / 1e9, " GB", None)
        peaks = {}  # bytes above idle, by the number of ranks
        for ranks in (1, 2, 4):
            job = _run_two_steps(folder, ranks, *dataset)
            sizes = _sizes_of_run(job.run_dir)
            peaks[ranks] = job.peak_bytes - idle_bytes
            what = f"{sizes.pairs:,} training pairs on {ranks} ranks"
            predicted_peak = sizes.device_bytes("rows", ranks, True)
            yield _formula_row(f"{what}: the highest peak above idle", peaks[ranks], predicted_peak)
            if ranks > 1:
                yield _formula_row(f"{what}: sent by each in a step", job.bytes_sent, _bytes_sent_on_cpus(sizes, ranks))
                continue
            cold_start = job.seconds_to_first_step
            cached_start = _run_two_steps(folder, 1, *dataset, stop_at_first_step=True).seconds_to_first_step
            yield speedup_row("A second start, to the first step", cached_start, "the first", cold_start, 10)
            table_bytes = TABLE_COPIES * sizes.table_bytes(sizes.users + sizes.items)
            bytes_per_pair = (peaks[1] - table_bytes) / sizes.pairs
            yield limit_row("Its peak above idle, less the tables, for each pair", bytes_per_pair, " B", 32)
        yield limit_row("The peak of 4 ranks against 1", 100 * peaks[4] / peaks[1], "%", 40)


def hundred_million(
    device: torch.device, num_rows: int = 101_000_000, num_users: int = 1_000_000, num_items: int = 100_000
) -> Iterator[Row]:
    """Measure the peak memory of a whole one-epoch training command on Parquet files, on the CPU.

    The files have `num_rows` generated clicks of `num_users` users on `num_items` items. `device` is unused.

    Yields:
        One row of the results table, with the gigabytes.
    """
    with tempfile.TemporaryDirectory() as folder:
        dataset = _write_clicks(folder, num_rows, num_users, num_items)
        # Five times the default batch takes a fifth of the time, and more memory.
        overrides = ("device=cpu", "train.epochs=1", "train.batch_size=3600000")
        result = run_trainer(*dataset, *overrides, env=_private_cache(folder))
    what = "Peak memory of 100M pairs, from Parquet to an epoch of 20 steps and its metrics"
    yield limit_row(what, peak_gigabytes(result), " GB", 8)


def timed_parquet(device: torch.device, num_rows: int = 10**8) -> Iterator[Row]:
    """Measure a default command on Parquet files with distinct times, from its start to its first training step.

    The log has 100 rows for each user and 1,000 for each item. `device` is unused.

    Yields:
        Rows of the results table: the peak memory and the time for `num_rows` rows, and for a tenth of them.
    """
    all_seconds = []
    for rows in (num_rows // 10, num_rows):
        with tempfile.TemporaryDirectory() as folder:
            dataset = _write_clicks(folder, rows, rows // 100, max(rows // 1000, 50), timed=True)
            overrides = (*dataset, "device=cpu", f"run_dir={folder}/run")
            seconds, gigabytes = measure_in_new_process(TO_FIRST_STEP, f"{folder}/cache", *overrides)
        all_seconds.append(seconds)
        yield limit_row(f"{rows:,} rows with times, from Parquet to the first step", seconds, " s", None)
        yield limit_row("Its peak memory", gigabytes, " GB", 8)
    yield limit_row("Its time, against a tenth of the rows", all_seconds[1] / all_seconds[0], "x", 12)


def _run_with_one_thread_each(ranks: int, *overrides: str) -> dict[str, Any]:
    # The data cache is off, so that no command gains from an earlier command's work.
    env = {"OMP_NUM_THREADS": "1", "GNN_ASCEND_CACHE_GB": "0"}
    return run_trainer(*overrides, "device=cpu", ranks=ranks, env=env)


def two_ranks(device: torch.device) -> Iterator[Row]:
    """Time training on two CPU processes against one, each with one thread. `device` is unused.

    Yields:
        Rows of the results table. For LightGCN, sharded column-wise and then row-wise, they have the speed-ups of the
        command and of a step, and the difference in loss. The last has GraphSAGE's speed-up.
    """
    for ranks, shard in ((1, "width"), (2, "width"), (2, "rows")):  # fills the cache of kernels
        _run_with_one_thread_each(ranks, "dataset=gowalla", "train.epochs=1", f"train.shard={shard}")
    one = _run_with_one_thread_each(1, "dataset=gowalla")
    for shard in ("width", "rows"):
        two = _run_with_one_thread_each(2, "dataset=gowalla", f"train.shard={shard}")
        what = f"The Gowalla command on 2 ranks of one thread, by {shard}"
        yield speedup_row(what, two["wall"], "1 rank", one["wall"], 1.5)
        step_on_one, step_on_two = (result["throughput"]["step_ms"] / 1000 for result in (one, two))
        yield speedup_row("Its step", step_on_two, "1 rank", step_on_one, None)
        yield limit_row("The difference of their losses", abs(one["loss"] - two["loss"]), "", 1e-3)

    seconds = {}
    for ranks in (1, 2):
        result = _run_with_one_thread_each(ranks, *TWO_HOP_SAGE, *computers_overrides(), "train.epochs=10")
        seconds[ranks] = 1e5 / result["throughput"]["samples_per_s"]
    what = "100k samples of GraphSAGE on Amazon Computers, on 2 ranks"
    yield speedup_row(what, seconds[2], "1 rank", seconds[1], 1.5)


def sweeps(
    device: torch.device, datasets: Sequence[str] = ("toy", "lastfm"), seeds: int = 4, dims: Sequence[int] = (32, 64)
) -> Iterator[Row]:
    """Time a grid sweep of LightGCN that runs two trials at a time against one that runs them in turn, on the CPU.

    Args:
        device: Unused.
        datasets: The names of the datasets to sweep on.
        seeds: The number of seeds in the grid.
        dims: The embedding sizes in the grid.

    Yields:
        A row of the results table for each dataset, with both times and the speed-up.
    """
    grid = (f"seed={','.join(map(str, range(seeds)))}", f"model.dim={','.join(map(str, dims))}")

    def time_sweep(*overrides: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return time_trainer("-m", *grid, f"run_dir={folder}", "device=cpu", *overrides)

    for name in datasets:
        dataset = f"dataset={name}"
        for dim in dims:  # fills the cache of kernels
            run_trainer(dataset, f"model.dim={dim}", "train.epochs=1")
        parallel = time_sweep(dataset, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
        serial = time_sweep(dataset)
        yield speedup_row(
            f"{seeds * len(dims)} trials with {dataset}, 2 at a time", parallel, "1 at a time", serial, 1.6
        )


def search(device: torch.device, trials: int = 30) -> Iterator[Row]:
    """Run a hyperparameter search of `trials` trials on LastFM, with and without pruning. `device` is unused.

    Yields:
        Two rows of the results table: the two searches' times, and their best validation Recall@20.
    """

    def run_search(prune: bool) -> tuple[float, float]:
        sweeper = (f"hydra.sweeper.n_trials={trials}", f"hydra.sweeper.prune={prune}")
        with tempfile.TemporaryDirectory() as folder:
            seconds = time_trainer("sweep=lightgcn", "dataset=lastfm", *sweeper, "device=cpu", f"run_dir={folder}")
            outcome = yaml.safe_load(Path(folder, "optimization_results.yaml").read_bytes())
        return seconds, outcome["best_value"]

    run_trainer("dataset=lastfm", "train.epochs=1")  # fills the cache of kernels
    pruned_seconds, pruned_best = run_search(prune=True)
    full_seconds, full_best = run_search(prune=False)
    what = f"A search of {trials} trials on LastFM"
    yield speedup_row(what, pruned_seconds, "with every trial finished", full_seconds, 2)
    yield Row("Its best validation Recall@20", f"{pruned_best:.4f}", f"likewise: {full_best:.4f}")
