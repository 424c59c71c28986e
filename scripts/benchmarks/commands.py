"""Benchmarks of whole commands, each in a process of its own."""

from __future__ import annotations

import contextlib
import io
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import torch

import trainer
from benchmarks.lightgcn import step_times
from benchmarks.measure import race
from benchmarks.processes import measure_in_new_process, peak_gigabytes, run_trainer
from benchmarks.table import Row, limit_row, speedup_row
from benchmarks.workloads import data_root, paper_task

# These three are source for `measure_in_new_process`. Each imports only what it needs, since imports take memory.
READ_WITH_OURS = """
import sys
from gnn_ascend.data.own_events import OwnEvents
from gnn_ascend.data.source import Request
def work():
    OwnEvents(path=sys.argv[1], valid=0.1, time=sys.argv[2]).load(Request("ranking"))
"""
READ_WITH_ARROW = """
import sys, pyarrow.compute, pyarrow.csv
def work():
    [column.dictionary_encode() for column in pyarrow.csv.read_csv(sys.argv[1]).columns[:2]]
"""
RANK_ALL_ITEMS = """
import sys, torch, ops_ascend as ops
num_users, num_items = map(int, sys.argv[1:])
users = torch.randn(num_users, 64)
items = torch.randn(num_items, 64)
bias = torch.randn(num_items)
seen = ops.Graph(torch.randint(num_items, (30 * num_users,)), torch.arange(num_users).repeat(30), num_items, num_users)
def work():
    ops.topk_inner_product(users, items, 20, bias, seen)
"""
FAST_RECIPE = "experiment=lightgcn_fast"
TEN_GOWALLAS = ("dataset=power_law", "dataset.users=298580", "dataset.items=409810", "dataset.edges=10500000")


def _peer_epoch(device: torch.device) -> tuple[str, float]:
    """Return the name and the seconds of one epoch of the paper's recipe on the fastest peer."""
    task = paper_task(device)
    _, peer_seconds = step_times(task, fastest_peer_only=True)
    ((name, step_seconds),) = peer_seconds.items()
    return f"a BPR epoch of {name}", task.steps * step_seconds


def _accuracy_row(results: list[dict[str, Any]], target: str = "") -> Row:
    recall = np.mean([result["test"]["recall@20"] for result in results])
    ndcg = np.mean([result["test"]["ndcg@20"] for result in results])
    return Row("Its Recall@20 and NDCG@20", f"{recall:.4f}, {ndcg:.4f}", target=target)


def _recipe_rows(
    name: str, results: list[dict[str, Any]], peer: tuple[str, float], epoch_share: float, accuracy_target: str
) -> Iterator[Row]:
    """Yield the rows for a recipe's runs. The median run should take at most `epoch_share` of the peer's epoch."""
    median = sorted(results, key=lambda result: result["wall"])[len(results) // 2]
    yield speedup_row(name, median["wall"], *peer, round(1 / epoch_share, 2))
    yield _accuracy_row(results, accuracy_target)
    yield limit_row("Its time outside training", median["wall"] - median["seconds"]["train"], " s", None)
    yield limit_row("Its checkpoints and logging", 100 * median["seconds"]["save"] / median["wall"], "%", 3)
    yield limit_row("Its peak memory", peak_gigabytes(median), " GB", 1.2)


def gowalla(device: torch.device, seeds: int = 3) -> Iterator[Row]:
    """Time whole training commands of LightGCN on Gowalla, with the default settings and with `lightgcn_fast`.

    The yardstick is one epoch with the LightGCN paper's settings, in DGL on a CPU and in plain torch elsewhere. It and
    the two commands take turns, `seeds` times.

    Yields:
        Rows of the results table: each command's median time, accuracy and peak memory, and the time of `predict`.
    """
    overrides = ("dataset=gowalla", f"device={device}")
    peer_epochs = []
    default_runs = []
    fast_runs = []
    with tempfile.TemporaryDirectory() as folder:
        empty_caches = {"NUMBA_CACHE_DIR": f"{folder}/kernels", "GNN_ASCEND_CACHE": f"{folder}/cache"}
        first_run = run_trainer(*overrides, FAST_RECIPE, f"data_root={data_root()}", env=empty_caches)
        # These two fill the usual cache of compiled kernels.
        run_trainer(*overrides, "train.epochs=1")
        run_trainer(*overrides, FAST_RECIPE, "train.epochs=1")
        for seed in range(seeds):
            peer_name, epoch_seconds = _peer_epoch(device)
            peer_epochs.append(epoch_seconds)
            default_runs.append(run_trainer(*overrides, f"seed={seed}", run_dir=f"{folder}/{seed}"))
            fast_runs.append(run_trainer(*overrides, FAST_RECIPE, f"seed={seed}"))
        with contextlib.redirect_stdout(io.StringIO()):
            run = trainer.load_run(f"{folder}/0", str(device))
            evaluation, prediction = race(device, run.evaluate, lambda: run.predict(Path(folder, "top.csv")), rounds=1)
    peer = (peer_name, statistics.median(peer_epochs))
    yield from _recipe_rows("The default Gowalla command", default_runs, peer, 0.6, ".1855, .1570")
    yield from _recipe_rows(f"With {FAST_RECIPE}", fast_runs, peer, 0.3, ".1830, .1555")
    yield limit_row("Its first run after an install, which compiles", first_run["wall"], " s", None)
    yield limit_row("`predict` for every user, against its evaluation", prediction / evaluation, "x", 2)


def filters(device: torch.device) -> Iterator[Row]:
    """Time whole training commands of the graph-filter models, ChebyCF and filtered LightGCN, on Gowalla.

    The yardsticks are 3 and 12 epochs of LightGCN with its paper's settings, in DGL on a CPU.

    Yields:
        Rows of the results table: each command's time, peak memory and accuracy.
    """
    peer_name, epoch_seconds = _peer_epoch(device)
    for model, epochs, gigabytes in (("model=chebycf", 3, 2), ("experiment=lightgcn_filtered", 12, None)):
        result = run_trainer("dataset=gowalla", model, f"device={device}")
        what = f"The whole command of {model} on Gowalla"
        yield speedup_row(what, result["wall"], f"{epochs} times {peer_name}", epochs * epoch_seconds, 1)
        yield limit_row("Its peak memory", peak_gigabytes(result), " GB", gigabytes)
        yield _accuracy_row([result])


def _write_csv_log(path: str, num_rows: int) -> None:
    """Write interactions with text ids and distinct times: 20 rows a user, and 50 an item, with a few popular items."""
    user = f"'user-' || hash(i) % {num_rows // 20}"
    item = f"'sku-' || floor({num_rows // 50} * random() ^ 2)::INT"
    row_numbers = duckdb.table_function("range", [num_rows]).project("range AS i")
    row_numbers.project(f"{user} AS user_id, {item} AS item_id, i AS time").write_csv(path)


def _reading_costs(num_rows: int) -> np.ndarray:
    """Return (3, 2) median seconds and gigabytes to read a CSV: by us without times, by Arrow, and by us with times."""
    readers = ((READ_WITH_OURS, "none"), (READ_WITH_ARROW, "none"), (READ_WITH_OURS, "time"))
    rounds = []
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/log.csv"
        _write_csv_log(path, num_rows)
        for _ in range(3):
            rounds.append([measure_in_new_process(code, path, time_column) for code, time_column in readers])
    return np.median(rounds, 0)


def files(device: torch.device, num_rows: int = 10**7) -> Iterator[Row]:
    """Measure the time and peak memory of loading a generated CSV of `num_rows` interactions. `device` is unused.

    Yields:
        Rows of the results table, which compare our time with Arrow's bare reading, and with a tenth of the rows.
    """
    small_seconds = _reading_costs(num_rows // 10)[0, 0]
    (seconds, gigabytes), (arrow_seconds, _), (by_time_seconds, by_time_gigabytes) = _reading_costs(num_rows)
    peer = "Arrow's `read_csv` and `dictionary_encode`"
    yield speedup_row("A CSV of 10M rows with text ids: read, mapped and split", seconds, peer, arrow_seconds, 1 / 3)
    yield limit_row("Its peak memory", gigabytes, " GB", 1.5)
    yield limit_row("Its time, against 1M rows", seconds / small_seconds, "x", 11)
    yield speedup_row("The same with 10M distinct times, split by them", by_time_seconds, peer, arrow_seconds, 1 / 3)
    yield limit_row("Its peak memory", by_time_gigabytes, " GB", None)


def scale(
    device: torch.device, large_dataset: Sequence[str] = TEN_GOWALLAS, num_users: int = 10**5, num_items: int = 10**6
) -> Iterator[Row]:
    """Measure the time and peak memory of training and of ranking on large data, on the CPU.

    Args:
        device: Unused.
        large_dataset: The overrides that select the data for one epoch of LightGCN, by default ten times Gowalla's.
        num_users: The number of random user vectors to find the top 20 items for.
        num_items: The number of random item vectors to rank.

    Yields:
        Rows of the results table.
    """
    small = run_trainer("dataset=gowalla", "train.epochs=1", "device=cpu")
    large = run_trainer(*large_dataset, "train.epochs=1", "device=cpu")
    yield limit_row("Ten times Gowalla: peak memory", peak_gigabytes(large), " GB", 5)
    step_ratio = large["throughput"]["step_ms"] / small["throughput"]["step_ms"]
    yield limit_row("Its step, and so its epoch, against Gowalla's", step_ratio, "x", 15)
    seconds, gigabytes = measure_in_new_process(RANK_ALL_ITEMS, num_users, num_items)
    yield limit_row("Ranking 100k users against 1M items", seconds, " s", None)
    yield limit_row("Its peak memory", gigabytes, " GB", 3)
