"""Apply `Timing` to a model's scorer. Which of its parts can apply follows from the data and the model."""

from __future__ import annotations

from gnn_ascend.models.scorers import DotProduct, Scorer
from gnn_ascend.models.signals.recency_and_trend import TimeAwareScorer
from gnn_ascend.models.signals.repeats import Repeats
from gnn_ascend.models.signals.timing import HalfLife, Timing, score_unit
from gnn_ascend.models.signals.transitions import Transitions, TransitionTable
from trainer.problems.shared.logs.lists import ListMaker

PARTS = ("transitions", "repeat", "trend", "recency")
KEYS_OF = {part: [part, f"{part}_half_life", *["bias_share"] * (part == "trend")] for part in PARTS}
RECENT_SHARE = 1 / 50  # of a log's span: a week of a year
# Where nothing validates, the parts that the user has asked for by the model or the dataset still apply.
UNCHOSEN = {"transitions": 0.5, "repeat": 1.0, "bias_share": 1.0}


class Timer:
    def __init__(self, plain: Scorer, lists: ListMaker, links: TransitionTable | None) -> None:
        """`plain` is the part of a model's scorer that has the vectors, if any has."""
        self.plain, self.lists, self.links, data = plain, lists, links, lists.data
        timed = data.has("times") and type(plain) is DotProduct
        can = {"transitions": links is not None, "repeat": data.repeats, "trend": timed, "recency": timed}
        self.parts = [part for part in PARTS if can[part]]
        self._unit = score_unit(factors) if self.parts and (factors := plain.factors()) else 1.0

    def span(self, share: float) -> str:
        """That share of the log's time, as a half-life."""
        first, last = self.lists.log.span
        unit = "step" if self.lists.data.times_are_order else "second"
        return str(HalfLife((last - first) * share or 1, unit))

    def half_life(self, timing: Timing, part: str) -> str:
        if (given := getattr(timing, f"{part}_half_life")) != "auto":
            return given
        return {"trend": self.span(RECENT_SHARE), "repeat": self.span(1 / 4)}.get(part, "4items")

    def strength(self, timing: Timing, key: str) -> float:
        return UNCHOSEN.get(key, 0.0) if (given := getattr(timing, key)) == "auto" else given

    def scorer(self, timing: Timing) -> Scorer:
        on = {part: x for part in self.parts if (x := self.strength(timing, part))}
        lives, scorer = {part: HalfLife.parse(self.half_life(timing, part)) for part in on}, self.plain
        if isinstance(scorer, DotProduct) and ("recency" in on or "trend" in on):
            recency = (on["recency"], lives["recency"]) if "recency" in on else None
            counts = self.lists.log.counts(lives["trend"].length) if "trend" in on else None
            trend = None if counts is None else (on["trend"], self.strength(timing, "bias_share"), counts)
            scorer = TimeAwareScorer(scorer, recency, trend, self.lists.everyone)
        if self.links is not None and "transitions" in on:
            scorer = Transitions(scorer, on["transitions"] * self._unit, lives["transitions"], self.links)
        return Repeats(scorer, on["repeat"] * self._unit, lives["repeat"]) if "repeat" in on else scorer
