"""Ranking metrics over all items, beside those of the most popular items."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.models.base import Ranker
from gnn_ascend.models.scorers import Scorer
from gnn_ascend.models.signals.timing import Timing
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluation
from trainer.problems.ranking.timed import RECENT_SHARE, Timer
from trainer.problems.shared.logs.evaluator import ENTRIES, ListEvaluator
from trainer.problems.shared.logs.metrics import metric_names


class RankingEvaluator(ListEvaluator[Ranker, Interactions]):
    """Measures a ranker's recommendations, with the signals of time that `timing` turns on."""

    baseline_name = "most popular"

    def __init__(self, model: Ranker, data: Interactions, world: World, timing: Timing) -> None:
        super().__init__(model, data, world)
        self.timing = timing

    def with_timing(self, timing: Timing) -> Self:
        """Return an evaluator of the same model and data with other settings of the signals."""
        other = copy.copy(self)
        other.timing = timing
        return other

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return metric_names(ks)

    def timer(self, plain: Scorer) -> Timer:
        """Return what adds the signals of time to `plain`, the part of the model's scorer that has the vectors."""
        return Timer(plain, self.lists, self.model.links())

    def timed(self, scorer: Scorer) -> Scorer:
        """Return the scorer with the signals of time added."""
        return scorer.wrapped(lambda plain: self.timer(plain).scorer(self.timing))

    def scorer(self) -> Scorer:
        return self.timed(self.model.scorer())

    def measure(self, split: str, settings: Eval) -> Evaluation:
        return self.ranking_evaluations(self.scorer(), split, settings)[0]

    def _popular_metrics(self, settings: Eval, counts: np.ndarray | None) -> dict[str, float]:
        """Return the test metrics of the items with the highest `counts`, by default their training counts."""

        def lists_of(users: np.ndarray, k: int, hidden: np.ndarray) -> np.ndarray:
            return self.lists.most_popular(np.arange(len(users)), k, hidden, None, counts)

        return self._measured("test", settings.ks, ENTRIES, lists_of)[0].metrics(self.world)

    def baseline(self, settings: Eval) -> dict[str, float]:
        return self._popular_metrics(settings, None)

    def recent_baseline(self, settings: Eval) -> dict[str, float]:
        """Return the test metrics of the recently popular items, for a log with times."""
        first, last = self.lists.log.span
        half_life = RECENT_SHARE * (last - first) or np.inf
        return self._popular_metrics(settings, self.lists.log.counts(half_life))
