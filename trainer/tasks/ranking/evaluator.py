"""Ranking metrics over all items, beside those of the most popular ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.models.base import (
    RankingArguments,
    RankingModel,
)
from trainer.config.settings import Eval
from trainer.tasks.evaluator import Evaluator
from trainer.tasks.ranking.lists import rank_held_out, seen_before
from trainer.tasks.ranking.metrics import (
    best_ranks_in_order,
    metric_names,
    metrics_from_ranks,
    most_popular,
    ranks_in_order,
)


class RankingEvaluator(Evaluator[RankingModel, Interactions]):
    baseline_name = "most popular"

    @staticmethod
    def arguments(data: Interactions) -> RankingArguments:
        return RankingArguments(data.num_users, data.num_items, *torch.tensor(data.train).long().unbind(1))

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return metric_names(ks)

    def measure(self, split: str, settings: Eval) -> dict[str, float]:
        return rank_held_out(self.model.factors(), self.data, split, settings, self.world)

    def baseline(self, settings: Eval) -> dict[str, float]:
        data = self.data
        seen, order = seen_before(data, "test"), most_popular(data.train, data.num_items)
        best = best_ranks_in_order(np.unique(data.test[:, 0]), seen, order, max(settings.ks))
        return metrics_from_ranks(data.test[:, 0], ranks_in_order(data.test, seen, order), best, settings.ks)

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        users, items, _ = self.model.factors()
        return {"user": (self.data.user_ids, users), "item": (self.data.item_ids, items)}
