"""python scripts/timed_logs.py [only=beauty,retail,repeats,scale]

Print NDCG@10 on interactions with timestamps, with default settings, beside simple peers fitted on the same rows.
Also print what it costs to choose the time settings on validation and to serve a user, and how a run grows with
its data. Real data comes from GNN_ASCEND_DATA."""

from __future__ import annotations

import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from benchmarks.command_line import read_options
from benchmarks.processes import run_trainer
from benchmarks.workloads import data_root

import trainer
from gnn_ascend.errors import require_choice
from gnn_ascend.log import printed
from trainer.cli.command import run_command

GROUPS = ("beauty", "retail", "repeats", "scale")
MODELS = ("lightgcn", "lightgcn_sequential")
NDCG_TARGETS = {"beauty": (0.052, 0.066), "retail": (0.108, 0.115), "repeats": (0, 0.33)}  # one for each of MODELS
RETAIL_CUT = "2011-11-20"  # the first day of the test split
SECONDS_PER_DAY = 86400
K = 10

Shape = tuple[int, int]  # the numbers of users and of items
Scorer = Callable[[np.ndarray], np.ndarray]  # from user indices to their (users, items) scores
# A peer is fitted on a table with the columns user, item and time (in seconds), sorted by user and then by time.
Peer = Callable[[pd.DataFrame, Shape], Scorer]


@dataclass
class Arguments:
    """The command line of timed_logs.py.

    Attributes:
        only: the groups to run, separated by commas.
    """

    only: str = ",".join(GROUPS)


def _user_item_matrix(events: pd.DataFrame, values: object, shape: Shape) -> scipy.sparse.csr_array:
    """Return the sum of the events' `values` for each user and item. One number stands for every event."""
    return scipy.sparse.csr_array((np.ones(len(events)) * np.asarray(values), (events["user"], events["item"])), shape)


def _decay_weights(events: pd.DataFrame, half_life_days: float) -> pd.Series:
    age = events["time"].max() - events["time"]
    return 0.5 ** (age / (half_life_days * SECONDS_PER_DAY))


def _recent_popularity(events: pd.DataFrame, num_items: int) -> np.ndarray:
    """Return each item's number of events, with a half-life of a week."""
    return np.bincount(events["item"], _decay_weights(events, 7), num_items)


def co_visits(events: pd.DataFrame, shape: Shape) -> Scorer:
    """Fit an item-to-item baseline, which scores the items that tend to occur near a user's latest items.

    An item counts 1 / gap for each of the ten items that follow it in a history, and half as much for the ten before.

    Args:
        events: a table with the index columns user and item, sorted by user and then by time.
        shape: the numbers of users and of items.

    Returns:
        A function from (n,) user indices to their (n, num_items) scores.
    """
    num_items = shape[1]
    users = events["user"].to_numpy()
    items = events["item"].to_numpy()
    links = scipy.sparse.csr_array((num_items, num_items))
    for gap in range(1, 11):
        earlier = np.flatnonzero(users[gap:] == users[:-gap])
        weights = np.full(len(earlier), 1 / gap)
        links += scipy.sparse.csr_array((weights, (items[earlier], items[earlier + gap])), links.shape)
    # Popular items are damped: strongly as evidence, and mildly as recommendations.
    counts = np.bincount(items, minlength=num_items).clip(min=1)
    links = ((links + links.T / 2) * counts[:, None] ** -0.5 * counts**-0.2).tocsr()
    # An event's weight in its user's history halves with every two events that follow it.
    later_events = events.groupby("user").cumcount(ascending=False)
    histories = _user_item_matrix(events, 0.5 ** (later_events / 2), shape)
    return lambda asked_users: (histories[asked_users] @ links).toarray()


def ease_with_trend(events: pd.DataFrame, shape: Shape) -> Scorer:
    """Fit the linear item-to-item model EASE (Steck, WWW 2019), with a bonus for trending items.

    The ridge is 500. The bonus is 0.05 log(0.1 + the item's count with a half-life of a week).

    Args:
        events: a table with the index columns user and item, and time in seconds.
        shape: the numbers of users and of items.

    Returns:
        A function from (n,) user indices to their (n, num_items) scores.
    """
    num_items = shape[1]
    seen = _user_item_matrix(events.drop_duplicates(["user", "item"]), 1, shape)
    inverse = np.linalg.inv((seen.T @ seen).toarray() + 500 * np.eye(num_items))
    weights = np.eye(num_items) - inverse / inverse.diagonal()
    trend = 0.05 * np.log(_recent_popularity(events, num_items) + 0.1)
    return lambda asked_users: seen[asked_users] @ weights + trend


def own_counts(events: pd.DataFrame, shape: Shape) -> Scorer:
    """Fit a baseline that recommends what each user bought before.

    Purchases count with a half-life of 60 days. Recent popularity, scaled to at most 1e-6, orders the other items.

    Args:
        events: a table with the index columns user and item, and time in seconds.
        shape: the numbers of users and of items.

    Returns:
        A function from (n,) user indices to their (n, num_items) scores.
    """
    counts = _user_item_matrix(events, _decay_weights(events, 60), shape)
    popularity = _recent_popularity(events, shape[1])
    return lambda asked_users: counts[asked_users].toarray() + 1e-6 * popularity / popularity.max()


def peer_ndcg(peer: Peer, events: pd.DataFrame, is_test: pd.Series, repeats: bool) -> float:
    """Fit a baseline on the training events, and return its mean NDCG@10 on the test events.

    Args:
        peer: fits the baseline. It takes the training events and (num_users, num_items), and returns a function from
            user indices to their scores for all items.
        events: a table with the columns user, item and time, in seconds.
        is_test: for each event, whether it is a test event.
        repeats: whether an item that a user already had may be recommended, and may count as a hit.
    """
    events = events.assign(user=events["user"].factorize()[0], item=events["item"].factorize()[0])
    shape = (events["user"].max() + 1, events["item"].max() + 1)
    train = events[~is_test]
    score = peer(train.sort_values(["user", "time"], kind="stable"), shape)
    seen = _user_item_matrix(train, 1, shape) > 0
    relevant = _user_item_matrix(events[is_test], 1, shape) > 0
    if not repeats:
        relevant = relevant > seen  # relevant and not seen

    discounts = 1 / np.log2(np.arange(K) + 2)
    ndcgs = []
    test_users = np.flatnonzero(relevant.sum(1))
    for users in np.array_split(test_users, 50):  # in parts, since the scores are dense
        scores = score(users)
        if not repeats:
            scores = np.where(seen[users].toarray(), -np.inf, scores)
        best = np.argsort(-scores, 1)[:, :K]
        is_relevant = relevant[users].toarray()
        dcg = np.take_along_axis(is_relevant, best, 1) @ discounts
        ideal_dcg = discounts.cumsum()[is_relevant.sum(1).clip(max=K) - 1]
        ndcgs.append(dcg / ideal_dcg)
    return float(np.concatenate(ndcgs).mean())


def _miss_note(target: object, missed: bool) -> str:
    return f", missed {target}" if missed else ""


def _median_request_ms(run_dirs: list[str]) -> list[float]:
    """Return each run's median milliseconds to recommend for one user. The runs take turns."""
    runs = [trainer.load_run(run_dir, "cpu") for run_dir in run_dirs]
    times: list[list[float]] = [[] for _ in runs]
    for user in runs[0].predictor.data.user_ids[:1000]:
        for run, milliseconds in zip(runs, times, strict=True):
            start = time.perf_counter()
            run.recommend([user])
            milliseconds.append(1000 * (time.perf_counter() - start))
    return [statistics.median(milliseconds) for milliseconds in times]


def _read_events(group: str) -> tuple[pd.DataFrame, pd.Series, list[str]]:
    """Return a group's events, the mask of its test events, and the overrides that give the trainer the same split."""
    if group == "beauty":
        path = data_root() / "own/beauty/log.csv.gz"
        events = pd.read_csv(path)
        is_test = events["time"] == events.groupby("user")["time"].transform("max")
        split = ["dataset.split=last"]
    else:
        path = data_root() / "own/retail/log.parquet"
        events = pd.read_parquet(path)
        is_test = events["time"] >= RETAIL_CUT
        events = events.assign(time=(events["time"] - events["time"].min()).dt.total_seconds())
        split = [f"dataset.cut={RETAIL_CUT}", f"dataset.repeats={group == 'repeats'}"]
    return events, is_test, ["dataset=interactions", f"dataset.path={path}", *split]


def compare_with_peer(group: str, folder: Path) -> Iterator[str]:
    """Yield lines that compare a simple baseline's NDCG@10 with two LightGCN models', and give their serving times.

    Args:
        group: "beauty", "retail", or "repeats", which is retail with repeat purchases counted.
        folder: where the runs are written.
    """
    events, is_test, dataset = _read_events(group)
    peer = {"beauty": co_visits, "retail": ease_with_trend, "repeats": own_counts}[group]
    yield f"{group}: {peer.__name__} {peer_ndcg(peer, events, is_test, repeats=group == 'repeats'):.4f}"
    for model, target in zip(MODELS, NDCG_TARGETS[group], strict=True):
        config = trainer.configure(
            f"model={model}", *dataset, "eval.ks=[10]", "device=cpu", f"run_dir={folder / model}"
        )
        with printed(False):
            result = trainer.train(config)
        ndcg = result["test"]["ndcg@10"]
        train_log = (folder / model / "train.log").read_text()
        choosing_seconds = float(re.findall(r"Chose .* in ([\d.]+) s", train_log)[0])
        choosing_share = choosing_seconds / result["seconds"]["train"]
        yield (
            f"  {model} {ndcg:.4f}{_miss_note(target, ndcg < target)}; "
            f"recently popular {result['recent_baseline']['ndcg@10']:.4f}; "
            f"choosing took {choosing_share:.0%} of training{_miss_note('20%', choosing_share > 0.2)}"
        )
    with printed(False):
        plain, sequential = _median_request_ms([str(folder / model) for model in MODELS])
    yield f"  one user: {plain:.2f} ms and {sequential:.2f} ms{_miss_note('2x', sequential > 2 * plain)}"


def measure_growth(row_counts: Sequence[int] = (20_000, 200_000, 2_000_000), num_items: int = 10_000) -> str:
    """Train `lightgcn_sequential` on generated interactions of growing size, to see how its costs grow.

    Args:
        row_counts: the number of interactions of each run, 20 for each user. The first run compiles the kernels.
        num_items: the number of items in every run.

    Returns:
        A line of text with the last run's wall time and peak memory, as multiples of those of the run before it.
    """
    results = []
    for rows in row_counts:
        sizes = (f"dataset.edges={rows}", f"dataset.users={rows // 20}", f"dataset.items={num_items}")
        overrides = ("model=lightgcn_sequential", "dataset=power_law", *sizes, "train.epochs=2", "device=cpu")
        results.append(run_trainer(*overrides))
    small, large = results[-2:]
    time_ratio = large["wall"] / small["wall"]
    memory_ratio = large["throughput"]["peak_memory_mb"] / small["throughput"]["peak_memory_mb"]
    note = _miss_note("12x", max(time_ratio, memory_ratio) > 12)
    return f"2M rows against 200k: {time_ratio:.1f}x the time, {memory_ratio:.1f}x the memory{note}"


def main() -> None:
    """Run the benchmarks on timestamped interactions that the command line's `only=` names, and print the results."""
    options = read_options(Arguments, __doc__)
    for group in options.only.split(","):
        require_choice("only", group, GROUPS)
        if group == "scale":
            print(measure_growth(), flush=True)
            continue
        with tempfile.TemporaryDirectory() as folder:
            for line in compare_with_peer(group, Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    run_command(main)
