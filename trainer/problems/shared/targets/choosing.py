"""Choose on validation how a model's outputs become probabilities and classes: a temperature, and a threshold."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from gnn_ascend.data.labelled import Labelled
from gnn_ascend.errors import InputError, require_positive
from gnn_ascend.log import log
from trainer.config.settings import Eval
from trainer.problems.problem import Choice
from trainer.problems.shared.targets.blending import fit_temperature
from trainer.problems.shared.targets.evaluator import TargetEvaluator
from trainer.problems.shared.targets.kinds import BinaryTarget


@dataclass(frozen=True)
class TargetOptions:
    """The keys under `model` that turn any model's outputs into predictions, and are not passed to its constructor.

    Attributes:
        label_threshold: with two classes, the probability, from 0 to 1, from which an example gets the positive class.
            That is the minority class, or the second class if each has at least 45% of the training examples. With
            null, a class that has under 30% gets the threshold with its best F1 on validation, and otherwise an example
            gets the likelier class.
        label_temperature: what the model's logits are divided by to calibrate its probabilities; above 0. null fits it
            on validation, and 1 leaves the probabilities as they are.
    """

    label_threshold: float | None = None
    label_temperature: float | None = None

    def __post_init__(self) -> None:
        if self.label_threshold is not None and not 0 <= self.label_threshold <= 1:
            raise InputError(f"model.label_threshold must be a probability, from 0 to 1; got {self.label_threshold}")
        require_positive({"model.label_temperature": self.label_temperature})


def unused_target_settings(data: Labelled) -> dict[str, str]:
    """Map the full key of each of the `TargetOptions` that has no effect on this data's target to the reason."""
    reasons = {}
    if not (data.has_classes and data.outputs == 2):
        reasons["model.label_threshold"] = "unless there are two classes"
    if data.target == "number" or not data.outputs:
        reasons["model.label_temperature"] = "on a run that gives no probabilities"
    return reasons


@torch.no_grad()
def calibrate_on_validation(evaluator: TargetEvaluator, settings: Eval) -> Choice | None:
    """Fit the temperature, and for a rare class of two the threshold with the best F1, unless the user has set them.

    Both are applied to the evaluator's target. All ranks must call this.

    Returns:
        The chosen settings, with the validation metrics under them. None if there is no validation data.
    """
    target = evaluator.target
    valid = evaluator.data.valid
    if not len(valid):
        return None
    truth = target.truth(evaluator.data)[valid]
    choice = Choice({}, {})
    if target.kind != "number" and target.temperature is None:
        target.temperature = evaluator.world.broadcast(fit_temperature(evaluator.plain_outputs(valid), truth, target))
        choice.settings["label_temperature"] = target.temperature
        log.detail(f"Validation chose the temperature {target.temperature:g} for the probabilities")
    if isinstance(target, BinaryTarget) and target.is_rare and target.threshold is None:
        target.threshold = evaluator.world.broadcast(target.best_threshold(truth, evaluator.predictions(valid)))
        if target.threshold is not None:
            choice.settings["label_threshold"] = target.threshold
            choice.shown["label_threshold"] = f"{target.threshold:.3g}"
            positive = target.classes[target.positive]
            log.detail(f"Validation chose the threshold {target.threshold:.3g} for the class {positive!r}")
    choice.valid = evaluator.metrics("valid", settings)
    return choice
