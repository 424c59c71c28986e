"""The signal that favours the items that are popular now."""

from __future__ import annotations

import numpy as np

from gnn_ascend.models.signals.decay import HalfLife
from gnn_ascend.models.signals.recency import why_times_cannot_fold
from gnn_ascend.models.signals.signal import BiasSignal, Term, TermWeights

PSEUDO_COUNT = 0.1  # is added to an item's recent count, so that a count of 0 has a finite logarithm
RECENT_FRACTION = 1 / 50  # of the training period, which counts as recent: a week of a year
FRACTIONS_TO_FIT = (1 / 200, RECENT_FRACTION, 1 / 12, 1 / 3)
MIN_RECENT_USERS = 30  # with fewer, a trend would be a few users' own tastes, and a refit would have other ones


class Trend(BiasSignal):
    """Adds log(an item's recent count + 0.1) to its bias. An interaction counts half for each half-life of its age.

    The variant "plain" counts all interactions. The variant "first" counts only each user's first with the item, and so
    favours what is winning new users over what the same users keep buying.
    """

    name = "trend"
    variants = ("plain", "first")
    first_guess = 0.05

    def why_unavailable(self) -> str | None:
        """Return a reason unless the log has times and the model ranks by vectors."""
        return why_times_cannot_fold(self.inputs)

    def half_lives(self) -> list[HalfLife]:
        """Return 1/200, 1/50, 1/12 and 1/3 of the training period, each stretched to reach the latest 30 users."""
        inputs = self.inputs
        shortest = inputs.log.age_of_latest_users(MIN_RECENT_USERS)
        lengths = [max(inputs.fraction_of_period(fraction).length, shortest) for fraction in FRACTIONS_TO_FIT]
        return list(dict.fromkeys(map(inputs.half_life_in_time, lengths)))

    def default_half_life(self) -> HalfLife:
        """Return 1/50 of the training period."""
        return self.inputs.fraction_of_period(RECENT_FRACTION)

    def terms_to_fit(self, half_lives: list[HalfLife]) -> list[Term]:
        """Return both variants at each of these half-lives, or only one if no repeats tell them apart."""
        terms = super().terms_to_fit(half_lives)
        return [term for term in terms if term.variant == "plain" or self.inputs.log.has_repeats]

    def _counts(self, term: Term) -> np.ndarray:
        return self.inputs.log.counts(term.half_life.length, only_first=term.variant == "first")

    def bias(self, terms: TermWeights) -> np.ndarray:
        """Return the weighted sum of each term's log recent counts, in the model's `score_unit`, (num_items,)."""
        log_counts = sum(weight * np.log(self._counts(term) + PSEUDO_COUNT) for term, weight in terms.items())
        return np.asarray(self.inputs.score_unit * log_counts, np.float32)  # type: ignore[operator]

    def recent_counts(self, terms: TermWeights) -> np.ndarray:
        """Return the weighted sum of the terms' (num_items,) recent counts, which orders items for an unknown user."""
        return np.sum([weight * self._counts(term) for term, weight in terms.items()], 0)
