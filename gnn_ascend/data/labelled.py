"""The base of data whose examples, nodes or whole graphs, each have a class, several labels or a number."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import ClassVar

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.base import Data
from gnn_ascend.data.checks import checked_indices, require_rows
from gnn_ascend.data.extremes import clip_and_count, usual_range
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError, require_choice

TARGETS = ("class", "labels", "number")  # single-label classification, multi-label classification, regression
UNKNOWN = -1  # in a multi-label target, marks a label that was not measured for an example


class Labelled(Data):
    """Examples with targets, of which the labelled ones are split into training, validation and test.

    A subclass is a dataclass with the fields below.

    Attributes:
        example: what an example is, "node" or "graph". `ids()` has the examples' ids under that key.
        target: "class" for one class to an example, "labels" for a multi-label target, or "number" for regression.
        classes: the name of each class, or of each label of a multi-label target.
        labels: (examples,) class indices, with -1 for an unlabelled example. With `values`, a labelled one has 0.
        values: the targets for "labels", (examples, classes) of 0 and 1, or for "number", (examples, 1).
        train, valid, test: (n,) indices of examples.
    """

    example: ClassVar[str]
    target: str
    classes: list[str]
    labels: np.ndarray
    values: np.ndarray | None

    @property
    def outputs(self) -> int:
        """The width of a model's output for each example: the number of classes or labels, or 1 for regression."""
        return 1 if self.target == "number" else len(self.classes)

    @property
    def has_classes(self) -> bool:
        """Whether the task is single-label classification, and not multi-label, regression or link prediction."""
        return self.target == "class" and self.outputs > 0

    def _check_targets(self) -> None:
        """Validate `target`, `values` and `labels`, and convert the labels to int64."""
        count = len(self.ids()[self.example])
        require_choice("the dataset's target", self.target, TARGETS)
        if self.target != "class" and getattr(self.values, "shape", None) != (count, self.outputs):
            raise InputError(f"the dataset's values must have the shape {count, self.outputs} for {self.target}")
        self.labels = checked_indices("labels", self.labels, self.outputs, -1).astype(np.int64, copy=False)
        if len(self.labels) != count:
            raise InputError(
                f"the dataset has {len(self.labels):,} labels for {count:,} {self.example}s; -1 stands for none"
            )

    def _check_splits(self) -> None:
        """Validate that the splits list only labelled examples, each once, and convert the splits to int64."""
        ids = self.ids()[self.example]
        for split in SPLITS:
            setattr(self, split, checked_indices(split, getattr(self, split), len(ids)).astype(np.int64, copy=False))
        if self.outputs:  # a graph for link prediction needs no labelled node
            require_rows(train=self.train)
        times_listed = np.bincount(np.concatenate([self.train, self.valid, self.test]), minlength=len(ids))
        faults = {"more than once": times_listed > 1, "with no label": (times_listed > 0) & (self.labels < 0)}
        for fault, has_fault in faults.items():
            if has_fault.any():
                raise InputError(f"the dataset's splits list the {self.example} {ids[has_fault.argmax()]!r} {fault}")

    def _clip_targets(self) -> None:
        """Clip the extreme regression targets of the training and validation splits. Test targets stay as they are."""
        if self.target != "number" or self.values is None:
            return
        examples = np.concatenate([self.train, self.valid])
        targets = self.values[examples, 0]
        self.values = self.values.copy()
        self.values[examples, 0] = clip_and_count(targets, usual_range(targets), "targets")

    def whole(self, scratch: Path | None = None) -> Self:
        """Return a copy in which the validation and test examples train too, to train again on all data.

        Outliers among regression targets are clipped again, over all those examples. `scratch` is not used.
        """
        data = copy.copy(self)
        data.train = np.concatenate([self.train, self.valid, self.test])
        data.valid = self.valid[:0]
        data.test = self.test[:0]
        data._clip_targets()
        return data

    def _describe_target_and_splits(self) -> str:
        target = "a number"
        if self.target == "class":
            target = f"{self.outputs:,} classes"
        elif self.target == "labels":
            target = f"{self.outputs:,} labels"
        sizes = f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test"
        return f"{target}; {sizes} {self.example}s"
