"""Prune a search's trials: stop those early that have fallen behind, with Optuna's `PercentilePruner`."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

from trainer.config.settings import is_lower_better
from trainer.storage.position import Position

Curve = list[tuple[int, float]]  # for each validation: its epoch, and the best value of the metric up to then
KEPT_PERCENT = 25  # a trial goes on only while it is as good as this best percentage of the finished trials
MIN_FINISHED_TRIALS = 3  # nothing is pruned until this many trials have finished
WARMUP_SHARE = 0.2  # no trial is pruned before this share of the finished trials' median number of epochs


class TrialPruned(Exception):
    """Raised to stop a trial that has fallen behind the others. Its argument is the trial's best validation metrics."""


@dataclass
class Pruner:
    """Watches one trial's training, and raises `TrialPruned` if the trial falls behind the finished trials.

    The training loop calls it after each validation.

    Attributes:
        finished_curves: The validation curves of the trials that have finished. With none, nothing is pruned.
        curve: The watched trial's validation curve so far, with any epochs from before it was resumed.
    """

    finished_curves: list[Curve]
    curve: Curve = field(default_factory=list)

    def __call__(self, position: Position, monitor: str, is_over: bool) -> None:
        """Record the trial's curve, and prune the trial by its metric `monitor`, unless its training `is_over`."""
        self.curve = position.curve
        if is_over or not any(self.finished_curves):  # a trial with folds leaves an empty curve
            return
        if self._should_prune(position.epoch, position.best_valid[monitor], monitor):
            raise TrialPruned(position.best_valid)

    def _should_prune(self, epoch: int, best_value: float, monitor: str) -> bool:
        """Ask Optuna, in a temporary study that holds only each trial's best value up to this epoch."""
        import optuna

        last_epochs = [curve[-1][0] for curve in self.finished_curves]
        warmup_epochs = math.ceil(WARMUP_SHARE * statistics.median(last_epochs))
        pruner = optuna.pruners.PercentilePruner(KEPT_PERCENT, MIN_FINISHED_TRIALS, warmup_epochs)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction="minimize" if is_lower_better(monitor) else "maximize", pruner=pruner)
        for curve in self.finished_curves:
            values_so_far = [value for validated_at, value in curve if validated_at <= epoch]
            if values_so_far:
                value = values_so_far[-1]  # a trial that ended before this epoch keeps its last value
                study.add_trial(optuna.trial.create_trial(value=value, intermediate_values={epoch: value}))
        trial = study.ask()
        trial.report(best_value, epoch)
        return bool(trial.should_prune())
