"""Ratings in a network of typed nodes: the data of a rating task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.extremes import clip_and_count, usual_range
from gnn_ascend.data.network import Network
from gnn_ascend.data.pairs import latest_of_each
from gnn_ascend.errors import InputError


@dataclass
class Ratings(Network):
    """A network with a value for each pair. In `checked`, values follow their pairs, and of repeats the last counts."""

    values: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)  # for "train", "valid" and "test"

    def checked(self) -> Self:
        """Return a checked copy, in which no rating that trains or validates is extreme. The test's are kept."""
        data = super().checked()
        data._clip_ratings(("train", "valid"))
        return data

    def whole(self, scratch: Path | None = None) -> Self:
        data = super().whole(scratch)
        data._clip_ratings(("train",))
        return data

    def _clip_ratings(self, splits: Sequence[str]) -> None:
        limits = usual_range(np.concatenate([self.values[split] for split in splits]))
        clipped = {split: clip_and_count(self.values[split], limits, f"ratings in {split}") for split in splits}
        self.values = self.values | clipped

    def _merged(self, splits: Sequence[str], scratch: Path | None) -> Self:
        """A pair that was rated again in a later split takes that rating."""
        data, again = super()._merged(splits, scratch), [x for name, x in self.rows.items() if name in splits[2:]]
        pairs = np.concatenate([*(getattr(self, name) for name in splits), *(x["pairs"] for x in again)])
        values = np.concatenate([*(self.values[name] for name in splits), *(x["ratings"] for x in again)])
        data.values = self.values | {name: values[:0] for name in splits}
        data.values["train"] = values[latest_of_each(pairs, None)]
        return data

    def _take(self, split: str, pairs: np.ndarray, rows: np.ndarray | slice) -> None:
        values = np.asarray(self.values.get(split, ()), np.float32)
        if values.shape != (len(pairs),) or not np.isfinite(values).all():
            raise InputError(
                f"the dataset's values[{split!r}] must hold a finite number for each of {len(pairs):,} pairs"
            )
        super()._take(split, pairs, rows)
        self.values = {**self.values, split: values[rows]}
