"""python scripts/timed_logs.py [only=beauty,tafeng,yoochoose,office,new_items,retail,scale]

Print the test metric of model=lightgcn_sequential, with default settings, on logs with times. Beside it stands a simple
peer that is tuned on validation and fitted on the same rows. Also print what it costs to choose the signals' weights
and to serve a user, and how a run grows with its data. Real data comes from GNN_ASCEND_DATA."""

from __future__ import annotations

import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import log_peers
from benchmarks.command_line import read_options
from benchmarks.log_peers import Peer, Split
from benchmarks.processes import run_trainer
from benchmarks.workloads import data_root

import trainer
from gnn_ascend.errors import require_choice
from gnn_ascend.log import printed
from trainer.cli.command import run_command
from trainer.trained import Trained

TARGETS = {"beauty": 0.066, "tafeng": 0.139, "yoochoose": 0.376, "office": 0.127, "new_items": 0.264, "retail": 0.115}
GROUPS = (*TARGETS, "scale")
RETAIL_CUT = pd.Timestamp("2011-09-10")  # the first day of the test split
RETAIL_TEST_PERIOD = pd.Timedelta(days=20)
NEW_ITEM_SHARE = 0.1
VALID_SHARE = 0.1  # of the training rows, on which a peer is tuned
TIMED_REQUESTS = 500


@dataclass
class Arguments:
    """The command line of timed_logs.py.

    Attributes:
        only: the groups to run, separated by commas.
    """

    only: str = ",".join(GROUPS)


@dataclass
class Experiment:
    """One log, with how it is split and the peer to beat on it.

    Attributes:
        events: the log, with indices as its users and items, sorted by user and time.
        is_test: a mask of its test events.
        hold_out: marks the validation events among the others.
        overrides: the settings that give the trainer the same split, beside a table of the test events.
        peers: the peer under each of its settings. Validation picks one.
        items: the item table, if the model gets one.
        among: the only items that may be recommended, or None for all.
    """

    events: pd.DataFrame
    is_test: pd.Series
    hold_out: Callable[[pd.DataFrame], pd.Series]
    overrides: list[str]
    peers: Sequence[partial] = field(default_factory=list)
    metric: str = "ndcg@10"
    items: pd.DataFrame | None = None
    among: np.ndarray | None = None

    def split(self, events: pd.DataFrame, is_held_out: pd.Series) -> Split:
        """Return the cases that a peer is scored on, if these of the `events` are held out."""
        num_items = self.events["item"].max() + 1 if self.items is None else len(self.items)
        if self.metric.startswith("mrr"):
            return log_peers.split_by_sessions(events, is_held_out, num_items)
        split = log_peers.split_by_users(events, is_held_out, num_items, "dataset.repeats=true" in self.overrides)
        return replace(split, among=self.among)


def _numbered(events: pd.DataFrame, items: pd.DataFrame | None = None) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Sort a log by user and time, and number its users and items. Return it with its item table in that order."""
    item_ids = pd.Index(events["item"].astype(str).unique())
    if items is not None:
        items = items.set_index(items["item"].astype(str))
        item_ids = item_ids.union(items.index, sort=False)
        items = items.reindex(item_ids).assign(item=np.arange(len(item_ids))).reset_index(drop=True)
    events = events.assign(user=events["user"].factorize()[0], item=item_ids.get_indexer(events["item"].astype(str)))
    return events.sort_values(["user", "time"], kind="stable", ignore_index=True), items


def _last_baskets(events: pd.DataFrame) -> pd.Series:
    times = events.groupby("user")["time"]
    return (events["time"] == times.transform("max")) & (events["time"] > times.transform("min"))


def _latest_rows(events: pd.DataFrame) -> pd.Series:
    return events["time"] > events["time"].quantile(1 - VALID_SHARE)


def _latest_sessions(events: pd.DataFrame) -> pd.Series:
    return _latest_rows(events.assign(time=events.groupby("user")["time"].transform("max")))


def read_experiment(group: str) -> Experiment:
    """Read the log of one of the `GROUPS`, and return it with its split and its peer."""
    folder = data_root() / "own" / {"new_items": "office"}.get(group, group)
    if group == "yoochoose":
        parts = [pd.read_csv(folder / f"{name}.csv.gz").assign(part=name) for name in ("train", "test")]
        events, _ = _numbered(pd.concat(parts).rename(columns={"session_id": "user", "item_id": "item"}))
        peers = [partial(log_peers.co_visits, own_weight=weight) for weight in (0.3, 1, 3)]
        return Experiment(events, events.pop("part") == "test", _latest_sessions, [], peers, "mrr@20")
    if group == "retail":
        events = pd.read_parquet(folder / "log.parquet", columns=["user", "item", "time"])
        events = events[events["time"] < RETAIL_CUT + RETAIL_TEST_PERIOD]
        events, items = _numbered(events, pd.read_csv(folder / "items.csv.gz"))
        peers = [partial(log_peers.ease, ridge=ridge) for ridge in (200, 500, 1500)]
        return Experiment(events, events["time"] >= RETAIL_CUT, _latest_rows, [], peers, items=items)

    has_items = group in ("office", "new_items")
    events, items = _numbered(
        pd.read_csv(folder / "log.csv.gz"), pd.read_csv(folder / "items.csv.gz") if has_items else None
    )
    experiment = Experiment(events, _last_baskets(events), _last_baskets, ["dataset.split=last"], items=items)
    if group == "tafeng":
        experiment.overrides.append("dataset.repeats=true")
        experiment.peers = [
            partial(log_peers.own_counts, half_life=half_life, popularity=popularity)
            for half_life in (5, 20)
            for popularity in (1, 2, 4)
        ]
    elif group == "new_items" and items is not None:
        logged_items = np.unique(events["item"])
        experiment.among = np.random.default_rng(0).permutation(logged_items)[: int(NEW_ITEM_SHARE * len(logged_items))]
        is_new = events["item"].isin(experiment.among)
        experiment.events = events = events[~is_new | events["user"].isin(events.loc[~is_new, "user"])]
        experiment.is_test = is_new[events.index]
        experiment.peers = [
            partial(log_peers.mean_cosine, texts=items["title"].fillna("") + " " + items["brand"].fillna(""))
        ]
    else:
        experiment.peers = [partial(log_peers.co_visits)]
    return experiment


def _miss_note(target: object, missed: bool) -> str:
    return f", missed {target}" if missed else ""


def _peer_result(experiment: Experiment) -> float:
    """Tune the peer on validation, if it has several settings, and return its test metric."""
    peer: Peer = experiment.peers[0]
    if len(experiment.peers) > 1:
        earlier = experiment.events[~experiment.is_test]
        validation = experiment.split(earlier, experiment.hold_out(earlier))
        peer = max(experiment.peers, key=lambda trial: log_peers.evaluate_peer(trial, validation, experiment.metric))
    return log_peers.evaluate_peer(peer, experiment.split(experiment.events, experiment.is_test), experiment.metric)


def _ndcg_among(run: Trained, experiment: Experiment) -> float:
    """Return a run's NDCG@10 when it may recommend only the experiment's new items."""
    test = experiment.events[experiment.is_test]
    users = np.unique(test["user"])
    lists = run.recommend(users, 10, items=experiment.among)
    is_relevant = np.zeros((len(users), experiment.events["item"].max() + 1), bool)
    is_relevant[users.searchsorted(test["user"]), test["item"]] = True
    return float(log_peers.list_metric(lists["item"].to_numpy().reshape(-1, 10), is_relevant, "ndcg").mean())


def _median_request_ms(run: Trained) -> float:
    """Return the median milliseconds that a run takes to recommend for one user."""
    milliseconds = []
    for user in run.predictor.data.user_ids[:TIMED_REQUESTS]:
        start = time.perf_counter()
        run.recommend([user])
        milliseconds.append(1000 * (time.perf_counter() - start))
    return statistics.median(milliseconds)


def compare_with_peer(group: str, folder: Path) -> Iterator[str]:
    """Yield lines that compare `lightgcn_sequential` with a simple baseline on one log, and give its serving time.

    Args:
        group: one of the keys of `TARGETS`.
        folder: where the run is written.
    """
    experiment = read_experiment(group)
    yield f"{group}, {experiment.metric}: {experiment.peers[0].func.__name__} {_peer_result(experiment):.4f}"
    tables = {"path": experiment.events[~experiment.is_test], "test_path": experiment.events[experiment.is_test]}
    if experiment.items is not None:
        tables["item_table"] = experiment.items
    overrides = ("model=lightgcn_sequential", "dataset=interactions", "eval.ks=[20,10]", "device=cpu")
    with printed(False):
        result = trainer.train(trainer.configure(*overrides, *experiment.overrides, f"run_dir={folder}"), tables)
        run = trainer.load_run(folder, "cpu")
        if experiment.among is None:
            value = result["test"][experiment.metric]
            interval = " ({:.4f} to {:.4f})".format(*result["test_interval"][experiment.metric])
        else:
            value = _ndcg_among(run, experiment)
            interval = ""
        milliseconds = _median_request_ms(run)
    choosing_seconds = float(re.findall(r"Chose .* in ([\d.]+) s", run.folder.log.read_text())[0])
    yield f"  lightgcn_sequential {value:.4f}{interval}{_miss_note(TARGETS[group], value < TARGETS[group])}"
    yield (
        f"  choosing the signals took {choosing_seconds:.1f} s, and training {result['seconds']['train']:.1f} s; "
        f"one user's list takes {milliseconds:.2f} ms"
    )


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
