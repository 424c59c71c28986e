"""The settings of cross-validation, and the split of one of its folds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gnn_ascend.data.splits import share_per_group
from gnn_ascend.errors import InputError

FOLD_VALID_SHARE = 0.1  # of a public graph's labelled nodes, which validate when folds replace its standard split


@dataclass(kw_only=True)
class Folds:
    """The settings that make a run train once on each of several splits.

    Attributes:
        folds: a number of stratified folds, from 2, each of which is the test split once; or a list of split columns,
            such as `[split_0, split_1]`. The run reports the mean and the standard deviation of their metrics.
        fold: the only one of the `folds` to train on, counted from 0. `null` trains on each in turn.
    """

    folds: int | list[str] | None = None
    fold: int | None = None

    def num_folds(self) -> int:
        """Return the number of folds, or 0 without `folds`. Raises InputError for settings that make no sense."""
        if self.folds is None:
            if self.fold is not None:
                raise InputError("dataset.fold needs dataset.folds")
            return 0
        count = self.folds if isinstance(self.folds, int) else len(self.folds)
        if count < 2 or (isinstance(self.folds, list) and len(set(self.folds)) < count):
            raise InputError(f"dataset.folds must be a number from 2, or list several split columns; got {self.folds}")
        if self.fold is not None and not 0 <= self.fold < count:
            raise InputError(f"dataset.fold must be from 0 to {count - 1}, got {self.fold}")
        return count

    def fold_column(self) -> str | None:
        """Return the heading of this fold's split column, or None unless `folds` lists columns."""
        if self.num_folds() and isinstance(self.folds, list):
            return self.folds[self.fold or 0]
        return None

    def split_fold(
        self, labels: np.ndarray, valid: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the training, validation and test rows of this fold, out of a number of stratified `folds`.

        Args:
            labels: (rows,) class indices. A row with a negative label is in no split.
            valid: the share of all labelled rows that validates. They are taken from outside the test fold.
            rng: must be in the same state for every fold, so that the test splits do not overlap.
        """
        count = self.num_folds()
        if not isinstance(self.folds, int):
            raise InputError(f"this dataset has no split columns, so dataset.folds must be a number; got {self.folds}")
        shuffled = rng.permutation(np.flatnonzero(labels >= 0))
        if count > len(shuffled):
            raise InputError(f"dataset.folds={count} is more than the {len(shuffled):,} labelled examples")
        outside_test = 1 - 1 / count
        if valid >= outside_test:
            raise InputError(f"dataset.folds={count} and a validation share of {valid} leave nothing to train on")
        # Dealing the rows out class after class gives every fold nearly the same number of each class.
        by_class = shuffled[labels[shuffled].argsort(kind="stable")]
        is_test = np.arange(len(by_class)) % count == (self.fold or 0)
        rest = np.sort(by_class[~is_test])
        is_valid = share_per_group(labels[rest], valid / outside_test, rng.spawn(count)[self.fold or 0])
        return rest[~is_valid], rest[is_valid], np.sort(by_class[is_test])
