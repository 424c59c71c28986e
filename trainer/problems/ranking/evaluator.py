"""Measure a ranking model over all items, and compare it with recommending the most popular items."""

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
from trainer.problems.ranking.time_signals import RECENT_FRACTION, TimeSignals
from trainer.problems.shared.logs.evaluator import ENTRIES, ListEvaluator
from trainer.problems.shared.logs.metrics import metric_names


class RankingEvaluator(ListEvaluator[Ranker, Interactions]):
    """Measures a ranking model's top-k recommendations on held-out pairs, by metrics such as recall and NDCG.

    Args:
        timing: the strength and the half-life of each time-aware signal (transitions, repeat, trend and recency). The
            signals that are on add to the model's scores.
    """

    baseline_name = "most popular"

    def __init__(self, model: Ranker, data: Interactions, world: World, timing: Timing) -> None:
        super().__init__(model, data, world)
        self.timing = timing

    def with_timing(self, timing: Timing) -> Self:
        """Return an evaluator of the same model and data, with other settings of the time-aware signals.

        Args:
            timing: the strength and the half-life of each time-aware signal (transitions, repeat, trend and recency).
        """
        other = copy.copy(self)
        other.timing = timing
        return other

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        """Return the names of the ranking metrics at the cutoffs `ks`. Recall at the first cutoff is the default."""
        return metric_names(ks)

    def time_signals(self, base_scorer: Scorer) -> TimeSignals:
        """Return the time-aware signals for `base_scorer`, the part of the model's scorer that has the vectors."""
        return TimeSignals(base_scorer, self.list_maker, self.model.links())

    def with_time_signals(self, scorer: Scorer) -> Scorer:
        """Return the scorer with the time-aware signals added, as this evaluator's `timing` sets them."""
        return scorer.wrap_vector_scorer(lambda base_scorer: self.time_signals(base_scorer).scorer(self.timing))

    def scorer(self) -> Scorer:
        """Return the model's scorer with the time-aware signals added."""
        return self.with_time_signals(self.model.scorer())

    def measure(self, split: str, settings: Eval) -> Evaluation:
        """Return the model's ranking metrics on the split "valid" or "test"."""
        return self.ranking_evaluations(self.scorer(), split, settings)[0]

    def _popularity_metrics(self, settings: Eval, counts: np.ndarray | None) -> dict[str, float]:
        """Return the test metrics of recommending the items with the highest `counts`, by default in training."""

        def top_items(users: np.ndarray, k: int, excluded: np.ndarray) -> np.ndarray:
            return self.list_maker.most_popular(np.arange(len(users)), k, excluded, None, counts)

        # No device computes here, so a batch may be as large as a chunk can be.
        accumulators = self._accumulate_metrics("test", settings.ks, ENTRIES, top_items)
        return accumulators[0].metrics(self.world)

    def baseline(self, settings: Eval) -> dict[str, float]:
        """Return the test metrics of recommending the items that have the most training pairs."""
        return self._popularity_metrics(settings, None)

    def recent_baseline(self, settings: Eval) -> dict[str, float]:
        """Return the test metrics of recommending the items that were most popular lately. The data must have times.

        An interaction's weight halves with every fiftieth of the training period that it is old.
        """
        training_log = self.list_maker.log
        first, last = training_log.span
        half_life = RECENT_FRACTION * (last - first)
        if half_life == 0:  # all times are equal, so nothing decays
            half_life = np.inf
        return self._popularity_metrics(settings, training_log.counts(half_life))
