"""Decide from each validation whether its epoch is the one to keep, and whether training stops early."""

from __future__ import annotations

import math

from trainer.config.settings import Train, is_lower_better
from trainer.problems.evaluator import Evaluation
from trainer.storage.position import Position

# With `train.patience=auto`:
AUTO_PATIENCE = 5  # validations without any gain
PLATEAU_STEPS = 100  # steps without a clear gain. Counting steps protects a small table, whose epochs are short
PLATEAU_SHARE = 0.5  # of the steps before the last clear gain, if that is more. A model that learns slowly gets longer
# A gain is clear above this share of the width of the metric's 95% interval, which is half a standard error. Two epochs
# are measured on the same users, so that is about one standard error of their difference.
NOISE_SHARE = 1 / 8


def record_validation(position: Position, settings: Train, monitor: str, valid: Evaluation) -> bool:
    """Update the position with the validation of its latest epoch, and return whether that epoch is now the best.

    With `train.patience=auto`, an epoch that is within the noise of the highest value counts as the best, since
    validation cannot tell the two apart, and the later one has learnt more.

    Args:
        monitor: the name of the metric that decides.
        valid: the validation's metrics, with their 95% intervals where the evaluator has those.
    """
    sign = -1 if is_lower_better(monitor) else 1
    score = sign * valid.metrics[monitor]
    noise = 0.0
    if settings.patience == "auto" and monitor in valid.intervals:
        low, high = valid.intervals[monitor]
        noise = NOISE_SHARE * (high - low)

    # Small gains add up, since each is measured from the last clear one.
    if position.clear_gain is None or not position.best_valid or score > position.clear_gain[1] + noise:
        position.clear_gain = (position.step, score)
    position.plateau_steps = position.step - position.clear_gain[0]

    shortfall = sign * best_value(position, monitor) - score if position.best_valid else -math.inf
    position.stale = 0 if shortfall < 0 else position.stale + 1
    if not shortfall < noise:
        return False
    position.best_epoch = position.epoch
    position.best_valid = valid.metrics
    position.shortfall = sign * max(shortfall, 0.0)
    return True


def best_value(position: Position, monitor: str) -> float:
    """Return the best value that the metric `monitor` has had in any validation so far."""
    return position.best_valid[monitor] + position.shortfall


def is_out_of_patience(position: Position, settings: Train) -> bool:
    """Return whether training should stop early, given the validations so far."""
    if settings.patience is None:
        return False
    if settings.patience != "auto":
        return position.stale >= settings.patience
    if position.clear_gain is None:
        return position.stale >= AUTO_PATIENCE
    step_of_gain, _ = position.clear_gain
    is_on_plateau = position.plateau_steps >= max(PLATEAU_STEPS, PLATEAU_SHARE * step_of_gain)
    return is_on_plateau or position.stale >= AUTO_PATIENCE
