"""Ratings in a network of typed nodes: the data of a rating task."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.network import Network
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError


@dataclass
class Ratings(Network):
    """A network with a value for each pair. In `checked`, values follow their pairs, and of repeats the last counts."""

    values: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)  # for "train", "valid" and "test"

    def whole(self, scratch: Path | None = None) -> Self:
        data = copy.copy(self)
        data.values = {"train": np.concatenate([self.values[name] for name in SPLITS])}
        data.train = np.concatenate([getattr(self, name) for name in SPLITS])
        data.valid, data.test, data.test_given = self.valid[:0], self.test[:0], False
        return data.checked()

    def _take(self, split: str, pairs: np.ndarray, rows: np.ndarray | slice) -> None:
        values = np.asarray(self.values.get(split, ()), np.float32)
        if values.shape != (len(pairs),) or not np.isfinite(values).all():
            raise InputError(
                f"the dataset's values[{split!r}] must hold a finite number for each of {len(pairs):,} pairs"
            )
        super()._take(split, pairs, rows)
        self.values = {**self.values, split: values[rows]}
