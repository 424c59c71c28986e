"""Add the time-aware signals that `Timing` describes to a model's scorer.

There are four signals, each with a strength and a half-life. The data and the model decide which can apply.
- transitions: boosts items that have often followed the user's latest items.
- repeat: boosts items that the user has had recently.
- trend: adds an item's recent popularity to its bias.
- recency: moves a user's vector toward the user's latest items.
"""

from __future__ import annotations

from gnn_ascend.models.scorers import DotProduct, Scorer
from gnn_ascend.models.signals.recency_and_trend import TimeAwareScorer
from gnn_ascend.models.signals.repeats import Repeats
from gnn_ascend.models.signals.timing import HalfLife, Timing, score_unit
from gnn_ascend.models.signals.transitions import Transitions, TransitionTable
from trainer.problems.shared.logs.lists import ListMaker

# Each signal's fields of `Timing`. Validation chooses the signals in this order.
SETTINGS_OF_SIGNAL = {
    "transitions": ["transitions", "transitions_half_life"],
    "repeat": ["repeat", "repeat_half_life"],
    "trend": ["trend", "trend_half_life", "bias_share"],
    "recency": ["recency", "recency_half_life"],
}
RECENT_FRACTION = 1 / 50  # of the training period, which counts as recent: a week of a year
# What "auto" means until validation has chosen. Transitions and repeats are on, because the user has asked for them
# by the model or the dataset. Trend and recency are off.
DEFAULT_STRENGTHS = {"transitions": 0.5, "repeat": 1.0, "bias_share": 1.0}


class TimeSignals:
    """Wraps a model's scorer with time-aware signals (transitions, repeat, trend, recency), for any settings of them.

    Args:
        base_scorer: the part of the model's scorer that has the vectors, or all of it if no part has any.
        list_maker: supplies the data and the users' histories.
        transitions: the model's table of which items follow which, if it has one.

    Attributes:
        available: the names of the signals that can apply to this model and data.
    """

    def __init__(self, base_scorer: Scorer, list_maker: ListMaker, transitions: TransitionTable | None) -> None:
        self.base_scorer = base_scorer
        self.list_maker = list_maker
        self.transitions = transitions
        data = list_maker.data
        has_times_and_vectors = data.has_column("times") and type(base_scorer) is DotProduct
        can_apply = {
            "transitions": transitions is not None,
            "repeat": data.repeats,
            "trend": has_times_and_vectors,
            "recency": has_times_and_vectors,
        }
        self.available = [signal for signal in SETTINGS_OF_SIGNAL if can_apply[signal]]
        # Boosts are scaled to the size of the model's scores, so that one strength suits any model.
        factors = base_scorer.factors() if self.available else None
        self._score_unit = 1.0 if factors is None else score_unit(factors)

    def fraction_of_period(self, fraction: float) -> str:
        """Return a fraction of the training data's time span, written as a half-life such as "7days"."""
        first, last = self.list_maker.log.span
        length = (last - first) * fraction
        if length == 0:  # all times are equal, but a half-life must be positive
            length = 1
        unit = "step" if self.list_maker.data.times_are_order else "second"
        return str(HalfLife(length, unit))

    def half_life(self, timing: Timing, signal: str) -> str:
        """Return the half-life of one time-aware signal as text, such as "4items" or "7days".

        For "auto" it is 1/50 of the training period for "trend", 1/4 of it for "repeat", and otherwise "4items".

        Args:
            timing: the settings of all signals.
            signal: "transitions", "repeat", "trend" or "recency".
        """
        half_life = getattr(timing, f"{signal}_half_life")
        if half_life != "auto":
            return half_life
        if signal == "trend":
            return self.fraction_of_period(RECENT_FRACTION)
        if signal == "repeat":
            return self.fraction_of_period(1 / 4)
        return "4items"

    def strength(self, timing: Timing, key: str) -> float:
        """Return the weight of one time-aware signal in the scores, with "auto" replaced by its default.

        Args:
            timing: the settings of all signals.
            key: "transitions" (by default 0.5), "repeat" (1), "trend" (0) or "recency" (0). It may also be "bias_share"
                (1), the share of the model's own item bias that is kept beside the trend.
        """
        strength = getattr(timing, key)
        if strength == "auto":
            return DEFAULT_STRENGTHS.get(key, 0.0)
        return strength

    def scorer(self, timing: Timing) -> Scorer:
        """Return the model's scorer with each time-aware signal added that suits the data and has a strength above 0.

        Args:
            timing: the strength and the half-life of each time-aware signal (transitions, repeat, trend and recency).
        """
        strengths = {signal: self.strength(timing, signal) for signal in self.available}
        active = [signal for signal in self.available if strengths[signal] != 0]
        half_lives = {signal: HalfLife.parse(self.half_life(timing, signal)) for signal in active}

        scorer = self.base_scorer
        if isinstance(scorer, DotProduct) and ("recency" in active or "trend" in active):
            recency = None
            if "recency" in active:
                recency = (strengths["recency"], half_lives["recency"])
            trend = None
            if "trend" in active:
                recent_counts = self.list_maker.log.counts(half_lives["trend"].length)
                trend = (strengths["trend"], self.strength(timing, "bias_share"), recent_counts)
            scorer = TimeAwareScorer(scorer, recency, trend, self.list_maker.all_histories)
        if self.transitions is not None and "transitions" in active:
            boost = strengths["transitions"] * self._score_unit
            scorer = Transitions(scorer, boost, half_lives["transitions"], self.transitions)
        if "repeat" in active:
            scorer = Repeats(scorer, strengths["repeat"] * self._score_unit, half_lives["repeat"])
        return scorer
