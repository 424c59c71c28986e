"""The types of target that a node can have: one class, several labels, or a number.

Each type defines the loss, how the model's outputs become predictions, the metrics, and the baseline.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import scipy.sparse
import scipy.special
import torch
import torch.nn.functional as F
from torch import Tensor

from gnn_ascend.data.nodes import Nodes
from ops_ascend.runtime.transfer import upload

RARE_BELOW = 0.3  # of two classes, one with a smaller fraction of the training nodes is rare
BALANCED_FROM = 0.45  # if both classes have at least this fraction, neither counts as the minority

# The columns of a prediction of a class. Only `BinaryTarget` has the third.
CLASS = 0
CLASS_PROBABILITY = 1
POSITIVE_PROBABILITY = 2

# For each row of an output table, the position of the node that it is about; and the table's other columns.
OutputRows = tuple[np.ndarray, dict[str, np.ndarray]]


class NodeTarget(ABC):
    """Defines the loss, the predictions and the metrics for one type of node target.

    Any statistics that it needs come from the training nodes of `data`.

    Attributes:
        metric_names: its metrics. By default the first chooses the best epoch.
        baseline_name: what the report calls the constant prediction.
        classes: the names of the classes or labels.
    """

    metric_names: tuple[str, ...]
    baseline_name: ClassVar[str]

    def __init__(self, data: Nodes) -> None:
        self.classes = np.array(data.classes, object)

    def truth(self, data: Nodes) -> np.ndarray:
        """Return every node's true target: (nodes, outputs) values or 0/1 labels, or in a subclass (nodes,) classes."""
        assert data.values is not None
        return data.values

    def loss_targets(self, data: Nodes) -> np.ndarray:
        """Return every node's target in the form that `loss` takes."""
        return self.truth(data).astype(np.float32, copy=False)

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of the model's (nodes, outputs) outputs against their `loss_targets`, summed over nodes."""

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the model's (nodes, outputs) outputs into predictions, with a row for each node."""

    @abstractmethod
    def baseline_prediction(self) -> np.ndarray:
        """Return the one row of predictions that the baseline gives to every node."""

    @abstractmethod
    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return the metrics by name, from some nodes' rows of `truth` and their decoded predictions."""

    @abstractmethod
    def output_rows(self, predictions: np.ndarray, is_known: np.ndarray) -> OutputRows:
        """Turn predictions into the rows of a table for the user. A node gets one row, or one for each of its labels.

        Args:
            predictions: a row for each node: its class and probability, its labels' probabilities, or its value.
            is_known: (nodes,) False for a node that is not in the graph, and so has the baseline's prediction. Its
                probability is NaN.

        Returns:
            The (rows,) index in `predictions` of each row's node, and a dict of (rows,) columns by heading.
        """


class MulticlassTarget(NodeTarget):
    """A target of one class for each node. The model outputs log-probabilities, and the baseline is the majority."""

    metric_names: tuple[str, ...] = ("accuracy", "macro_f1")
    baseline_name = "majority class"

    def __init__(self, data: Nodes) -> None:
        super().__init__(data)
        self.majority = int(np.bincount(data.labels[data.train]).argmax())

    def truth(self, data: Nodes) -> np.ndarray:
        return data.labels

    def loss_targets(self, data: Nodes) -> np.ndarray:
        return data.labels

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.nll_loss(outputs, targets, reduction="sum")

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn (nodes, classes) log-probabilities into (nodes, 2): the likeliest class, and its probability."""
        best = torch.from_numpy(outputs).max(1)
        return np.stack([best.indices.numpy(), best.values.exp().numpy()], 1)

    def baseline_prediction(self) -> np.ndarray:
        """Return the majority class, with NaN as its probability."""
        return np.array([self.majority, np.nan])

    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return "accuracy" and "macro_f1", from (nodes,) true classes and predictions whose column 0 is the class."""
        from sklearn.metrics import f1_score

        predicted = predictions[:, CLASS].astype(np.int64)
        macro_f1 = f1_score(truth, predicted, average="macro", zero_division=0)
        return {"accuracy": float(np.mean(truth == predicted)), "macro_f1": float(macro_f1)}

    def output_rows(self, predictions: np.ndarray, is_known: np.ndarray) -> OutputRows:
        """Turn predicted classes into a table for the user, with one row for each node.

        Args:
            predictions: (nodes, 2) each node's class index and that class's probability.
            is_known: not used, since an unknown node's probability is NaN already.

        Returns:
            The nodes' positions, 0 to nodes - 1, and a dict of the columns "label" (the class's name) and
            "probability".
        """
        labels = self.classes[predictions[:, CLASS].astype(np.int64)]
        probabilities = predictions[:, CLASS_PROBABILITY].astype(np.float32)
        return np.arange(len(labels)), {"label": labels, "probability": probabilities}


class BinaryTarget(MulticlassTarget):
    """A target of two classes. It adds the positive class's probability, AUROC and AUPRC, and a decision threshold.

    Attributes:
        threshold: the probability from which a node gets the positive class. With None it gets the likelier class.
        positive: the index of the positive class: the minority, or the second class if the two are balanced.
        positive_fraction: that class's fraction of the training nodes.
        is_rare: whether that fraction is under 30%, so that accuracy says little. AUROC then chooses the best epoch.
    """

    metric_names: tuple[str, ...] = ("accuracy", "macro_f1", "auroc", "auprc")

    def __init__(self, data: Nodes, threshold: float | None) -> None:
        super().__init__(data)
        self.threshold = threshold
        fractions = np.bincount(data.labels[data.train], minlength=2) / len(data.train)
        self.positive = 0 if fractions[0] < BALANCED_FROM else 1
        self.positive_fraction = float(fractions[self.positive])
        self.is_rare = self.positive_fraction < RARE_BELOW
        if self.is_rare:
            self.metric_names = ("auroc", "auprc", "accuracy", "macro_f1")

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn (nodes, 2) log-probabilities into (nodes, 3): the class, its probability, and the positive class's."""
        negative = 1 - self.positive
        # In float32, a confident model's probabilities would tie at 1.
        probability = scipy.special.expit(outputs[:, self.positive].astype(np.float64) - outputs[:, negative])
        if self.threshold is None:
            return np.column_stack([super().decode(outputs), probability])
        is_positive = probability >= self.threshold
        predicted = np.where(is_positive, self.positive, negative)
        return np.column_stack([predicted, np.where(is_positive, probability, 1 - probability), probability])

    def baseline_prediction(self) -> np.ndarray:
        """Return the majority class, NaN, and the positive class's fraction of the training nodes."""
        return np.append(super().baseline_prediction(), self.positive_fraction)

    def has_both_classes(self, truth: np.ndarray) -> bool:
        """Return whether the (nodes,) true classes include a positive and a negative node."""
        return 0 < int(np.count_nonzero(truth == self.positive)) < len(truth)

    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return "accuracy" and "macro_f1", and if `truth` has both classes, "auroc" and "auprc" too.

        Args:
            truth: (nodes,) the true class indices.
            predictions: (nodes, 3) the predicted class, its probability, and the positive class's probability.
        """
        from sklearn.metrics import average_precision_score, roc_auc_score

        metrics = super().metrics(truth, predictions)
        if self.has_both_classes(truth):
            is_positive = truth == self.positive
            probability = predictions[:, POSITIVE_PROBABILITY]
            metrics["auroc"] = float(roc_auc_score(is_positive, probability))
            metrics["auprc"] = float(average_precision_score(is_positive, probability))
        return {name: metrics[name] for name in self.metric_names if name in metrics}

    def best_threshold(self, truth: np.ndarray, predictions: np.ndarray) -> float | None:
        """Return the probability threshold that gives a rare positive class its best F1 on these nodes.

        The result is None if that class has 30% of the training nodes or more, or if `truth` has only one class.

        Args:
            truth: (nodes,) the true class indices.
            predictions: (nodes, 3) the predicted class, its probability, and the positive class's probability.
        """
        from sklearn.metrics import precision_recall_curve

        if not (self.is_rare and self.has_both_classes(truth)):
            return None
        probability = predictions[:, POSITIVE_PROBABILITY]
        precision, recall, thresholds = precision_recall_curve(truth == self.positive, probability)
        half_f1 = precision * recall / np.maximum(precision + recall, 1e-30)
        best = int(half_f1[:-1].argmax())  # the curve's last point has no threshold
        # Halfway down to the next node's probability leaves a margin on both sides.
        return float(thresholds[max(best - 1, 0) : best + 1].mean())

    def output_rows(self, predictions: np.ndarray, is_known: np.ndarray) -> OutputRows:
        """Turn predictions of two classes into a table for the user, with one row for each node.

        Args:
            predictions: (nodes, 3) the predicted class, its probability, and the positive class's probability.
            is_known: (nodes,) False for a node that is not in the graph. Its probabilities are NaN.

        Returns:
            The nodes' positions, 0 to nodes - 1, and a dict of the columns "label", "probability" and
            "probability_<name of the positive class>".
        """
        positions, columns = super().output_rows(predictions, is_known)
        heading = f"probability_{self.classes[self.positive]}"
        columns[heading] = np.where(is_known, predictions[:, POSITIVE_PROBABILITY], np.nan)
        return positions, columns


class MultilabelTarget(NodeTarget):
    """A target of any number of labels for each node, trained with a sigmoid for each label.

    The model's outputs are added to each label's log-odds among the training nodes, so a new model starts at the
    baseline.

    Attributes:
        frequencies: (labels,) the smoothed fraction of the training nodes that have each label.
        always_has_one: whether every training node has a label.
    """

    metric_names = ("micro_f1", "macro_f1")
    baseline_name = "commonest label"

    def __init__(self, data: Nodes) -> None:
        super().__init__(data)
        train_labels = self.truth(data)[data.train]
        # Half a node more on each side keeps the log-odds finite for a label that no node has, or that all have.
        self.frequencies = ((train_labels.sum(0) + 0.5) / (len(data.train) + 1)).astype(np.float32)
        self.always_has_one = bool(train_labels.any(1).all())
        self._log_odds = torch.from_numpy(self.frequencies).logit()  # `loss` moves them to the device

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the binary cross-entropy against (nodes, labels) targets of 0 or 1, summed over nodes and labels."""
        if self._log_odds.device != outputs.device:
            self._log_odds = upload(self._log_odds, outputs.device)
        logits = outputs + self._log_odds
        return (F.softplus(logits) - logits * targets).sum()

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the model's outputs into each label's probability, (nodes, labels)."""
        return (torch.from_numpy(outputs) + torch.from_numpy(self.frequencies).logit()).sigmoid_().numpy()

    def baseline_prediction(self) -> np.ndarray:
        return self.frequencies

    def _predicted_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Return a mask of the labels above a half. If every training node has a label, the likeliest is always one."""
        is_predicted = probabilities > 0.5
        if self.always_has_one:
            is_predicted[np.arange(len(probabilities)), probabilities.argmax(1)] = True
        return is_predicted

    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return "micro_f1" and "macro_f1", over the labels that are true or predicted for any node.

        Args:
            truth: (nodes, labels) 1 where a node has a label, and otherwise 0.
            predictions: (nodes, labels) probabilities. A label is predicted above 0.5. If every training node has a
                label, a node's likeliest label is always predicted.
        """
        from sklearn.metrics import f1_score

        true = scipy.sparse.csr_array(truth, dtype=np.int8)
        predicted = scipy.sparse.csr_array(self._predicted_labels(predictions), dtype=np.int8)
        # Another graph may have more labels than the model, so both take the truth's width. One more column keeps
        # scikit-learn from reading a single label as two classes.
        for matrix in (true, predicted):
            matrix.resize(len(truth), truth.shape[1] + 1)
        labels = np.union1d(true.indices, predicted.indices)
        return {
            f"{average}_f1": float(f1_score(true, predicted, labels=labels, average=average, zero_division=0))
            for average in ("micro", "macro")
        }

    def output_rows(self, predictions: np.ndarray, is_known: np.ndarray) -> OutputRows:
        """Turn label probabilities into a table with a row for each predicted label, a node's likeliest first.

        A label is predicted above a probability of 0.5. If every training node has a label, a node's likeliest label is
        always predicted.

        Args:
            predictions: (nodes, labels) probabilities.
            is_known: (nodes,) False for a node that is not in the graph. Its probabilities become NaN.

        Returns:
            The (rows,) index in `predictions` of each row's node, and a dict of the columns "label" and "probability".
        """
        positions, labels = self._predicted_labels(predictions).nonzero()
        order = np.lexsort((-predictions[positions, labels], positions))
        positions = positions[order]
        labels = labels[order]
        probabilities = np.where(is_known[positions], predictions[positions, labels], np.nan).astype(np.float32)
        return positions, {"label": self.classes[labels], "probability": probabilities}


class RegressionTarget(NodeTarget):
    """A target of one number for each node. The model predicts it in standard deviations from the training mean."""

    metric_names = ("r2", "rmse", "mae")
    baseline_name = "training mean"

    def __init__(self, data: Nodes) -> None:
        super().__init__(data)
        values = self.truth(data)[data.train]
        self.mean = float(values.mean())
        self.scale = float(values.std())
        if self.scale == 0:  # all training values are equal
            self.scale = 1.0

    def loss_targets(self, data: Nodes) -> np.ndarray:
        """Return every node's value in standard deviations from the training mean, (nodes, 1)."""
        return ((self.truth(data) - self.mean) / self.scale).astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().sum()

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the model's standardised (nodes, 1) outputs into values in the data's own unit."""
        return self.mean + self.scale * outputs.astype(np.float64)

    def baseline_prediction(self) -> np.ndarray:
        return np.array([self.mean])

    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return the R², the RMSE and the MAE of (nodes, 1) predicted values."""
        from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

        # R² is undefined for one node. It gets the 0 that scikit-learn gives to any targets that do not vary.
        r2 = r2_score(truth, predictions) if len(truth) > 1 else 0.0
        return {
            "r2": float(r2),
            "rmse": float(root_mean_squared_error(truth, predictions)),
            "mae": float(mean_absolute_error(truth, predictions)),
        }

    def output_rows(self, predictions: np.ndarray, is_known: np.ndarray) -> OutputRows:
        """Return one row for each node: the nodes' positions, and the column "value"."""
        return np.arange(len(predictions)), {"value": predictions[:, 0]}


ALL_METRICS = tuple(
    dict.fromkeys(BinaryTarget.metric_names + MultilabelTarget.metric_names + RegressionTarget.metric_names)
)


def target_of(data: Nodes, threshold: float | None) -> NodeTarget:
    """Return the object that defines loss and metrics for the data: binary, multiclass, multi-label or regression.

    Args:
        threshold: with two classes, the probability from which a node gets the positive class. None gives each node the
            likelier class.
    """
    if data.target == "labels":
        return MultilabelTarget(data)
    if data.target != "class":
        return RegressionTarget(data)
    if data.outputs == 2:
        return BinaryTarget(data, threshold)
    return MulticlassTarget(data)
