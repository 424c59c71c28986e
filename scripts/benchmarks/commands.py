"""Whole commands, each in a process of its own."""

from __future__ import annotations

import contextlib
import io
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import torch

import trainer
from benchmarks.lightgcn import paper_task, step_times
from benchmarks.measure import Row, at_most, command, data_root, faster, in_a_process, race

READ = """
import sys
from gnn_ascend.data.own_events import OwnEvents
from gnn_ascend.data.source import Request
def work(): OwnEvents(path=sys.argv[1], valid=0.1, time=sys.argv[2]).load(Request("ranking"))
"""
ARROW = """
import sys, pyarrow.compute, pyarrow.csv
def work(): [x.dictionary_encode() for x in pyarrow.csv.read_csv(sys.argv[1]).columns[:2]]
"""
RANK = """
import torch, ops_ascend as ops
users, items, bias = torch.randn(100_000, 64), torch.randn(1_000_000, 64), torch.randn(1_000_000)
seen = ops.Graph(torch.randint(1_000_000, (3_000_000,)), torch.arange(100_000).repeat(30), 1_000_000, 100_000)
def work(): ops.topk_inner_product(users, items, 20, bias, seen)
"""
FAST = "experiment=lightgcn_fast"
TEN_GOWALLAS = "dataset=power_law", "dataset.users=298580", "dataset.items=409810", "dataset.edges=10500000"


def _epoch_of_the_peer(device: torch.device) -> tuple[str, float]:
    task = paper_task(device)
    names, times = step_times(task, fastest_only=True)
    return f"a BPR epoch of {names[1]}", task.steps * times[1]


def _accuracy(results: list[dict[str, Any]], target: str = "") -> Row:
    means = (np.mean([x["test"][name] for x in results]) for name in ("recall@20", "ndcg@20"))
    return "Its Recall@20 and NDCG@20", ", ".join(f"{x:.4f}" for x in means), "", "", target


def gowalla(device: torch.device) -> Iterator[Row]:
    """The peer and the recipes take turns, with three seeds."""
    words, epochs, defaults, fast = ("dataset=gowalla", f"device={device}"), [], [], []
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "NUMBA_CACHE_DIR": f"{folder}/kernels", "GNN_ASCEND_CACHE": f"{folder}/cache"}
        first = command(*words, FAST, f"data_root={data_root()}", env=env)
        command(*words, "train.epochs=1")  # fills the cache of kernels
        command(*words, FAST, "train.epochs=1")
        for seed in range(3):
            peer, epoch = _epoch_of_the_peer(device)
            epochs.append(epoch)
            defaults.append(command(*words, f"seed={seed}", keep=f"{folder}/{seed}"))
            fast.append(command(*words, FAST, f"seed={seed}"))
        with contextlib.redirect_stdout(io.StringIO()):
            run = trainer.load_run(f"{folder}/0", str(device))
            evaluation, prediction = race(device, run.evaluate, lambda: run.predict(Path(folder, "top.csv")), rounds=1)
    for name, results, share, accuracy in (
        ("The default Gowalla command", defaults, 0.6, ".1855, .1570"),
        (f"With {FAST}", fast, 0.35, ".1830, .1555"),
    ):
        result = sorted(results, key=lambda x: x["wall"])[1]
        yield faster(name, result["wall"], peer, statistics.median(epochs), round(1 / share, 2))
        yield _accuracy(results, accuracy)
        yield at_most("Its time outside training", result["wall"] - result["seconds"]["train"], " s", None)
        yield at_most("Its checkpoints and logging", 100 * result["seconds"]["save"] / result["wall"], "%", 3)
        yield at_most("Its peak memory", result["throughput"]["peak_memory_mb"] / 1000, " GB", 1.2)
    yield at_most("Its first run after an install, which compiles", first["wall"], " s", None)
    yield at_most("`predict` for every user, against its evaluation", prediction / evaluation, "x", 2)


def filters(device: torch.device) -> Iterator[Row]:
    name, epoch = _epoch_of_the_peer(device)
    for choice, epochs, memory in (("model=chebycf", 3, 2), ("experiment=lightgcn_filtered", 12, None)):
        result = command("dataset=gowalla", choice, f"device={device}")
        peer = f"{epochs} times {name}", epochs * epoch
        yield faster(f"The whole command of {choice} on Gowalla", result["wall"], *peer, 1)
        yield at_most("Its peak memory", result["throughput"]["peak_memory_mb"] / 1000, " GB", memory)
        yield _accuracy([result])


def files(device: torch.device) -> Iterator[Row]:
    measured = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (10**6, 10**7):
            user, item = f"'user-' || hash(i) % {rows // 20}", f"'sku-' || floor({rows // 50} * random() ^ 2)::INT"
            table = duckdb.table_function("range", [rows]).project("range AS i")
            table.project(f"{user} AS user_id, {item} AS item_id, i AS time").write_csv(f"{folder}/log.csv")
            jobs = (READ, "none"), (ARROW, "none"), (READ, "time")
            turns = [[in_a_process(code, f"{folder}/log.csv", time) for code, time in jobs] for _ in range(3)]
            measured.append(np.median(turns, 0))
    (ours, gigabytes), (arrow, _), timed = measured[1]
    peer = "Arrow's `read_csv` and `dictionary_encode`"
    yield faster("A CSV of 10M rows with text ids: read, mapped and split", ours, peer, arrow, 1 / 3)
    yield at_most("Its peak memory", gigabytes, " GB", 1.5)
    yield at_most("Its time, against 1M rows", ours / measured[0][0, 0], "x", 11)
    yield faster("The same with 10M distinct times, split by them", timed[0], peer, arrow, None)
    yield at_most("Its peak memory", timed[1], " GB", None)


def scale(device: torch.device) -> Iterator[Row]:
    one, ten = (
        command(*data, "train.epochs=1", "device=cpu")["throughput"] for data in (["dataset=gowalla"], TEN_GOWALLAS)
    )
    yield at_most("Ten times Gowalla: peak memory", ten["peak_memory_mb"] / 1000, " GB", 5)
    yield at_most("Its step, and so its epoch, against Gowalla's", ten["step_ms"] / one["step_ms"], "x", 15)
    seconds, gigabytes = in_a_process(RANK)
    yield at_most("Ranking 100k users against 1M items", seconds, " s", None)
    yield at_most("Its peak memory", gigabytes, " GB", 3)
