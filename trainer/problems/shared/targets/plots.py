"""Show a classifier's test predictions in TensorBoard."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from trainer.problems.evaluator import Evaluation
from trainer.problems.shared.targets.evaluator import TargetEvaluator
from trainer.problems.shared.targets.kinds import CLASS, POSITIVE_PROBABILITY, BinaryTarget

if TYPE_CHECKING:
    from trainer.reporting.board import TensorBoardWriter

CONFUSION_CLASSES = 50  # the confusion matrix in TensorBoard shows this many of the most frequent classes


def plot_test_predictions(evaluator: TargetEvaluator, test: Evaluation, board: TensorBoardWriter, epoch: int) -> None:
    """Write the test confusion matrix, and for two classes a precision-recall curve. Other targets get no plot.

    Args:
        test: the test metrics, with the test examples' predictions as `details`.
        epoch: the step at which TensorBoard shows the plots.
    """
    from sklearn.metrics import confusion_matrix

    data = evaluator.data
    if not test.metrics or data.target != "class":
        return
    truth = data.labels[data.test]
    target = evaluator.target
    if isinstance(target, BinaryTarget):
        probabilities = test.details[:, POSITIVE_PROBABILITY]
        board.precision_recall("test/precision_recall", truth == target.positive, probabilities, epoch)
    counts = np.bincount(truth, minlength=len(data.classes))
    shown = np.sort(np.argsort(-counts, kind="stable")[:CONFUSION_CLASSES])
    names = [data.classes[index] for index in shown]
    predicted = test.details[:, CLASS].astype(np.int64)
    if len(shown) > 1:
        matrix = confusion_matrix(truth, predicted, labels=shown)
    else:  # scikit-learn warns about a single class
        matrix = [[len(truth)]]
    rows = [[name, *row] for name, row in zip(names, matrix, strict=True)]
    board.table("test/confusion_matrix", [["true / predicted", *names], *rows], epoch)
