"""Full ranking: each user's best items among all that they have not seen, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
from ops_ascend.graph.indexing import assign

BLOCK = 32  # items that one maximum stands for
SCORES = 2**26  # held at a time, unless the batch size is given
MAX_BATCH = 256
KERNEL_WORK = 2**28  # multiply-adds, from which a CPU kernel is worth compiling
KERNEL_USERS = 2**13
HISTORY_BATCH = 64  # a filter passes over its columns many times, so they should stay in the cache
Factors = tuple[Tensor, Tensor, Tensor]
Added = Callable[[np.ndarray, int], Iterator[Tensor]]  # from users and a batch size, each batch's (users, items) scores


def _best_columns(scores: Tensor, k: int) -> Tensor:
    """The columns of each row's k highest scores, in rising order. Ties go to the lower column.

    `topk` breaks ties as it likes, so it only finds the threshold. Keys are floats as an NPU sorts integers slowly.
    """
    n = scores.shape[1]
    threshold = scores.topk(k, sorted=False).values.amin(1, keepdim=True)
    columns = torch.arange(n, device=scores.device, dtype=torch.float32)
    keys = torch.where(scores > threshold, n, torch.where(scores == threshold, -columns, -n))
    return keys.topk(k, sorted=False).indices.float().sort().values.long()


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k highest scores and their columns, best first. Ties go to the lower column.

    The k best lie in the k blocks with the highest maxima, and a maximum is far cheaper than a selection.
    A row is a whole number of blocks.
    """
    blocks = scores.view(len(scores), -1, BLOCK)
    chosen = _best_columns(blocks.amax(2), min(k, blocks.shape[1]))
    candidates = blocks.gather(1, chosen.unsqueeze(2).expand(-1, -1, BLOCK)).flatten(1)
    columns = (chosen.unsqueeze(2) * BLOCK + torch.arange(BLOCK, device=scores.device)).flatten(1)
    best = _best_columns(candidates, k)
    values, order = candidates.gather(1, best).sort(dim=1, descending=True, stable=True)
    return values, columns.gather(1, best.gather(1, order))


def users_per_batch(num_items: int, histories: bool = False) -> int:
    return max(1, min(HISTORY_BATCH if histories else MAX_BATCH, SCORES // num_items))


def items_of(pairs: np.ndarray, users: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted `pairs` of `users`, as places in their batches and items, and the bounds of each batch's."""
    starts, stops = (np.searchsorted(pairs[:, 0], users, side) for side in ("left", "right"))
    offsets = np.concatenate([[0], np.cumsum(stops - starts)])
    rows = np.repeat(np.arange(len(users)), stops - starts)
    items = pairs[starts[rows] + np.arange(len(rows)) - offsets[rows], 1]
    return rows % size, items, np.append(offsets[:-1:size], offsets[-1])


def score_batches(
    factors: Factors, users: np.ndarray, seen: np.ndarray, size: int, whole_batches: bool = False
) -> Iterator[Tensor]:
    """The scores of each batch of `users`, in whole blocks, with -inf for what is seen. They share one buffer."""
    user_vectors, item_vectors, bias = (x.detach().float() for x in factors)
    device, num_items = user_vectors.device, len(item_vectors)
    width = -(-num_items // BLOCK) * BLOCK
    # The bias is one more column of the product, which saves a pass over the scores.
    items = item_vectors.new_zeros(width, item_vectors.shape[1] + 1)
    items[:num_items, :-1], items[:num_items, -1] = item_vectors, bias
    buffer = items.new_empty(size if whole_batches else min(size, len(users)), width)
    places, seen_items, bounds = items_of(seen, users, size)
    cells = torch.tensor(places * width + seen_items, device=device).split(np.diff(bounds).tolist())
    for rows, hidden in zip(torch.tensor(users, device=device).long().split(size), cells, strict=False):
        padding = 0, 1, 0, (size - len(rows)) * whole_batches
        batch = torch.nn.functional.pad(user_vectors.index_select(0, rows), padding, value=1.0)
        scores = torch.mm(batch, items.T, out=buffer[: len(batch)])[: len(rows)]
        scores[:, num_items:].fill_(-math.inf)
        assign(scores.view(-1), hidden, -math.inf)
        yield scores


def _by_kernel(
    factors: Factors, users: np.ndarray, seen: np.ndarray, k: int, size: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """The CPU's own, which writes no scores. It takes many batches at a time, since it holds only their lists."""
    from ops_ascend.backends.cpu.search import Panels

    queries, rows, bias = (x.detach().float().numpy() for x in factors)
    panels, step = Panels(rows, bias), size * max(1, min(KERNEL_USERS, KERNEL_USERS * 64 // k) // size)
    _, hidden, starts = items_of(seen, users, 1)
    for first in range(0, len(users), step):
        found = panels.best(queries[users[first : first + step]], k, starts[first : first + step + 1], hidden, None)
        yield from zip(*(torch.from_numpy(x).split(size) for x in found), strict=True)


def rank_items(
    factors: Factors,
    users: np.ndarray,
    seen: np.ndarray,
    k: int,
    batch_size: int | None = None,
    whole_batches: bool = False,
    added: Added | None = None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield (scores, items), each (batch, min(k, items)), for `users` in turn. Nothing waits for the host.

    Args:
        factors: user vectors, item vectors and item biases; a score is user·item + bias.
        users: (n,) indices.
        seen: sorted (user, item) pairs to leave out. Where a user runs out of items, scores are -inf.
        whole_batches: whether to pad each product to the batch size, so that no score depends on the other users.
        added: more scores.
    """
    num_items = len(factors[1])
    size = batch_size or users_per_batch(num_items, added is not None)
    if (
        added is None
        and ops.backend_name(factors[0].device) == "cpu"
        and len(users) * factors[1].numel() >= KERNEL_WORK
    ):
        yield from _by_kernel(factors, users, seen, min(k, num_items), size)
        return
    more = added(users, size) if added else None
    for scores in score_batches(factors, users, seen, size, whole_batches):
        if more:
            scores[:, :num_items].add_(next(more))
        yield top_k(scores, min(k, num_items))
