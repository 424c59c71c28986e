"""The signal that adds a graph filter's scores to a model's."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import Scorer
from gnn_ascend.models.signals.signal import DenseSignal, TermWeights
from ops_ascend.graph.indexing import assign
from ops_ascend.runtime.transfer import upload

NUM_BEST = 20  # the mean of this many of a user's best filter scores is the unit of all their filter scores
MIN_UNIT = 1e-6  # a user whose best scores are below this has only rounding noise, and gets zeros


class FilterBlend(DenseSignal):
    """Adds a graph filter's scores, divided by the mean of the user's 20 best outside their history.

    The division lets one weight suit histories of any length. The variant "plain" is that quotient, and "root" is the
    square root of its positive part.
    """

    name = "blend"
    variants = ("plain", "root")
    decays = False
    first_guess = 0.2

    def why_unavailable(self) -> str | None:
        """Return a reason unless the model has a graph filter."""
        return "on this model; lightgcn_filtered has a filter" if self.inputs.graph_filter is None else None

    @property
    def _filter(self) -> Scorer:
        assert self.inputs.graph_filter is not None
        return self.inputs.graph_filter

    def _scaled_scores(self, histories: Histories) -> Tensor:
        """Return the filter's (users, num_items) scores, divided by the mean of each user's best unseen ones."""
        scores = self._filter.scores(self._filter.queries(histories)).contiguous()
        num_items = scores.shape[1]
        seen = upload(torch.from_numpy(histories.lists.rows() * num_items + histories.lists.items), scores.device)
        unseen_scores = assign(scores.view(-1).clone(), seen, 0.0).view_as(scores)
        best_scores = unseen_scores.topk(min(NUM_BEST, num_items), sorted=False).values
        units = best_scores.clamp(min=0).mean(1, keepdim=True)
        return scores.mul_(torch.where(units > MIN_UNIT, units.reciprocal(), 0.0))

    def scores(self, histories: Histories, terms: TermWeights) -> Tensor:
        """Return the weighted sum of the terms, (users, num_items). The filter runs once for a batch."""
        scaled = histories.cached("filter scores", lambda: self._scaled_scores(histories))
        total = torch.zeros_like(scaled)
        for term, weight in terms.items():
            total.add_(scaled if term.variant == "plain" else scaled.clamp(min=0).sqrt_(), alpha=weight)
        return total

    def sources(self, histories: Histories, terms: TermWeights, item: int) -> np.ndarray | None:
        """Divide the signal among the one user's items, in proportion to what each gives `item` through the filter."""
        linear_parts = self._filter.sources(histories, item)
        if linear_parts is None or linear_parts.sum() == 0:
            return None
        value = self.pair_values(histories, terms, np.zeros(1, np.int64), np.array([item]))
        return value * linear_parts / linear_parts.sum()
