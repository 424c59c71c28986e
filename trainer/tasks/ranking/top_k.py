"""Full ranking: each user's best items among all that they have not seen, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

BLOCK = 32  # items that one maximum stands for
SCORES = 2**26  # held at a time, unless the batch size is given
MAX_BATCH = 256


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


def users_per_batch(num_items: int) -> int:
    return max(1, min(MAX_BATCH, SCORES // num_items))


def rank_items(
    factors: tuple[Tensor, Tensor, Tensor],
    users: np.ndarray,
    seen: np.ndarray,
    k: int,
    batch_size: int | None = None,
    whole_batches: bool = False,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield (scores, items), each (batch, min(k, items)), for `users` in turn. Nothing waits for the host.

    Args:
        factors: user vectors, item vectors and item biases; a score is user·item + bias.
        users: (n,) indices.
        seen: sorted (user, item) pairs to leave out. Where a user runs out of items, scores are -inf.
        whole_batches: whether to pad each product to the batch size, so that no score depends on the other users.
    """
    user_vectors, item_vectors, bias = (x.detach().float() for x in factors)
    device, num_items = user_vectors.device, len(item_vectors)
    width = -(-num_items // BLOCK) * BLOCK
    batch_size = batch_size or users_per_batch(num_items)
    batch_size = batch_size if whole_batches else min(batch_size, max(1, len(users)))
    # The bias is one more column of the product, which saves a pass over the scores.
    items = item_vectors.new_zeros(width, item_vectors.shape[1] + 1)
    items[:num_items, :-1], items[:num_items, -1] = item_vectors, bias

    starts, stops = (np.searchsorted(seen[:, 0], users, side) for side in ("left", "right"))
    offsets = np.concatenate([[0], np.cumsum(stops - starts)])
    rows = np.repeat(np.arange(len(users)), stops - starts)
    hidden = rows % batch_size * width + seen[starts[rows] + np.arange(len(rows)) - offsets[rows], 1]
    hidden_cells, user_rows = torch.tensor(hidden, device=device), torch.tensor(users, device=device).long()

    buffer = items.new_empty(batch_size, width)
    for first in range(0, len(users), batch_size):
        last = min(first + batch_size, len(users))
        batch = torch.nn.functional.pad(
            user_vectors.index_select(0, user_rows[first:last]),
            (0, 1, 0, (batch_size - last + first) * whole_batches),
            value=1.0,
        )
        scores = torch.mm(batch, items.T, out=buffer[: len(batch)])[: last - first]
        scores[:, num_items:].fill_(-math.inf)
        scores.view(-1).index_fill_(0, hidden_cells[offsets[first] : offsets[last]], -math.inf)
        yield top_k(scores, min(k, num_items))
