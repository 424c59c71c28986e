"""Stop a search's hopeless trials early, with Optuna's `PercentilePruner`."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

from trainer.config.settings import is_lower_better
from trainer.storage.position import Position

Curve = list[tuple[int, float]]  # after each validation: the epoch, and the best value so far
KEPT_PERCENT = 25  # of the finished trials, with which a trial must keep up
FEWEST_RIVALS = 3  # trials that must have finished
WARMUP_SHARE = 0.2  # of their epochs, before which no trial is judged


class TrialPruned(Exception):
    """The trial is behind the others. Its argument is the trial's best validation metrics."""


@dataclass
class Pruner:
    """Watches one trial's training, and raises `TrialPruned` if the trial falls behind.

    Attributes:
        rivals: the curves of the trials that have finished. With none, nothing is pruned.
        curve: the watched trial's, with any epochs from before it was resumed.
    """

    rivals: list[Curve]
    curve: Curve = field(default_factory=list)

    def __call__(self, position: Position, monitor: str, is_over: bool) -> None:
        self.curve = position.curve
        if self.rivals and not is_over and self._should_prune(position.epoch, position.best_valid[monitor], monitor):
            raise TrialPruned(position.best_valid)

    def _should_prune(self, epoch: int, best: float, monitor: str) -> bool:
        """Ask Optuna, in a study that holds only this epoch. A rival that stopped earlier keeps its last value."""
        import optuna

        warmup = math.ceil(WARMUP_SHARE * statistics.median(curve[-1][0] for curve in self.rivals))
        pruner = optuna.pruners.PercentilePruner(KEPT_PERCENT, FEWEST_RIVALS, warmup)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction="minimize" if is_lower_better(monitor) else "maximize", pruner=pruner)
        for curve in self.rivals:
            reached = [value for at, value in curve if at <= epoch]
            if reached:
                study.add_trial(optuna.trial.create_trial(value=reached[-1], intermediate_values={epoch: reached[-1]}))
        trial = study.ask()
        trial.report(best, epoch)
        return bool(trial.should_prune())
