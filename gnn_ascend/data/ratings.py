"""Ratings of items by users, within a heterogeneous network: the data of a rating task."""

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
    """The data of a rating task: split user-item pairs with a rating for each, and relations such as item-genre.

    The pairs, the ids and the relations are the fields of the base class `Network`.

    Attributes:
        values: the (n,) ratings of the "train", "valid" and "test" splits, in the order of each split's pairs.
    """

    values: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)

    def checked(self) -> Self:
        """Return a validated copy in which each split's pairs are sorted, together with their ratings.

        A pair that a split has twice keeps its last rating. Outliers, such as a 999 among ratings from 1 to 5, are
        clipped in the training and validation splits, and stay in the test split. Raises InputError for an index out of
        range, or a rating that is absent or not finite.
        """
        data = super().checked()
        data._clip_ratings(("train", "valid"))
        return data

    def whole(self, scratch: Path | None = None) -> Self:
        """Return a copy in which all ratings are in the training split, to train again on all data.

        Outliers, such as a 999 among ratings from 1 to 5, are clipped.

        Args:
            scratch: a folder in which to keep the new split as a memory-mapped file. None keeps it in memory.
        """
        data = super().whole(scratch)
        data._clip_ratings(("train",))
        return data

    def _clip_ratings(self, splits: Sequence[str]) -> None:
        """Clip the ratings of these splits to the range that is usual among them."""
        limits = usual_range(np.concatenate([self.values[split] for split in splits]))
        clipped = {split: clip_and_count(self.values[split], limits, f"ratings in {split}") for split in splits}
        self.values = self.values | clipped

    def _move_to_train(self, splits: Sequence[str], scratch: Path | None) -> Self:
        """Move the splits to training with their ratings. A pair that was rated again later takes the later rating."""
        data = super()._move_to_train(splits, scratch)
        pair_parts = [getattr(self, split) for split in splits]
        rating_parts = [self.values[split] for split in splits]
        if "test" in splits and "test" in self.rows:
            # A new rating of an earlier pair is not among the test pairs; only the test's individual rows have it.
            pair_parts.append(self.rows["test"]["pairs"])
            rating_parts.append(self.rows["test"]["ratings"])
        pairs = np.concatenate(pair_parts)
        ratings = np.concatenate(rating_parts)
        data.values = self.values | {split: ratings[:0] for split in splits}
        data.values["train"] = ratings[latest_of_each(pairs, None)]
        return data

    def _set_split(self, split: str, pairs: np.ndarray, selection: np.ndarray | slice) -> None:
        """Validate the split's ratings, and select them together with their pairs."""
        ratings = np.asarray(self.values.get(split, ()), np.float32)
        if ratings.shape != (len(pairs),) or not np.isfinite(ratings).all():
            raise InputError(
                f"the dataset's values[{split!r}] must hold a finite number for each of {len(pairs):,} pairs"
            )
        super()._set_split(split, pairs, selection)
        self.values = {**self.values, split: ratings[selection]}
