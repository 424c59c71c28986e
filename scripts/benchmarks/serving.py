"""A loaded Gowalla run's answers, beside NumPy's bare arithmetic and `implicit`."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from threadpoolctl import threadpool_limits

import trainer
from benchmarks.measure import Row, agree, at_most, command, faster, race

ASKED = range(0, 20_000, 10)  # users, one at a time; so many that the threads of the turn before have gone to sleep


def rows(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        command("dataset=gowalla", "train.epochs=1", "device=cpu", keep=folder)
        run, (loading,) = trainer.load_run(folder, "cpu"), race(device, lambda: trainer.load_run(folder, "cpu"))
    (user_ids, users), (item_ids, items) = run.embeddings(with_bias=True).values()
    seen = scipy.sparse.csr_matrix((np.ones(len(run.predictor.data.train), np.float32), run.predictor.data.train.T))
    plain_users, plain_items, bias = (np.ascontiguousarray(x) for x in (users[:, :-1], items[:, :-1], items[:, -1]))

    def bare(user: int) -> np.ndarray:
        scores = plain_items @ plain_users[user] + bias
        scores[seen.indices[seen.indptr[user] : seen.indptr[user + 1]]] = -np.inf
        return scores[np.argpartition(scores, -20)[-20:]]

    def each(ask: Callable[[int], Any]) -> Callable[[], Any]:
        return lambda: [ask(user) for user in ASKED]

    history = pd.DataFrame({"user": "new", "item": item_ids[::2000]})
    stock, some = item_ids[::2], {user: item_ids[user % 41 :: 41] for user in ASKED}.get
    calls = {
        "One known user's top 20": (lambda user: run.recommend([user_ids[user]]), 1.5),
        "A new user's, from a DataFrame of 21 clicks": (lambda user: run.recommend(history=history), 2.5),
        "Among 1,000 items, others in each call": (lambda user: run.recommend([user_ids[user]], items=some(user)), 3),
        "Among 20,000 items, the same in each call": (lambda user: run.recommend([user_ids[user]], items=stock), 3),
    }
    agree(torch.tensor(np.sort(run.recommend([user_ids[5]])["score"])), torch.tensor(np.sort(bare(5))))
    peer, *times = (
        t / len(ASKED) for t in race(device, each(bare), *(each(call) for call, _ in calls.values()), seconds=30)
    )
    for (name, (_, limit)), seconds in zip(calls.items(), times, strict=True):
        yield faster(name, seconds, "NumPy's product, mask and `argpartition`", peer, round(1 / limit, 2))
    yield _everyone(device, run, users, items, seen)
    yield at_most("A second `load_run` in a process", loading, " s", 1)


def _everyone(device: torch.device, run: Any, users: np.ndarray, items: np.ndarray, seen: Any) -> Row:
    from implicit.cpu.matrix_factorization_base import MatrixFactorizationBase

    model = type("Given", (MatrixFactorizationBase,), {"fit": None, "save": None})()
    model.user_factors, model.item_factors = users, items

    def peer() -> np.ndarray:
        with threadpool_limits(1, "blas"):  # as it asks: it has threads of its own, and is slower with both
            return model.recommend(np.arange(len(users)), seen, N=20)[1]

    agree(torch.tensor(run.recommend()["score"].to_numpy()), torch.tensor(peer().ravel()))
    ours, theirs = race(device, run.recommend, peer)
    return faster("All users' top 20", ours, "`implicit`", theirs, 1)
