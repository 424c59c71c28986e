"""Benchmarks of ranking all items with trained vectors, beside peers and beside the bare matrix product."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
import trainer
from benchmarks.measure import Contender, assert_agree, race
from benchmarks.table import Row, speedup_row, verdict
from gnn_ascend.models.scorers import Factors

K = 20
QUERY_COUNTS = (1, 4, 32, 128, 256)


def faiss_search(queries: Tensor, keys: Tensor) -> Contender:
    """Index the (num_items, dim) vectors `keys` with FAISS, and return a function that searches them.

    The function takes no arguments. For the (num_queries, dim) `queries` it returns the 20 largest inner products and
    their indices in `keys`, as two (num_queries, 20) arrays.
    """
    import faiss

    index = faiss.IndexFlatIP(keys.shape[1])
    index.add(keys.numpy())
    return lambda: index.search(queries.numpy(), K)


def _top_k_rows(what: str, factors: Factors, train: np.ndarray, batch_size: int, target: float) -> Iterator[Row]:
    """Compare ways to find each user's best items, leaving out the user's pairs in the sorted (pairs, 2) `train`.

    `batch_size` is the number of users at which the torch peer is fastest.
    """
    users, items, bias = factors
    device = users.device
    exclude = ops.Graph(train[:, 1], train[:, 0], len(items), len(users)).to(device)

    # The peers get the bias as one more column, and torch writes every batch's scores to one buffer.
    queries = F.pad(users, (0, 1), value=1.0)
    keys = torch.column_stack([items, bias])
    buffer = queries.new_empty(batch_size, len(keys))
    seen = torch.tensor(train, device=device).long()
    batch_offsets = np.searchsorted(train[:, 0], np.arange(0, len(users) + batch_size, batch_size))

    def ours() -> Tensor:
        return ops.topk_inner_product(users, items, K, bias, exclude)[0]

    def score_batches() -> Iterator[Tensor]:
        for batch in queries.split(batch_size):
            yield torch.mm(batch, keys.T, out=buffer[: len(batch)])

    def masked_top_k() -> Tensor:
        best_scores = []
        for index, scores in enumerate(score_batches()):
            pairs = seen[batch_offsets[index] : batch_offsets[index + 1]]
            scores[pairs[:, 0] - index * batch_size, pairs[:, 1]] = -torch.inf
            best_scores.append(scores.topk(K).values)
        return torch.cat(best_scores)

    def bare_product() -> None:
        for _ in score_batches():
            pass

    assert_agree(ours(), masked_top_k())
    peers: list[tuple[str, Contender, float | None]] = [
        ("matmul, mask, `topk`", masked_top_k, target),
        ("torch's bare product", bare_product, None),
    ]
    if device.type == "cpu":
        peers.append(("FAISS's `IndexFlatIP`, which masks nothing", faiss_search(queries, keys), 1))
    our_seconds, *peer_seconds = race(device, ours, *(peer for _, peer, _ in peers), rounds=2)
    for (name, _, peer_target), seconds in zip(peers, peer_seconds, strict=True):
        yield speedup_row(what, our_seconds, name, seconds, peer_target)


@torch.no_grad()
def top_k(device: torch.device, num_users: int = 2048, num_items: int = 10**6) -> Iterator[Row]:
    """Time our search for each user's top 20 items beside torch's and, on a CPU, FAISS's.

    It ranks with vectors trained on Gowalla: first for all users, then for `num_users` of them on a generated catalogue
    of `num_items` items.

    Yields:
        Rows of the results table, each with both times and the speed-up.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()), torch.enable_grad():
        trainer.train(trainer.configure("dataset=gowalla", "train.epochs=1", f"device={device}", f"run_dir={folder}"))
        run = trainer.load_run(folder, str(device))
    users, items, bias = run.model.factors()
    train = np.array(run.predictor.data.train)
    yield from _top_k_rows("Full ranking on Gowalla", (users, items, bias), train, 256, 2.5)

    # Each item of the large catalogue is a trained item, moved a little, so that the scores stay realistic.
    originals = torch.randint(len(items), (num_items,), device=device)
    many_items = F.normalize(items[originals] + 0.03 * torch.randn(num_items, items.shape[1], device=device))
    factors = (users[:num_users], many_items, bias[originals])
    yield from _top_k_rows(f"{num_users:,} users by 1M items", factors, train[train[:, 0] < num_users], 128, 3)


def few_queries(device: torch.device, item_counts: Sequence[int] = (3_000, 41_000, 10**6)) -> Iterator[Row]:
    """Time `topk_inner_product` for one query and for some more, beside torch's product and `topk`, on random vectors.

    Yields:
        A row of the results table for each number of items, with the speed-up for each number of queries.
    """

    def with_torch(queries: Tensor, items: Tensor) -> Tensor:
        return (queries @ items.T).topk(K).values

    for num_items in item_counts:
        items = torch.randn(num_items, 64)
        speedups = []
        for num_queries in QUERY_COUNTS:
            queries = torch.randn(num_queries, 64)
            ours = partial(ops.topk_inner_product, queries, items, K)
            assert_agree(ours()[0], with_torch(queries, items))
            our_seconds, peer_seconds = race(device, ours, partial(with_torch, queries, items), seconds=0.5)
            speedups.append(peer_seconds / our_seconds)
        ratios = ", ".join(f"{speedup:.2f}" for speedup in speedups)
        what = f"The top 20 of {num_items:,} items, for {QUERY_COUNTS} queries"
        yield Row(what, peer="matmul and `topk`", ratio=ratios, target=verdict("1x", min(speedups) < 1))
