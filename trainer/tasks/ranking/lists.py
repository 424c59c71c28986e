"""Each user's best items, and how they fare against those held out."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from gnn_ascend.data.interactions import Interactions, distinct_pairs
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.reporting.progress import tracking
from trainer.tasks.evaluator import require_finite, require_no_nan
from trainer.tasks.ranking.metrics import metrics_from_ranks, ranks_in_lists
from trainer.tasks.ranking.top_k import Added, Factors, rank_items, users_per_batch

ENTRIES = 2**19  # of the lists, brought to the host at a time


def best_items(
    factors: Factors, users: np.ndarray, seen: np.ndarray, k: int, batch_size: int | None, added: Added | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Chunks of users, with their scores and items. Where a user runs out of items, those are -1."""
    require_finite(*factors)
    size = batch_size or users_per_batch(len(factors[1]), added is not None)
    done, held = 0, []
    ranked = rank_items(factors, users, seen, k, size, added=added)
    with tracking(ranked, math.ceil(len(users) / size), "ranking") as batches:
        for batch in batches:
            held.append(batch)
            if len(held) * batch[0].numel() >= ENTRIES or done + len(held) * size >= len(users):
                scores, items = (torch.cat(parts).cpu().numpy() for parts in zip(*held, strict=True))
                require_no_nan(scores)
                yield users[done : done + len(items)], scores, np.where(scores > -math.inf, items, -1)
                done, held = done + len(items), []


def seen_before(data: Interactions, split: str) -> np.ndarray:
    return data.train if split == "valid" or not len(data.valid) else distinct_pairs(data.train, data.valid)


class Tally:
    """The metrics of lists that come in chunks, in the order of the sorted `held_out` pairs."""

    def __init__(self, held_out: np.ndarray, num_items: int) -> None:
        self.held_out, self.ranks = held_out, [np.empty(0)]
        self.best = np.full(num_items + 1, np.inf)  # the last entry takes the padding

    def add(self, users: np.ndarray, items: np.ndarray) -> None:
        first, stop = np.searchsorted(self.held_out[:, 0], [users[0], users[-1] + 1])
        self.ranks.append(ranks_in_lists(self.held_out[first:stop], users, items))
        np.minimum.at(self.best, items.ravel(), np.tile(np.arange(1.0, items.shape[1] + 1), len(items)))

    def metrics(self, ks: Sequence[int], world: World) -> dict[str, float]:
        ranks, bests = zip(*world.gather((np.concatenate(self.ranks), self.best[:-1])), strict=True)
        return metrics_from_ranks(self.held_out[:, 0], np.concatenate(ranks), np.min(bests, 0), ks)


def share_of(users: np.ndarray, size: int, world: World) -> np.ndarray:
    """Ranks take whole batches of users, so each user counts once and gets the scores that one rank would give."""
    mine = world.share(math.ceil(len(users) / size))
    return users[mine.start * size : mine.stop * size]


def rank_held_out(
    factors: Factors, data: Interactions, split: str, settings: Eval, world: World, added: Added | None = None
) -> dict[str, float]:
    tally = Tally(getattr(data, split), data.num_items)
    size = settings.batch_size or users_per_batch(data.num_items, added is not None)
    users = share_of(np.unique(tally.held_out[:, 0]), size, world)
    for chunk, _, items in best_items(factors, users, seen_before(data, split), max(settings.ks), size, added):
        tally.add(chunk, items)
    return tally.metrics(settings.ks, world)
