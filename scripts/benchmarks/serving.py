"""Benchmarks of a loaded Gowalla run's recommendations, beside NumPy's bare arithmetic and the library `implicit`."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from threadpoolctl import threadpool_limits

import trainer
from benchmarks.measure import Contender, assert_agree, race
from benchmarks.processes import run_trainer
from benchmarks.table import Row, limit_row, speedup_row

K = 20
# A turn asks for so many users that the threads of the contender before it have gone to sleep.
ASKED_USERS = range(0, 20_000, 10)


def recommendations(device: torch.device, asked_users: Sequence[int] = ASKED_USERS) -> Iterator[Row]:
    """Time `recommend` on a model trained on Gowalla: for one user and for all, beside `implicit`.

    NumPy's bare arithmetic, which gives neither ids nor a table, is the limit for one user.

    Args:
        device: The CPU.
        asked_users: The indices of the users to ask for, one at a time.

    Yields:
        Rows of the results table: one for each kind of request, then one with the time to load the model.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        run_trainer("dataset=gowalla", "train.epochs=1", "device=cpu", run_dir=folder)
        run = trainer.load_run(folder, "cpu")
        (load_seconds,) = race(device, lambda: trainer.load_run(folder, "cpu"))
    train = run.predictor.data.train
    seen = scipy.sparse.csr_matrix((np.ones(len(train), np.float32), train.T))
    yield from _one_user_rows(device, run, seen, asked_users)
    yield _all_users_row(device, run, seen)
    yield limit_row("A second `load_run` in a process", load_seconds, " s", 1)


def _one_user_rows(device: torch.device, run: Any, seen: Any, asked_users: Sequence[int]) -> Iterator[Row]:
    (user_ids, users), (item_ids, items) = run.embeddings(with_bias=True).values()
    user_vectors = np.ascontiguousarray(users[:, :-1])
    item_vectors = np.ascontiguousarray(items[:, :-1])
    bias = np.ascontiguousarray(items[:, -1])

    def numpy_top_scores(user: int) -> np.ndarray:
        scores = item_vectors @ user_vectors[user] + bias
        scores[seen.indices[seen.indptr[user] : seen.indptr[user + 1]]] = -np.inf
        return scores[np.argpartition(scores, -K)[-K:]]

    def for_each_user(request: Callable[[int], Any]) -> Contender:
        return lambda: [request(user) for user in asked_users]

    # Gowalla has 41,000 items, so these strides give the counts in the rows' names.
    history = pd.DataFrame({"user": "new", "item": item_ids[::2000]})
    candidates = {user: item_ids[user % 41 :: 41] for user in asked_users}
    in_stock = item_ids[::2]
    requests: dict[str, Callable[[int], Any]] = {
        "One known user's top 20": lambda user: run.recommend([user_ids[user]]),
        "A new user's, from a DataFrame of 21 clicks": lambda user: run.recommend(history=history),
        "Among 1,000 items, others in each call": lambda user: run.recommend([user_ids[user]], items=candidates[user]),
        "Among 20,000 items, the same in each call": lambda user: run.recommend([user_ids[user]], items=in_stock),
    }
    our_scores = run.recommend([user_ids[5]])["score"]
    with_implicit = implicit_top_scores(users, items, seen)
    assert_agree(torch.tensor(np.sort(our_scores)), torch.tensor(np.sort(numpy_top_scores(5))))
    assert_agree(torch.tensor(our_scores.to_numpy()), torch.tensor(with_implicit(5)))

    def implicit_turn() -> None:
        with threadpool_limits(1, "blas"):  # as `implicit` advises: it has its own threads, and is slower with both
            for_each_user(with_implicit)()

    ours = [for_each_user(request) for request in requests.values()]
    turn_seconds = race(device, for_each_user(numpy_top_scores), implicit_turn, *ours, seconds=30)
    numpy_seconds, implicit_seconds, *our_seconds = [seconds / len(asked_users) for seconds in turn_seconds]
    yield speedup_row(next(iter(requests)), our_seconds[0], "`implicit`", implicit_seconds, 1)
    for name, seconds in zip(requests, our_seconds, strict=True):
        yield speedup_row(name, seconds, "the limit, NumPy's product, mask and `argpartition`", numpy_seconds, None)


def implicit_top_scores(users: np.ndarray, items: np.ndarray, seen: Any) -> Callable[[Any], np.ndarray]:
    """Return a function, to be timed, that finds users' 20 best unseen items with the library `implicit`.

    Args:
        users: (num_users, dim) vectors.
        items: (num_items, dim) vectors.
        seen: A (num_users, num_items) SciPy CSR matrix of the items to leave out for each user.

    Returns:
        A function that takes one user's index or an array of them, and returns the (20,) or (users, 20) scores.
    """
    from implicit.cpu.matrix_factorization_base import MatrixFactorizationBase

    # The base class can recommend. Its two abstract methods are not needed for vectors that are already trained.
    model = type("Pretrained", (MatrixFactorizationBase,), {"fit": None, "save": None})()
    model.user_factors = users
    model.item_factors = items
    return lambda asked: model.recommend(asked, seen[asked], N=K)[1]


def _all_users_row(device: torch.device, run: Any, seen: Any) -> Row:
    (_, users), (_, items) = run.embeddings(with_bias=True).values()
    with_implicit = implicit_top_scores(users, items, seen)

    def peer() -> np.ndarray:
        with threadpool_limits(1, "blas"):
            return with_implicit(np.arange(len(users)))

    assert_agree(torch.tensor(run.recommend()["score"].to_numpy()), torch.tensor(peer().ravel()))
    our_seconds, peer_seconds = race(device, run.recommend, peer)
    return speedup_row("All users' top 20", our_seconds, "`implicit`", peer_seconds, 1)
