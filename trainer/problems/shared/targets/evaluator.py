"""The base of evaluators whose examples, nodes or whole graphs, have a class, several labels or a number."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch

from gnn_ascend.data.labelled import Labelled
from gnn_ascend.errors import require_choice
from gnn_ascend.log import log
from gnn_ascend.models.scorers import require_finite
from trainer.config.settings import Eval
from trainer.problems.evaluator import Evaluation, Evaluator, M
from trainer.problems.shared.targets.kinds import ALL_METRICS, BinaryTarget, TargetKind

L = TypeVar("L", bound=Labelled)


class TargetEvaluator(Evaluator[M, L]):
    """Measures classification or regression, and compares it with a constant prediction.

    A subclass defines `model_outputs`, and calls `set_target` in its constructor.

    Attributes:
        target: defines the predictions and the metrics. It comes from the data that the model was trained on, even if
            this evaluator has other data.
    """

    target: TargetKind

    def set_target(self, target: TargetKind) -> None:
        """Take `target` as the definition of this evaluator's predictions, metrics and baseline."""
        self.target = target
        self.baseline_name = target.baseline_name
        if isinstance(target, BinaryTarget) and target.is_rare:
            # Without an example of the rare class, validation would prefer a model that never predicts that class.
            self.selects = target.has_both_classes(self.data.labels[self.data.valid])

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        """Return the metrics of every type of target, since the data's type is not known yet. `ks` is not used."""
        return list(ALL_METRICS)

    def monitored(self, settings: Eval) -> str:
        """Return the validation metric that chooses the best epoch: `eval.monitor`, or the target's first metric.

        Raises:
            InputError: if `eval.monitor` cannot be computed for this target and this validation split.
        """
        valid = self.data.valid
        names = self.target.computable_metrics(self.target.truth(self.data)[valid])
        if len(valid) and not self.selects:
            examples = f"{self.data.example}s"
            log.warning(
                f"the validation {examples} are all of one class, so they choose no epoch, and the last is kept"
            )
        monitor = settings.monitor or names[0]
        require_choice("eval.monitor", monitor, names)
        return monitor

    @abstractmethod
    def model_outputs(self, examples: np.ndarray) -> torch.Tensor:
        """Run the model, and return its (examples, outputs) outputs. For classes they are log-probabilities."""

    def plain_outputs(self, examples: np.ndarray) -> np.ndarray:
        """Return `model_outputs` for these (examples,) indices on the host, or raise InputError if they diverged."""
        outputs = self.model_outputs(examples)
        require_finite(outputs.amax(1))  # only the largest, since a log-probability may rightly be -inf
        return outputs.detach().float().cpu().numpy()

    def final_outputs(self, examples: np.ndarray) -> np.ndarray:
        """Return the (examples, outputs) outputs that predictions are made from: the model's, calibrated."""
        return self.target.calibrate(self.plain_outputs(examples))

    def predictions(self, examples: np.ndarray) -> np.ndarray:
        """Run the model, and return a row of predictions for each of the (examples,) indices.

        Returns:
            For classes, (examples, 2): the class's index and its probability; two classes add a third column, the
            positive class's probability. For multi-label targets, (examples, labels) probabilities. For regression,
            (examples, 1) values.
        """
        return self.target.decode(self.final_outputs(examples))

    def measure(self, split: str, settings: Eval) -> Evaluation:
        """Return the metrics of the split "valid" or "test", with a row of predictions for each example as `details`.

        The metrics are accuracy and F1 for classes (with AUROC and AUPRC for two), micro and macro F1 for multi-label
        targets, and R², RMSE and MAE for regression. `settings` is not used.
        """
        examples = getattr(self.data, split)
        predictions = self.predictions(examples)
        truth = self.target.truth(self.data)[examples]
        return Evaluation(self.target.metrics(truth, predictions), predictions)

    def baseline(self, settings: Eval) -> dict[str, float]:
        """Return the test metrics of one prediction for all examples: the majority class, commonest label or mean."""
        truth = self.target.truth(self.data)[self.data.test]
        predictions = np.tile(self.target.baseline_prediction(), (len(truth), 1))
        return self.target.metrics(truth, predictions)
