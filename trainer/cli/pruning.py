"""Stop a search's hopeless trials early, by Vizier's median rule (Golovin et al., KDD 2017) at the best quartile."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field

from trainer.config.settings import LOWER_IS_BETTER

Curve = list[tuple[int, float]]  # after each validation: the epoch, and the best value so far
RIVALS = 3  # that must have finished
GRACE = 0.2  # of their epochs, before which no trial is judged


class Hopeless(Exception):
    """Its argument is the trial's best validation metrics."""


@dataclass
class Pruner:
    rivals: list[Curve]  # of the trials that finished
    curve: Curve = field(default_factory=list)

    def __call__(self, epoch: int, best: dict[str, float], monitor: str, over: bool) -> None:
        self.curve.append((epoch, best[monitor]))
        theirs = [reached[-1] for curve in self.rivals if (reached := [x for at, x in curve if at <= epoch])]
        if over or len(theirs) < RIVALS or epoch < GRACE * statistics.median(curve[-1][0] for curve in self.rivals):
            return
        lower, _, upper = statistics.quantiles(theirs, method="inclusive")
        if best[monitor] > lower if monitor in LOWER_IS_BETTER else best[monitor] < upper:
            raise Hopeless(best)
