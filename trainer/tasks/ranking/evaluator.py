"""Ranking metrics over all items, beside those of the most popular ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.models.base import BlendedModel, HistoryModel, Ranker, RankingArguments
from trainer.config.settings import Eval
from trainer.tasks.evaluator import Evaluator
from trainer.tasks.ranking.from_histories import FromHistories
from trainer.tasks.ranking.lists import rank_held_out, seen_before
from trainer.tasks.ranking.metrics import (
    best_ranks_in_order,
    metric_names,
    metrics_from_ranks,
    most_popular,
    ranks_in_order,
)


class RankingEvaluator(Evaluator[Ranker, Interactions]):
    baseline_name = "most popular"

    @staticmethod
    def arguments(data: Interactions) -> RankingArguments:
        return RankingArguments(data.num_users, data.num_items, *torch.tensor(data.train).long().unbind(1))

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return metric_names(ks)

    def measure(self, split: str, settings: Eval) -> dict[str, float]:
        return rank_held_out(self.model.factors(), self.data, split, settings, self.world, self.added(self.data.train))

    def added(self, histories: np.ndarray) -> FromHistories | None:
        """What the model adds to its vectors' scores, for users with those sorted pairs."""
        if not getattr(self.model, "reads_histories", False):
            return None
        if isinstance(self.model, BlendedModel) and not float(self.model.blend):
            return None
        return FromHistories(self.model.history_scores, histories, self.data.num_items, self.world.device)

    def baseline(self, settings: Eval) -> dict[str, float]:
        data = self.data
        seen, order = seen_before(data, "test"), most_popular(data.train, data.num_items)
        best = best_ranks_in_order(np.unique(data.test[:, 0]), seen, order, max(settings.ks))
        return metrics_from_ranks(data.test[:, 0], ranks_in_order(data.test, seen, order), best, settings.ks)

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        if isinstance(self.model, HistoryModel):
            return {}
        users, items, _ = self.model.factors()
        return {"user": (self.data.user_ids, users), "item": (self.data.item_ids, items)}
