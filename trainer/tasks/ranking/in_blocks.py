"""Ranking metrics from a block of users at a time, so that the pairs can stay on disk."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Splits, distinct_pairs
from trainer.config.settings import Eval
from trainer.tasks.ranking.evaluator import RankingEvaluator
from trainer.tasks.ranking.lists import Tally, best_items
from trainer.tasks.ranking.metrics import best_ranks_in_order, metric_names, metrics_from_ranks, ranks_in_order

# From held-out pairs, their users and what those have seen: each pair's rank, and each item's best.
Ranks = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class BlockEvaluator(RankingEvaluator):
    """The model's `factors` have the vectors of `users`, on the device or the host."""

    @property
    def users(self) -> range:
        return range(self.data.num_users)

    def _item_counts(self) -> np.ndarray:
        return self.data.degrees(1)

    def _averaged(self, split: str, ks: Sequence[int], ranks_of: Ranks) -> dict[str, float]:
        def seen(block: Splits) -> np.ndarray:
            return block.train if split == "valid" else distinct_pairs(block.train, block.valid)

        sums, count, best = np.zeros(len(metric_names(ks))), 0, np.full(self.data.num_items, np.inf, np.float32)
        for block in self.data.blocks(self.users):
            if len(held_out := np.array(getattr(block, split))):
                users = np.unique(held_out[:, 0])
                ranks, reached = ranks_of(held_out, users, seen(block))
                sums += len(users) * np.array([*metrics_from_ranks(held_out[:, 0], ranks, reached, ks).values()])
                count, best = count + len(users), np.minimum(best, reached, dtype=np.float32)
            disk.release()
        all_sums, counts, bests = zip(*self.world.gather((sums, count, best)), strict=True)
        means = dict(zip(metric_names(ks), (np.sum(all_sums, 0) / sum(counts)).tolist(), strict=True))
        return means | {f"coverage@{k}": float((np.min(bests, 0) <= k).mean()) for k in ks}

    def measure(self, split: str, settings: Eval) -> dict[str, float]:
        vectors, items, bias = self.model.factors()

        def ranks_of(held_out: np.ndarray, users: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            first, tally = int(users[0]), Tally(held_out, len(items))
            theirs = vectors[first - self.users.start : users[-1] + 1 - self.users.start].to(items.device)
            seen = seen - np.array([first, 0], np.int32)
            for chunk, _, lists in best_items(
                (theirs, items, bias), users - first, seen, max(settings.ks), settings.batch_size
            ):
                tally.add(chunk + first, lists)
            return np.concatenate(tally.ranks), tally.best[:-1]

        return self._averaged(split, settings.ks, ranks_of)

    def baseline(self, settings: Eval) -> dict[str, float]:
        order, k = np.argsort(-self._item_counts(), kind="stable"), max(settings.ks)

        def ranks_of(held_out: np.ndarray, users: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return ranks_in_order(held_out, seen, order), best_ranks_in_order(users, seen, order, k)

        return self._averaged("test", settings.ks, ranks_of)
