"""For each kind of target: the loss, what a model's outputs mean, and the metrics. All is fitted on training nodes."""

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

RARE = 0.3  # a class with a smaller share of the training nodes
EVEN = 0.45  # from this share on, neither of two classes counts as the smaller
Answers = tuple[np.ndarray, dict[str, np.ndarray]]  # which node each row is about, and its other columns


class Target(ABC):
    metrics: tuple[str, ...]  # the first picks the best epoch
    baseline_name: ClassVar[str]

    def __init__(self, data: Nodes) -> None:
        self.classes = np.array(data.classes, object)

    def truth(self, data: Nodes) -> np.ndarray:
        """A row for each node."""
        assert data.values is not None
        return data.values

    def goals(self, data: Nodes) -> np.ndarray:
        """What `loss` takes, for each node."""
        return self.truth(data).astype(np.float32, copy=False)

    @abstractmethod
    def loss(self, out: Tensor, goals: Tensor) -> Tensor:
        """The sum over the nodes."""

    @abstractmethod
    def decoded(self, out: np.ndarray) -> np.ndarray:
        """Probabilities or values, from a model's outputs."""

    @abstractmethod
    def trivial(self) -> np.ndarray:
        """The baseline's decoded row."""

    @abstractmethod
    def scores(self, truth: np.ndarray, decoded: np.ndarray) -> dict[str, float]: ...

    @abstractmethod
    def answers(self, decoded: np.ndarray, known: np.ndarray) -> Answers:
        """A node that is not `known` has the trivial row, and gets no probability."""


class Classes(Target):
    metrics: tuple[str, ...] = ("accuracy", "macro_f1")
    baseline_name = "majority class"

    def __init__(self, data: Nodes) -> None:
        super().__init__(data)
        self.majority = int(np.bincount(data.labels[data.train]).argmax())

    def truth(self, data: Nodes) -> np.ndarray:
        return data.labels

    def goals(self, data: Nodes) -> np.ndarray:
        return data.labels

    def loss(self, out: Tensor, goals: Tensor) -> Tensor:
        return F.nll_loss(out, goals, reduction="sum")

    def decoded(self, out: np.ndarray) -> np.ndarray:
        """The best class and its probability."""
        best = torch.from_numpy(out).max(1)
        return np.stack([best.indices.numpy(), best.values.exp().numpy()], 1)

    def trivial(self) -> np.ndarray:
        return np.array([self.majority, np.nan])

    def scores(self, truth: np.ndarray, decoded: np.ndarray) -> dict[str, float]:
        from sklearn.metrics import f1_score

        predicted = decoded[:, 0].astype(np.int64)
        macro_f1 = f1_score(truth, predicted, average="macro", zero_division=0)
        return {"accuracy": float(np.mean(truth == predicted)), "macro_f1": float(macro_f1)}

    def answers(self, decoded: np.ndarray, known: np.ndarray) -> Answers:
        labels = self.classes[decoded[:, 0].astype(np.int64)]
        return np.arange(len(labels)), {"label": labels, "probability": decoded[:, 1].astype(np.float32)}


class TwoClasses(Classes):
    """A decoded row also has the probability of the `positive` class: the smaller one, or else the second.

    A node gets that class from the `threshold` on. Without one, it gets the likelier class.
    """

    metrics: tuple[str, ...] = ("accuracy", "macro_f1", "auroc", "auprc")
    threshold: float | None = None

    def __init__(self, data: Nodes) -> None:
        super().__init__(data)
        shares = np.bincount(data.labels[data.train], minlength=2) / len(data.train)
        self.positive = int(shares[0] >= EVEN)
        self.share = float(shares[self.positive])
        self.rare = self.share < RARE
        self.metrics = (*self.metrics[2:], *self.metrics[:2]) if self.rare else self.metrics

    def decoded(self, out: np.ndarray) -> np.ndarray:
        """In float64, since a sure model's probabilities would tie at 1 in float32."""
        chance = scipy.special.expit(out[:, self.positive].astype(np.float64) - out[:, 1 - self.positive])
        if self.threshold is None:
            return np.column_stack([super().decoded(out), chance])
        marked = chance >= self.threshold
        return np.column_stack([marked == self.positive, np.where(marked, chance, 1 - chance), chance])

    def trivial(self) -> np.ndarray:
        return np.append(super().trivial(), self.share)

    def has_both(self, truth: np.ndarray) -> bool:
        return 0 < int(np.count_nonzero(truth == self.positive)) < len(truth)

    def scores(self, truth: np.ndarray, decoded: np.ndarray) -> dict[str, float]:
        """Nodes of one class have no curve, and so no area under it."""
        from sklearn.metrics import average_precision_score, roc_auc_score

        scores, ranked = super().scores(truth, decoded), (truth == self.positive, decoded[:, 2])
        if self.has_both(truth):
            scores |= {"auroc": float(roc_auc_score(*ranked)), "auprc": float(average_precision_score(*ranked))}
        return {name: scores[name] for name in self.metrics if name in scores}

    def best_threshold(self, truth: np.ndarray, decoded: np.ndarray) -> float | None:
        """For a rare class's F1: halfway between the last node that it should take and the next."""
        from sklearn.metrics import precision_recall_curve

        if not (self.rare and self.has_both(truth)):
            return None
        precision, recall, thresholds = precision_recall_curve(truth == self.positive, decoded[:, 2])
        best = int((precision * recall / np.maximum(precision + recall, 1e-30))[:-1].argmax())
        return float(thresholds[max(best - 1, 0) : best + 1].mean())

    def answers(self, decoded: np.ndarray, known: np.ndarray) -> Answers:
        rows, columns = super().answers(decoded, known)
        return rows, columns | {f"probability_{self.classes[self.positive]}": np.where(known, decoded[:, 2], np.nan)}


class SeveralLabels(Target):
    """Outputs are added to each label's log-odds in training, so that a model starts at the baseline."""

    metrics, baseline_name = ("micro_f1", "macro_f1"), "commonest label"

    def __init__(self, data: Nodes) -> None:
        super().__init__(data)
        self.shares = ((self.truth(data)[data.train].sum(0) + 0.5) / (len(data.train) + 1)).astype(np.float32)
        self.odds = torch.from_numpy(self.shares).logit()
        self.always_has_one = bool(self.truth(data)[data.train].any(1).all())

    def loss(self, out: Tensor, goals: Tensor) -> Tensor:
        self.odds = self.odds if self.odds.device == out.device else upload(self.odds, out.device)
        logits = out + self.odds
        return (F.softplus(logits) - logits * goals).sum()

    def decoded(self, out: np.ndarray) -> np.ndarray:
        return (torch.from_numpy(out) + torch.from_numpy(self.shares).logit()).sigmoid_().numpy()

    def trivial(self) -> np.ndarray:
        return self.shares

    def _chosen(self, decoded: np.ndarray) -> np.ndarray:
        """Return a mask of the labels above a half. If every training node has a label, the likeliest is always one."""
        chosen = decoded > 0.5
        if self.always_has_one:
            chosen[np.arange(len(decoded)), decoded.argmax(1)] = True
        return chosen

    def scores(self, truth: np.ndarray, decoded: np.ndarray) -> dict[str, float]:
        from sklearn.metrics import f1_score

        # Another graph may have more labels. One more column keeps a lone label from being taken for a class.
        both = [scipy.sparse.csr_array(x, dtype=np.int8) for x in (truth, self._chosen(decoded))]
        for marks in both:
            marks.resize(len(truth), truth.shape[1] + 1)
        used = np.union1d(both[0].indices, both[1].indices)
        return {x: float(f1_score(*both, labels=used, average=x[:5], zero_division=0)) for x in self.metrics}

    def answers(self, decoded: np.ndarray, known: np.ndarray) -> Answers:
        rows, labels = self._chosen(decoded).nonzero()
        order = np.lexsort((-decoded[rows, labels], rows))
        rows, labels = rows[order], labels[order]
        probabilities = np.where(known[rows], decoded[rows, labels], np.nan).astype(np.float32)
        return rows, {"label": self.classes[labels], "probability": probabilities}


class Number(Target):
    """A model works in standard deviations from the mean."""

    metrics, baseline_name = ("r2", "rmse", "mae"), "training mean"

    def __init__(self, data: Nodes) -> None:
        super().__init__(data)
        values = self.truth(data)[data.train]
        self.mean, self.scale = float(values.mean()), float(values.std()) or 1.0

    def goals(self, data: Nodes) -> np.ndarray:
        return ((self.truth(data) - self.mean) / self.scale).astype(np.float32)

    def loss(self, out: Tensor, goals: Tensor) -> Tensor:
        return (out - goals).square().sum()

    def decoded(self, out: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * out.astype(np.float64)

    def trivial(self) -> np.ndarray:
        return np.array([self.mean])

    def scores(self, truth: np.ndarray, decoded: np.ndarray) -> dict[str, float]:
        from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

        r2 = r2_score(truth, decoded) if len(truth) > 1 else 0.0  # as for any targets that do not vary
        errors = root_mean_squared_error(truth, decoded), mean_absolute_error(truth, decoded)
        return dict(zip(self.metrics, map(float, (r2, *errors)), strict=True))

    def answers(self, decoded: np.ndarray, known: np.ndarray) -> Answers:
        return np.arange(len(decoded)), {"value": decoded[:, 0]}


METRICS = tuple(dict.fromkeys((*TwoClasses.metrics, *SeveralLabels.metrics, *Number.metrics)))


def target_of(data: Nodes, threshold: float | None) -> Target:
    if data.target == "class" and data.outputs == 2:
        target = TwoClasses(data)
        target.threshold = threshold
        return target
    return Classes(data) if data.target == "class" else SeveralLabels(data) if data.target == "labels" else Number(data)
