"""The types of target that a node or a whole graph can have: one class, several labels, or a number.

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

from gnn_ascend.data.labelled import UNKNOWN, Labelled
from ops_ascend.runtime.transfer import upload
from trainer.serving.ids import Ids

RARE_BELOW = 0.3  # of two classes, one with a smaller fraction of the training examples is rare
BALANCED_FROM = 0.45  # if both classes have at least this fraction, neither counts as the minority
SMALLEST_PROBABILITY = 1e-4  # is added to an estimate before its logarithm, so that no single term can veto a class

# The columns of a prediction of a class. Only `BinaryTarget` has the third.
CLASS = 0
CLASS_PROBABILITY = 1
POSITIVE_PROBABILITY = 2

# For each row of an output table, the position of the example that it is about; and the table's other columns.
OutputRows = tuple[np.ndarray, dict[str, np.ndarray]]


def _in_given_type(classes: list[str], type_name: str | None) -> np.ndarray:
    """Return the classes' names as an array of the type that the data had them in, such as "int64"; None is text."""
    if type_name == "bool":
        return np.array([name == "true" for name in classes])
    return Ids("label", classes, type_name).values


class TargetKind(ABC):
    """Defines the loss, the predictions and the metrics for one type of target.

    Any statistics that it needs come from the training examples of `data`.

    Attributes:
        kind: "class", "labels" or "number".
        metric_names: its metrics. By default the first chooses the best epoch.
        baseline_name: what the report calls the constant prediction.
        classes: the names of the classes or labels.
        temperature: what `calibrate` divides logits by. None leaves them as they are.
    """

    kind: ClassVar[str]
    temperature: float | None = None
    metric_names: tuple[str, ...]
    baseline_name: ClassVar[str]

    def __init__(self, data: Labelled) -> None:
        self.classes = np.array(data.classes, object)
        self._typed_classes = _in_given_type(data.classes, data.id_types.get("label"))

    def computable_metrics(self, truth: np.ndarray) -> tuple[str, ...]:
        """Return the `metric_names` that examples with these rows of `truth` have. AUROC needs two classes."""
        return self.metric_names

    # A model's outputs, logits, and the expected target (probabilities, or a standardised value) map to each other.

    def to_logits(self, outputs: np.ndarray) -> np.ndarray:
        """Return a model's (examples, outputs) outputs as logits, or for regression as standardised values."""
        return outputs

    def from_logits(self, logits: np.ndarray) -> np.ndarray:
        """Return (examples, outputs) logits in the form of a model's outputs, which `decode` takes."""
        return logits

    @abstractmethod
    def expected(self, logits: np.ndarray) -> np.ndarray:
        """Return a new array with the probabilities, or the standardised values, that the logits stand for."""

    @abstractmethod
    def logits_of_expected(self, expected: np.ndarray) -> np.ndarray:
        """Return finite logits for (examples, outputs) probabilities or standardised values."""

    @abstractmethod
    def as_expected(self, truth: np.ndarray) -> np.ndarray:
        """Return rows of `truth` as (examples, outputs) probabilities or standardised values, with NaN for unknown."""

    @abstractmethod
    def prior_logits(self) -> np.ndarray:
        """Return the (outputs,) logits of the training examples' mean target."""

    def calibrate(self, outputs: np.ndarray) -> np.ndarray:
        """Return a model's (examples, outputs) outputs with their logits divided by the `temperature`."""
        if self.temperature is None:
            return outputs
        return self.from_logits(self.to_logits(outputs) / self.temperature)

    def truth(self, data: Labelled) -> np.ndarray:
        """Return the true targets: (examples, outputs) values or 0/1 labels, or in a subclass (examples,) classes."""
        assert data.values is not None
        return data.values

    def loss_targets(self, data: Labelled) -> np.ndarray:
        """Return every example's target in the form that `loss` takes."""
        return self.truth(data).astype(np.float32, copy=False)

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the summed loss of the model's (examples, outputs) outputs against their `loss_targets`."""

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the model's (examples, outputs) outputs into predictions, with a row for each example."""

    @abstractmethod
    def baseline_prediction(self) -> np.ndarray:
        """Return the one row of predictions that the baseline gives to every example."""

    @abstractmethod
    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return the metrics by name, from some examples' rows of `truth` and their decoded predictions."""

    @abstractmethod
    def output_rows(self, predictions: np.ndarray, is_known: np.ndarray) -> OutputRows:
        """Turn predictions into a table for the user. An example gets one row, or one for each of its labels.

        Args:
            predictions: a row for each example: its class and probability, its labels' probabilities, or its value.
            is_known: (examples,) False for an id that the data lacks, and so has the baseline's prediction. Its
                probability is NaN.

        Returns:
            The (rows,) index in `predictions` of each row's example, and a dict of (rows,) columns by heading.
        """


class MulticlassTarget(TargetKind):
    """A target of one class for each example. The model outputs log-probabilities, and the baseline is the majority."""

    kind = "class"
    metric_names: tuple[str, ...] = ("accuracy", "macro_f1")
    baseline_name = "majority class"

    def __init__(self, data: Labelled) -> None:
        super().__init__(data)
        self._counts = np.bincount(data.labels[data.train], minlength=len(self.classes))
        self.majority = int(self._counts.argmax())

    def from_logits(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.log_softmax(logits, -1)

    def expected(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(logits, -1)

    def logits_of_expected(self, expected: np.ndarray) -> np.ndarray:
        return np.log(expected + SMALLEST_PROBABILITY)

    def as_expected(self, truth: np.ndarray) -> np.ndarray:
        """Return (examples,) classes as one-hot rows. A class that training did not have gives a row of zeros."""
        return (truth[:, None] == np.arange(len(self.classes))).astype(np.float32)

    def prior_logits(self) -> np.ndarray:
        return np.log(self._counts + 0.5)  # the half keeps it finite for a class without training examples

    def truth(self, data: Labelled) -> np.ndarray:
        return data.labels

    def loss_targets(self, data: Labelled) -> np.ndarray:
        return data.labels

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.nll_loss(outputs, targets, reduction="sum")

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn (examples, classes) log-probabilities into (examples, 2): the likeliest class, and its probability."""
        best = torch.from_numpy(outputs).max(1)
        return np.stack([best.indices.numpy(), best.values.exp().numpy()], 1)

    def baseline_prediction(self) -> np.ndarray:
        """Return the majority class, with NaN as its probability."""
        return np.array([self.majority, np.nan])

    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return "accuracy" and "macro_f1", from (examples,) classes and predictions whose column 0 is the class."""
        from sklearn.metrics import f1_score

        predicted = predictions[:, CLASS].astype(np.int64)
        macro_f1 = f1_score(truth, predicted, average="macro", zero_division=0)
        return {"accuracy": float(np.mean(truth == predicted)), "macro_f1": float(macro_f1)}

    def output_rows(self, predictions: np.ndarray, is_known: np.ndarray) -> OutputRows:
        """Turn predicted classes into a table for the user, with one row for each example.

        Args:
            predictions: (examples, 2) each example's class index and that class's probability.
            is_known: not used, since an unknown example's probability is NaN already.

        Returns:
            The examples' positions, 0 to examples - 1, and a dict of the columns "label" (the class's name) and
            "probability".
        """
        labels = self._typed_classes[predictions[:, CLASS].astype(np.int64)]
        probabilities = predictions[:, CLASS_PROBABILITY].astype(np.float32)
        return np.arange(len(labels)), {"label": labels, "probability": probabilities}


class BinaryTarget(MulticlassTarget):
    """A target of two classes. It adds the positive class's probability, AUROC and AUPRC, and a decision threshold.

    Attributes:
        threshold: the probability from which an example gets the positive class. With None it gets the likelier class.
        positive: the index of the positive class: the minority, or the second class if the two are balanced.
        positive_fraction: that class's fraction of the training examples.
        is_rare: whether that fraction is under 30%, so that accuracy says little. AUROC then chooses the best epoch.
    """

    metric_names: tuple[str, ...] = ("accuracy", "macro_f1", "auroc", "auprc")

    def __init__(self, data: Labelled, threshold: float | None) -> None:
        super().__init__(data)
        self.threshold = threshold
        fractions = np.bincount(data.labels[data.train], minlength=2) / len(data.train)
        self.positive = 0 if fractions[0] < BALANCED_FROM else 1
        self.positive_fraction = float(fractions[self.positive])
        self.is_rare = self.positive_fraction < RARE_BELOW
        if self.is_rare:
            self.metric_names = ("auroc", "auprc", "accuracy", "macro_f1")

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn (examples, 2) log-probabilities into the class, its probability, and the positive class's."""
        negative = 1 - self.positive
        # In float32, a confident model's probabilities would tie at 1.
        probability = scipy.special.expit(outputs[:, self.positive].astype(np.float64) - outputs[:, negative])
        if self.threshold is None:
            return np.column_stack([super().decode(outputs), probability])
        is_positive = probability >= self.threshold
        predicted = np.where(is_positive, self.positive, negative)
        return np.column_stack([predicted, np.where(is_positive, probability, 1 - probability), probability])

    def baseline_prediction(self) -> np.ndarray:
        """Return the majority class, NaN, and the positive class's fraction of the training examples."""
        return np.append(super().baseline_prediction(), self.positive_fraction)

    def computable_metrics(self, truth: np.ndarray) -> tuple[str, ...]:
        return self.metric_names if self.has_both_classes(truth) else MulticlassTarget.metric_names

    def has_both_classes(self, truth: np.ndarray) -> bool:
        """Return whether the (examples,) true classes include a positive and a negative example."""
        return 0 < int(np.count_nonzero(truth == self.positive)) < len(truth)

    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return "accuracy" and "macro_f1", and if `truth` has both classes, "auroc" and "auprc" too.

        Args:
            truth: (examples,) the true class indices.
            predictions: (examples, 3) the predicted class, its probability, and the positive class's probability.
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
        """Return the probability threshold that gives a rare positive class its best F1 on these examples.

        The result is None if that class has 30% of the training examples or more, or if `truth` has only one class.

        Args:
            truth: (examples,) the true class indices.
            predictions: (examples, 3) the predicted class, its probability, and the positive class's probability.
        """
        from sklearn.metrics import precision_recall_curve

        if not (self.is_rare and self.has_both_classes(truth)):
            return None
        probability = predictions[:, POSITIVE_PROBABILITY]
        precision, recall, thresholds = precision_recall_curve(truth == self.positive, probability)
        half_f1 = precision * recall / np.maximum(precision + recall, 1e-30)
        best = int(half_f1[:-1].argmax())  # the curve's last point has no threshold
        # Halfway down to the next example's probability leaves a margin on both sides.
        return float(thresholds[max(best - 1, 0) : best + 1].mean())

    def output_rows(self, predictions: np.ndarray, is_known: np.ndarray) -> OutputRows:
        """Turn predictions of two classes into a table for the user, with one row for each example.

        Args:
            predictions: (examples, 3) the predicted class, its probability, and the positive class's probability.
            is_known: (examples,) False for an id that the data lacks. Its probabilities are NaN.

        Returns:
            The examples' positions, 0 to examples - 1, and a dict of the columns "label", "probability" and
            "probability_<name of the positive class>".
        """
        positions, columns = super().output_rows(predictions, is_known)
        heading = f"probability_{self.classes[self.positive]}"
        columns[heading] = np.where(is_known, predictions[:, POSITIVE_PROBABILITY], np.nan)
        return positions, columns


class MultilabelTarget(TargetKind):
    """A target of any number of labels for each example, trained with a sigmoid for each label.

    The model's outputs are added to each label's log-odds among the training examples, so a new model starts at the
    baseline.

    Attributes:
        frequencies: (labels,) the smoothed fraction of the training examples that have each label.
        always_has_one: whether every training example has a label.
    """

    kind = "labels"
    metric_names: tuple[str, ...] = ("micro_f1", "macro_f1")
    baseline_name = "commonest label"

    def __init__(self, data: Labelled) -> None:
        super().__init__(data)
        train_labels = self.truth(data)[data.train]
        # Half an example more on each side keeps the log-odds finite for a label that no example has, or that all have.
        is_positive = train_labels > 0
        self.frequencies = ((is_positive.sum(0) + 0.5) / ((train_labels != UNKNOWN).sum(0) + 1)).astype(np.float32)
        self.always_has_one = bool(is_positive.any(1).all())
        self._log_odds = torch.from_numpy(self.frequencies).logit()  # `loss` moves them to the device

    def to_logits(self, outputs: np.ndarray) -> np.ndarray:
        return outputs + self.prior_logits()

    def from_logits(self, logits: np.ndarray) -> np.ndarray:
        return logits - self.prior_logits()

    def expected(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.expit(logits)

    def logits_of_expected(self, expected: np.ndarray) -> np.ndarray:
        return scipy.special.logit(expected.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))

    def as_expected(self, truth: np.ndarray) -> np.ndarray:
        trained_labels = truth[:, : len(self.classes)]  # other data may have more
        return np.where(trained_labels == UNKNOWN, np.nan, trained_labels).astype(np.float32)

    def prior_logits(self) -> np.ndarray:
        return scipy.special.logit(self.frequencies)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the summed binary cross-entropy against (examples, labels) targets of 0 or 1."""
        return self._losses(outputs, targets).sum()

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self._log_odds.device != outputs.device:
            self._log_odds = upload(self._log_odds, outputs.device)
        logits = outputs + self._log_odds
        return F.softplus(logits) - logits * targets

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the model's outputs into each label's probability, (examples, labels)."""
        return (torch.from_numpy(outputs) + torch.from_numpy(self.frequencies).logit()).sigmoid_().numpy()

    def baseline_prediction(self) -> np.ndarray:
        return self.frequencies

    def _predicted_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Return a mask of the labels above a half. With `always_has_one`, the likeliest is always among them."""
        is_predicted = probabilities > 0.5
        if self.always_has_one:
            is_predicted[np.arange(len(probabilities)), probabilities.argmax(1)] = True
        return is_predicted

    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return "micro_f1" and "macro_f1", over the labels that are true or predicted for any example.

        Args:
            truth: (examples, labels) 1 where an example has a label, and otherwise 0. An `UNKNOWN` is not scored.
            predictions: (examples, labels) probabilities. A label is predicted above 0.5. If every training
                example has a label, an example's likeliest label is always predicted.
        """
        from sklearn.metrics import f1_score

        is_known = truth[:, : predictions.shape[1]] != UNKNOWN
        true = scipy.sparse.csr_array(truth > 0, dtype=np.int8)
        predicted = scipy.sparse.csr_array(self._predicted_labels(predictions) & is_known, dtype=np.int8)
        # Another graph may have more labels than the model, so both take the truth's width. One more column keeps
        # scikit-learn from reading a single label as two classes.
        for matrix in (true, predicted):
            matrix.resize(len(truth), truth.shape[1] + 1)
        labels = np.union1d(true.indices, predicted.indices)
        if not len(labels):  # no label is true or predicted, and scikit-learn would average nothing
            return dict.fromkeys(MultilabelTarget.metric_names, 0.0)
        return {
            f"{average}_f1": float(f1_score(true, predicted, labels=labels, average=average, zero_division=0))
            for average in ("micro", "macro")
        }

    def output_rows(self, predictions: np.ndarray, is_known: np.ndarray) -> OutputRows:
        """Turn label probabilities into a table with a row for each predicted label, an example's likeliest first.

        A label is predicted above a probability of 0.5. If every training example has a label, an example's
        likeliest label is always predicted.

        Args:
            predictions: (examples, labels) probabilities.
            is_known: (examples,) False for an id that the data lacks. Its probabilities become NaN.

        Returns:
            The (rows,) index in `predictions` of each row's example, and the columns "label" and "probability".
        """
        positions, labels = self._predicted_labels(predictions).nonzero()
        order = np.lexsort((-predictions[positions, labels], positions))
        positions = positions[order]
        labels = labels[order]
        probabilities = np.where(is_known[positions], predictions[positions, labels], np.nan).astype(np.float32)
        return positions, {"label": self._typed_classes[labels], "probability": probabilities}


class MultitaskTarget(MultilabelTarget):
    """Several labels for each whole graph, some of them unknown, as with a molecule's results in many assays.

    An unknown label adds nothing to the loss or to a metric. The first metrics are the means over the labels of AUROC
    and of average precision, as OGB defines them.
    """

    metric_names = ("auroc", "auprc", *MultilabelTarget.metric_names)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the summed binary cross-entropy against those of the (examples, labels) targets that are known."""
        return (self._losses(outputs, targets) * (targets != UNKNOWN)).sum()

    def _rankable_labels(self, truth: np.ndarray) -> np.ndarray:
        """Return the indices of the trained labels that are true for some of these examples and false for some."""
        truth = truth[:, : len(self.classes)]
        return np.flatnonzero((truth == 1).any(0) & (truth == 0).any(0))

    def computable_metrics(self, truth: np.ndarray) -> tuple[str, ...]:
        return self.metric_names if len(self._rankable_labels(truth)) else MultilabelTarget.metric_names

    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return "auroc" and "auprc" over the labels that have both values, if any has; and the two F1 scores."""
        from sklearn.metrics import average_precision_score, roc_auc_score

        columns = []
        for label in self._rankable_labels(truth):
            is_known = truth[:, label] != UNKNOWN
            columns.append((truth[is_known, label], predictions[is_known, label]))
        metrics = {}
        if columns:
            metrics["auroc"] = float(np.mean([roc_auc_score(*column) for column in columns]))
            metrics["auprc"] = float(np.mean([average_precision_score(*column) for column in columns]))
        return metrics | super().metrics(truth, predictions)


class RegressionTarget(TargetKind):
    """A target of one number for each example. The model predicts it in standard deviations from the training mean."""

    kind = "number"
    metric_names = ("r2", "rmse", "mae")
    baseline_name = "training mean"

    def __init__(self, data: Labelled) -> None:
        super().__init__(data)
        values = self.truth(data)[data.train]
        self.mean = float(values.mean())
        self.scale = float(values.std())
        if self.scale == 0:  # all training values are equal
            self.scale = 1.0

    def loss_targets(self, data: Labelled) -> np.ndarray:
        """Return every example's value in standard deviations from the training mean, (examples, 1)."""
        return self.as_expected(self.truth(data))

    def expected(self, logits: np.ndarray) -> np.ndarray:
        return logits.copy()

    def logits_of_expected(self, expected: np.ndarray) -> np.ndarray:
        return expected

    def as_expected(self, truth: np.ndarray) -> np.ndarray:
        return ((truth - self.mean) / self.scale).astype(np.float32)

    def prior_logits(self) -> np.ndarray:
        return np.zeros(1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().sum()

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the model's standardised (examples, 1) outputs into values in the data's own unit."""
        return self.mean + self.scale * outputs.astype(np.float64)

    def baseline_prediction(self) -> np.ndarray:
        return np.array([self.mean])

    def metrics(self, truth: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Return the R², the RMSE and the MAE of (examples, 1) predicted values."""
        from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

        # R² is undefined for one example. It gets the 0 that scikit-learn gives to any targets that do not vary.
        r2 = r2_score(truth, predictions) if len(truth) > 1 else 0.0
        return {
            "r2": float(r2),
            "rmse": float(root_mean_squared_error(truth, predictions)),
            "mae": float(mean_absolute_error(truth, predictions)),
        }

    def output_rows(self, predictions: np.ndarray, is_known: np.ndarray) -> OutputRows:
        """Return one row for each example: the examples' positions, and the column "value"."""
        return np.arange(len(predictions)), {"value": predictions[:, 0]}


ALL_METRICS = tuple(
    dict.fromkeys(BinaryTarget.metric_names + MultilabelTarget.metric_names + RegressionTarget.metric_names)
)


def target_of(data: Labelled, threshold: float | None, temperature: float | None = None) -> TargetKind:
    """Return the object that defines loss and metrics for the data: binary, multiclass, multi-label or regression.

    Args:
        threshold: with two classes, the probability from which an example gets the positive class. None gives each
            example the likelier class.
        temperature: what logits are divided by to calibrate them, or None. Regression has none.
    """
    if data.target == "number":
        return RegressionTarget(data)
    target: TargetKind
    if data.target == "labels":
        target = MultitaskTarget(data) if data.example == "graph" else MultilabelTarget(data)
    elif data.outputs == 2:
        target = BinaryTarget(data, threshold)
    else:
        target = MulticlassTarget(data)
    target.temperature = temperature
    return target
