"""The interface that the trainer needs from the data of any problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
from typing_extensions import Self


class Data(ABC):
    """The base class of a loaded dataset: one problem's examples, split into training, validation and test.

    A subclass is a dataclass of arrays and JSON values. A run stores the fields of the class that its problem names.

    Attributes:
        train, valid, test: each has a row for each example of that split.
        sources: the SHA-256 of each file that the data was read from, by its path.
        id_types: Arrow's name for the type of the ids that were given as numbers, such as {"user": "int64"}.
    """

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    sources: dict[str, str] = {}
    id_types: dict[str, str] = {}

    def checked(self) -> Self:
        """Validate the data, and return it in the form that training relies on, such as with sorted splits.

        The trainer calls this on every dataset that it loads. The base class returns the data unchanged. A subclass
        raises InputError for a fault that it cannot mend, such as an index out of range.
        """
        return self

    @abstractmethod
    def whole(self, scratch: Path | None = None) -> Self:
        """Return a copy in which all examples are in the training split, for a refit.

        A refit trains again on all the data, and holds nothing out.

        Args:
            scratch: a folder in which large arrays may be kept as memory-mapped files.
        """

    def with_validation(self, scratch: Path | None = None) -> Self:
        """Return a copy in which the validation examples have joined the training split.

        A subclass must override this only if its models train a second time, on training and validation data together,
        once validation has chosen the number of epochs. The base class raises NotImplementedError.

        Args:
            scratch: a folder in which large arrays may be kept as memory-mapped files.
        """
        raise NotImplementedError(f"{type(self).__name__} must define with_validation for a second fit")

    @abstractmethod
    def ids(self) -> dict[str, list[str]]:
        """Return the ids that a model knows, by node type, such as {"user": [...], "item": [...]}.

        An index in a split is a position in one of these lists.
        """

    def all_ids(self) -> dict[str, list[str]]:
        """Return the ids of each node type: first those that a model knows, then any that only the test split has."""
        return self.ids()

    def others(self) -> list[str]:
        """Return a name for each auxiliary node, such as a genre, that has learned weights but is not in `ids()`."""
        return []

    def row_counts(self) -> dict[str, int]:
        """Return the size of the data over all splits, such as {"examples": 1000}, with the main count first.

        A refit, which trains a finished run's model again on all data, compares these counts with that run's.
        """
        return {"examples": len(self.train) + len(self.valid) + len(self.test)}

    def describe(self) -> str:
        """Return the sizes of the splits as one line for the run's log."""
        return f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test examples"
