"""Measure a ranking model over all items, and compare it with recommending the most popular items."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.models.base import Ranker
from gnn_ascend.models.scorers import Scorer
from gnn_ascend.models.signals.settings import SignalSettings
from gnn_ascend.models.signals.trend import RECENT_FRACTION
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluation
from trainer.problems.ranking.signal_set import SignalSet, signal_inputs
from trainer.problems.shared.logs.cases import Cases
from trainer.problems.shared.logs.evaluator import ENTRIES, ListEvaluator
from trainer.problems.shared.logs.metrics import metric_names


class RankingEvaluator(ListEvaluator[Ranker, Interactions]):
    """Measures a ranking model's top-k recommendations, with metrics such as recall and NDCG.

    Attributes:
        signal_settings: the settings of the signals, such as recency and content, that add to the model's scores.
        num_trained_items: the number of items that the model has weights for. Data from `with_data` may have more.
    """

    baseline_name = "most popular"

    def __init__(self, model: Ranker, data: Interactions, world: World, signal_settings: SignalSettings) -> None:
        super().__init__(model, data, world)
        self.signal_settings = signal_settings
        self.num_trained_items = data.num_items

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        """Return the names of the ranking metrics at the cutoffs `ks`. Recall at the first cutoff is the default."""
        return metric_names(ks)

    def monitored(self, settings: Eval) -> str:
        """Return the metric that chooses the best epoch: `eval.monitor`, or else recall, or MRR for sessions."""
        if self.data.sessions and settings.monitor is None:
            return f"mrr@{settings.ks[0]}"
        return self.monitor(settings)

    def signals(self) -> SignalSet:
        """Return the signals that can add to the model's scores, as it is trained so far. All ranks must call it."""
        inputs = signal_inputs(self.model, self.list_maker, self.catalogue, self.num_trained_items)
        return SignalSet(inputs, self.signal_settings, self.model, is_validated=len(self.data.valid) > 0)

    def scorer(self) -> Scorer:
        """Return the model's scorer with the signals added."""
        signals = self.signals()
        return signals.scorer(signals.weights())

    def measure(self, split: str, settings: Eval) -> Evaluation:
        """Return the model's ranking metrics on the split "valid" or "test"."""
        return self.evaluate_scorer(self.scorer(), split, settings)

    @torch.no_grad()
    def validate(self, settings: Eval) -> Evaluation:
        """Return the ranking metrics of about `eval.sample` validation users, the same after each epoch, or of all."""
        evaluation = self.evaluate_scorer(self.scorer(), "valid", settings, settings.sample)
        metrics, intervals = self.world.broadcast((evaluation.metrics, evaluation.intervals))
        return Evaluation(metrics, intervals=intervals)

    def _popularity_metrics(self, settings: Eval, counts: np.ndarray | None) -> dict[str, float]:
        """Return the test metrics of recommending the items with the highest `counts`, by default in training."""

        def top_items(cases: Cases, k: int) -> np.ndarray:
            return self.list_maker.most_popular(np.arange(len(cases.users)), k, cases.excluded, None, counts)

        # No device computes here, so a batch may be as large as a chunk can be.
        return self._evaluate_lists("test", settings.ks, ENTRIES, top_items).metrics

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
