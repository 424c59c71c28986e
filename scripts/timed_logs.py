"""python scripts/timed_logs.py [only=beauty,retail,repeats,scale]

NDCG@10 on logs with times, with default settings, beside simple peers that are fitted on the same rows. Then what
choosing and serving cost, and how a run grows with its log. Real data comes from GNN_ASCEND_DATA."""

from __future__ import annotations

import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from benchmarks.measure import command

import trainer
from gnn_ascend.errors import require_choice
from gnn_ascend.log import printed
from trainer.cli.command import run_command
from trainer.cli.overrides import arguments

CUT, DAY = "2011-11-20", 86400
MODELS = ("lightgcn", "lightgcn_sequential")
TARGETS = {"beauty": (0.052, 0.066), "retail": (0.108, 0.115), "repeats": (0, 0.33)}
Scores = Callable[[np.ndarray], np.ndarray]  # of all items, for some users


@dataclass
class Arguments:
    only: str = "beauty,retail,repeats,scale"


def _matrix(rows: pd.DataFrame, values: object, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((np.ones(len(rows)) * np.asarray(values), (rows["user"], rows["item"])), shape)


def co_visits(rows: pd.DataFrame, shape: tuple[int, int]) -> Scores:
    """An item counts 1 / gap for the ten that follow it, and half as much for the ten before."""
    users, items, links = rows["user"].to_numpy(), rows["item"].to_numpy(), scipy.sparse.csr_array((shape[1],) * 2)
    for gap in range(1, 11):
        first = np.flatnonzero(users[gap:] == users[:-gap])
        links += scipy.sparse.csr_array((np.full(len(first), 1 / gap), (items[first], items[first + gap])), links.shape)
    counts = np.bincount(items, minlength=shape[1]).clip(min=1)
    links = ((links + links.T / 2) * counts[:, None] ** -0.5 * counts**-0.2).tocsr()
    histories = _matrix(rows, 0.5 ** (rows.groupby("user").cumcount(ascending=False) / 2), shape)
    return lambda asked: (histories[asked] @ links).toarray()


def _decayed(rows: pd.DataFrame, days: float) -> pd.Series:
    return 0.5 ** ((rows["time"].max() - rows["time"]) / (days * DAY))


def ease_with_trend(rows: pd.DataFrame, shape: tuple[int, int]) -> Scores:
    """EASE (Steck, WWW 2019) with a ridge of 500, plus 0.05 log(0.1 + the count with a half-life of a week)."""
    had = _matrix(rows.drop_duplicates(["user", "item"]), 1, shape)
    inverse = np.linalg.inv((had.T @ had).toarray() + 500 * np.eye(shape[1]))
    trend = 0.05 * np.log(np.bincount(rows["item"], _decayed(rows, 7), shape[1]) + 0.1)
    weights = np.eye(shape[1]) - inverse / inverse.diagonal()
    return lambda asked: had[asked] @ weights + trend


def own_counts(rows: pd.DataFrame, shape: tuple[int, int]) -> Scores:
    """With a half-life of 60 days. Recent popularity fills the list."""
    own, trend = _matrix(rows, _decayed(rows, 60), shape), np.bincount(rows["item"], _decayed(rows, 7), shape[1])
    return lambda asked: own[asked].toarray() + 1e-6 * trend / trend.max()


def peer_ndcg(peer: Callable[..., Scores], log: pd.DataFrame, later: pd.Series, repeats: bool) -> float:
    log = log.assign(user=log["user"].factorize()[0], item=log["item"].factorize()[0])
    shape, before = (log["user"].max() + 1, log["item"].max() + 1), log[~later]
    had, wanted = (_matrix(x, 1, shape) > 0 for x in (before, log[later]))
    scores, wanted = (
        peer(before.sort_values(["user", "time"], kind="stable"), shape),
        wanted if repeats else wanted > had,
    )
    discounts, gains = 1 / np.log2(np.arange(10) + 2), []
    for users in np.array_split(np.flatnonzero(wanted.sum(1)), 50):
        best = np.argsort(-np.where(had[users].toarray() & (not repeats), -np.inf, scores(users)), 1)[:, :10]
        theirs = wanted[users].toarray()
        gains += [np.take_along_axis(theirs, best, 1) @ discounts / discounts.cumsum()[theirs.sum(1).clip(max=10) - 1]]
    return float(np.concatenate(gains).mean())


def _one_user_ms(folders: list[str]) -> list[float]:
    runs, times = [trainer.load_run(folder, "cpu") for folder in folders], []
    for user in runs[0].predictor.data.user_ids[:1000]:
        for run in runs:
            start = time.perf_counter()
            run.recommend([user])
            times.append(1000 * (time.perf_counter() - start))
    return [statistics.median(times[number :: len(runs)]) for number in range(len(runs))]


def compared(name: str, folder: Path) -> Iterator[str]:
    path = Path(os.environ["GNN_ASCEND_DATA"], "own", "beauty/log.csv.gz" if name == "beauty" else "retail/log.parquet")
    if name == "beauty":
        log, words = pd.read_csv(path), ["dataset.split=last"]
        later = log["time"] == log.groupby("user")["time"].transform("max")
    else:
        log, words = pd.read_parquet(path), [f"dataset.cut={CUT}", f"dataset.repeats={name == 'repeats'}"]
        later, log = log["time"] >= CUT, log.assign(time=(log["time"] - log["time"].min()).dt.total_seconds())
    peer = {"beauty": co_visits, "retail": ease_with_trend, "repeats": own_counts}[name]
    yield f"{name}: {peer.__name__} {peer_ndcg(peer, log, later, name == 'repeats'):.4f}"
    for model, target in zip(MODELS, TARGETS[name], strict=True):
        settings = (
            f"model={model}",
            "dataset=interactions",
            f"dataset.path={path}",
            "eval.ks=[10]",
            "device=cpu",
            *words,
        )
        with printed(False):
            result = trainer.train(trainer.configure(*settings, f"run_dir={folder / model}"))
        choosing = float(re.findall(r"Chose .* in ([\d.]+) s", (folder / model / "train.log").read_text())[0])
        ndcg, share = result["test"]["ndcg@10"], choosing / result["seconds"]["train"]
        yield (
            f"  {model} {ndcg:.4f}{f', missed {target}' * (ndcg < target)}; "
            f"recently popular {result['recent_baseline']['ndcg@10']:.4f}; "
            f"choosing took {share:.0%} of training{', missed 20%' * (share > 0.2)}"
        )
    with printed(False):
        plain, sequential = _one_user_ms([str(folder / model) for model in MODELS])
    yield f"  one user: {plain:.2f} ms and {sequential:.2f} ms{', missed 2x' * (sequential > 2 * plain)}"


def scaled() -> Iterator[str]:
    """Ten times the rows and the users, over the same items."""
    found = []
    for rows in (20_000, 200_000, 2_000_000):  # the first compiles the kernels
        sizes = f"dataset.edges={rows}", f"dataset.users={rows // 20}", "dataset.items=10000"
        result = command("model=lightgcn_sequential", "dataset=power_law", *sizes, "train.epochs=2", "device=cpu")
        found.append((result["wall"], result["throughput"]["peak_memory_mb"]))
    ratios = [large / small for small, large in zip(*found[1:], strict=True)]
    missed = ", missed 12x" * (max(ratios) > 12)
    yield f"2M rows against 200k: {ratios[0]:.1f}x the time, {ratios[1]:.1f}x the memory{missed}"


def main() -> None:
    for name in (arguments(Arguments, __doc__) if sys.argv[1:] else Arguments()).only.split(","):
        require_choice("only", name, Arguments.only.split(","))
        with tempfile.TemporaryDirectory() as folder:
            for line in scaled() if name == "scale" else compared(name, Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    run_command(main)
