"""What the trainer asks of any kind of data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
from typing_extensions import Self


class Data(ABC):
    """The examples of one problem, split in three. A subclass is a dataclass of arrays and JSON values.

    A run stores the fields of the class that its problem names.

    Attributes:
        train, valid, test: each has a row for each example of that split.
        sources: the SHA-256 of each file that the data was read from, by its path.
        id_types: for each kind of id that came as numbers, Arrow's name for their type.
    """

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    sources: dict[str, str] = {}
    id_types: dict[str, str] = {}

    def checked(self) -> Self:
        """Return the data in the form that training relies on. Raises InputError for what cannot be mended."""
        return self

    @abstractmethod
    def whole(self, scratch: Path | None = None) -> Self:
        """Return a copy in which every example trains, for a refit. Large arrays may lie in files under `scratch`."""

    def with_validation(self, scratch: Path | None = None) -> Self:
        """Return a copy in which the validation examples train too, for a problem that asks for a second fit."""
        raise NotImplementedError(f"{type(self).__name__} must define with_validation for a second fit")

    @abstractmethod
    def ids(self) -> dict[str, list[str]]:
        """Return the ids that a model knows, by kind, such as {"user": [...], "item": [...]}. Indices refer to them."""

    def all_ids(self) -> dict[str, list[str]]:
        """Return `ids`, followed by any that only the test split has."""
        return self.ids()

    def others(self) -> list[str]:
        """Return a name for each node that is not in `ids` but has learned weights, such as a genre."""
        return []

    def row_counts(self) -> dict[str, int]:
        """Return the data's size in all splits, by what is counted, the most telling first. A refit compares them."""
        return {"examples": len(self.train) + len(self.valid) + len(self.test)}

    def describe(self) -> str:
        """Return its sizes in one line, for the log."""
        return f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test examples"
