"""Each user's best items, and how they fare against those held out."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.interactions import Interactions, distinct_pairs
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.reporting.progress import tracking
from trainer.tasks.evaluator import require_finite
from trainer.tasks.ranking.metrics import metrics_from_ranks, ranks_in_lists
from trainer.tasks.ranking.top_k import rank_items, users_per_batch

Factors = tuple[Tensor, Tensor, Tensor]
ENTRIES = 2**19  # of the lists, brought to the host at a time


def best_items(
    factors: Factors, users: np.ndarray, seen: np.ndarray, k: int, batch_size: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Chunks of users, with their scores and items. Where a user runs out of items, those are -1."""
    require_finite(*factors)
    size = batch_size or users_per_batch(len(factors[1]))
    done, held = 0, []
    with tracking(rank_items(factors, users, seen, k, size), math.ceil(len(users) / size), "ranking") as batches:
        for batch in batches:
            held.append(batch)
            if len(held) * batch[0].numel() >= ENTRIES or done + len(held) * size >= len(users):
                scores, items = (torch.cat(parts).cpu().numpy() for parts in zip(*held, strict=True))
                yield users[done : done + len(items)], scores, np.where(scores > -math.inf, items, -1)
                done, held = done + len(items), []


def seen_before(data: Interactions, split: str) -> np.ndarray:
    return data.train if split == "valid" or not len(data.valid) else distinct_pairs(data.train, data.valid)


def rank_held_out(factors: Factors, data: Interactions, split: str, settings: Eval, world: World) -> dict[str, float]:
    """Ranks take whole batches of users, so each user counts once and gets the scores that one rank would give."""
    held_out, size = getattr(data, split), settings.batch_size or users_per_batch(data.num_items)
    users = np.unique(held_out[:, 0])
    mine = world.share(math.ceil(len(users) / size))
    ranks, best = [np.empty(0)], np.full(data.num_items + 1, np.inf)  # the last entry takes the padding
    for chunk, _, items in best_items(
        factors, users[mine.start * size : mine.stop * size], seen_before(data, split), max(settings.ks), size
    ):
        first, stop = np.searchsorted(held_out[:, 0], [chunk[0], chunk[-1] + 1])
        ranks.append(ranks_in_lists(held_out[first:stop], chunk, items))
        np.minimum.at(best, items.ravel(), np.tile(np.arange(1.0, items.shape[1] + 1), len(items)))
    all_ranks, bests = zip(*world.gather((np.concatenate(ranks), best[:-1])), strict=True)
    return metrics_from_ranks(held_out[:, 0], np.concatenate(all_ranks), np.min(bests, 0), settings.ks)
