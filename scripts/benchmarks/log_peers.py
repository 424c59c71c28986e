"""Simple recommenders for logs with times, and their evaluation. They share no code with the trainer.

A table of events has the columns user, item and time. Users and items are indices, and it is sorted by user and time.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse

CASES_PER_PART = 256  # whose dense scores are held at a time
TIE_BREAK = 1e-6  # times the most popular item's share, which orders the items that a peer scores alike

# Takes the events of some histories, whose users count from 0, and their number. Returns (histories, items) scores.
Scorer = Callable[[pd.DataFrame, int], np.ndarray]
Peer = Callable[[pd.DataFrame, int], Scorer]  # is fitted on the training events and the number of items


@dataclass
class Split:
    """Training events, and the cases to rank for. A case is a user, or one click of a session.

    Attributes:
        train: the events to fit on.
        histories: the events that each case is predicted from, with the case's index as their user.
        relevant: each case's index, as its user, and an item that is right for it.
        repeats: whether an item of a case's history may be recommended.
        among: the only items that may be recommended, or None for all.
    """

    train: pd.DataFrame
    histories: pd.DataFrame
    relevant: pd.DataFrame
    num_items: int
    repeats: bool
    among: np.ndarray | None = None


def split_by_users(events: pd.DataFrame, is_held_out: pd.Series, num_items: int, repeats: bool) -> Split:
    """Return a case for each user who has held-out events. Without `repeats`, those of an earlier pair are dropped."""
    train = events[~is_held_out]
    relevant = events[is_held_out].drop_duplicates(["user", "item"])
    if not repeats:
        pairs = ["user", "item"]
        relevant = relevant[~pd.MultiIndex.from_frame(relevant[pairs]).isin(pd.MultiIndex.from_frame(train[pairs]))]
    users = np.unique(relevant["user"])
    histories = train[train["user"].isin(users)]
    histories, relevant = (table.assign(user=users.searchsorted(table["user"])) for table in (histories, relevant))
    return Split(train, histories, relevant, num_items, repeats)


def split_by_sessions(events: pd.DataFrame, is_held_out: pd.Series, num_items: int) -> Split:
    """Return a case for each click after the first of each held-out session, with the earlier clicks as its history."""
    clicks = events[is_held_out]
    clicks = clicks.assign(step=clicks.groupby("user").cumcount())
    targets = clicks[clicks["step"] > 0]
    targets = targets.assign(case=np.arange(len(targets)))
    histories = targets[["user", "case", "step"]].merge(clicks, on="user", suffixes=("_of_target", ""))
    histories = histories[histories["step"] < histories["step_of_target"]]
    histories, targets = (table.assign(user=table["case"]) for table in (histories, targets))
    return Split(events[~is_held_out], histories, targets, num_items, repeats=True)


def _matrix(events: pd.DataFrame, values: object, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    """Return the sum of the events' `values` for each user and item. One number stands for every event."""
    return scipy.sparse.csr_array((np.ones(len(events)) * np.asarray(values), (events["user"], events["item"])), shape)


def _decayed(histories: pd.DataFrame, shape: tuple[int, int], half_life: float) -> scipy.sparse.csr_array:
    """Return each history's count of each item, where an event halves with every `half_life` later baskets."""
    later_baskets = histories.groupby("user")["time"].rank(method="dense", ascending=False) - 1
    return _matrix(histories, 0.5 ** (later_baskets / half_life), shape)


def _popularity(train: pd.DataFrame, num_items: int) -> np.ndarray:
    """Return each item's number of users, over the highest such number."""
    counts = np.bincount(train.drop_duplicates(["user", "item"])["item"], minlength=num_items)
    return counts / counts.max()


def co_visits(train: pd.DataFrame, num_items: int, own_weight: float = 0.0) -> Scorer:
    """Fit an item-to-item baseline, which scores the items that tend to occur near a user's latest items.

    An item counts 1 / gap for each of the ten items that follow it in a history, and half as much for the ten before.
    An event's weight halves with every two that follow it. Its own item gets `own_weight` times that weight.
    """
    users = train["user"].to_numpy()
    items = train["item"].to_numpy()
    links = scipy.sparse.csr_array((num_items, num_items))
    for gap in range(1, 11):
        earlier = np.flatnonzero(users[gap:] == users[:-gap])
        weights = np.full(len(earlier), 1 / gap)
        links += scipy.sparse.csr_array((weights, (items[earlier], items[earlier + gap])), links.shape)
    # Popular items are damped: strongly as evidence, and mildly as recommendations.
    counts = np.bincount(items, minlength=num_items).clip(min=1)
    links = (links + links.T / 2) * counts[:, None] ** -0.5 * counts**-0.2
    links = (links + own_weight * scipy.sparse.eye_array(num_items)).tocsr()
    return lambda histories, count: (_decayed(histories, (count, num_items), 2) @ links).toarray()


def ease(train: pd.DataFrame, num_items: int, ridge: float) -> Scorer:
    """Fit the linear item-to-item model EASE (Steck, WWW 2019)."""
    seen = _matrix(train.drop_duplicates(["user", "item"]), 1, (train["user"].max() + 1, num_items))
    inverse = np.linalg.inv((seen.T @ seen).toarray() + ridge * np.eye(num_items))
    weights = np.eye(num_items) - inverse / inverse.diagonal()
    return lambda histories, count: (_matrix(histories, 1, (count, num_items)) > 0) @ weights


def own_counts(train: pd.DataFrame, num_items: int, half_life: float, popularity: float) -> Scorer:
    """Fit a baseline that recommends what a user bought before, with a `half_life` in baskets, and popular items."""
    bias = popularity * _popularity(train, num_items)
    return lambda histories, count: _decayed(histories, (count, num_items), half_life).toarray() + bias


def mean_cosine(train: pd.DataFrame, num_items: int, texts: pd.Series) -> Scorer:
    """Return a baseline that scores an item by its text's mean TF-IDF cosine to those of a history's items."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectors = TfidfVectorizer().fit_transform(texts)
    return lambda histories, count: (_matrix(histories, 1, (count, num_items)) @ vectors @ vectors.T).toarray()


def list_metric(recommended: np.ndarray, is_relevant: np.ndarray, metric: str) -> np.ndarray:
    """Return each case's "ndcg" or "mrr", from its (cases, k) items and a (cases, items) mask of the right ones."""
    hits = np.take_along_axis(is_relevant, recommended, 1)
    ranks = np.arange(1, hits.shape[1] + 1)
    if metric == "mrr":
        return (hits / ranks).max(1)
    discounts = 1 / np.log2(ranks + 1)
    return hits @ discounts / discounts.cumsum()[is_relevant.sum(1).clip(max=len(ranks)) - 1]


def evaluate_peer(peer: Peer, split: Split, metric: str) -> float:
    """Fit a baseline on a split's training events, and return its mean `metric`, such as "ndcg@10", over the cases.

    Popularity breaks its ties, so a user without a history gets the most popular items.
    """
    name, k = metric.split("@")
    score = peer(split.train, split.num_items)
    bias = TIE_BREAK * _popularity(split.train, split.num_items)
    if split.among is not None:
        bias[~np.isin(np.arange(split.num_items), split.among)] = -np.inf
    num_cases = split.relevant["user"].max() + 1
    relevant = _matrix(split.relevant, 1, (num_cases, split.num_items))
    values = []
    for start in range(0, num_cases, CASES_PER_PART):
        is_relevant = relevant[start : start + CASES_PER_PART].toarray() > 0
        histories = split.histories[split.histories["user"].between(start, start + len(is_relevant) - 1)]
        histories = histories.assign(user=histories["user"] - start)
        scores = score(histories, len(is_relevant)) + bias
        if not split.repeats:
            scores[histories["user"], histories["item"]] = -np.inf
        best = np.argpartition(-scores, int(k), 1)[:, : int(k)]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), 1), 1)
        values.append(list_metric(best, is_relevant, name))
    return float(np.concatenate(values).mean())
