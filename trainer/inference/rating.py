"""Ratings of pairs, and each user's best-rated items."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.tables import Column, Table
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import (
    RatingModel,
)
from trainer.inference.predictor import CHUNK, Predictor
from trainer.reporting.progress import log
from trainer.tasks.ranking.lists import best_items
from trainer.tasks.rating import bias_baseline
from trainer.tasks.rating.evaluator import RatingEvaluator


class RatingPredictor(Predictor[RatingModel, Ratings]):
    reads = (Column("user", setting="columns.user"), Column("item", setting="columns.item", required=False))
    writes = pa.schema({"user": pa.string(), "item": pa.string(), "rating": pa.float32()})
    evaluator: RatingEvaluator

    @property
    def scale(self) -> tuple[float, float]:
        return self.evaluator.scale

    def predict(self, table: Table | None, k: int, batch_size: int | None) -> Iterator[pa.Table]:
        if table is not None and "item" in table.columns:
            return self._asked(table)
        users = np.arange(self.data.num_users)
        if table is not None:
            users = table.columns["user"].codes_among(self.data.user_ids)
            if users.min() < 0:
                row = int(users.argmin())
                raise InputError(
                    f"{table.where(row)}: the user {table.columns['user'].name_of(row)!r} is unknown; "
                    "to rate items for such a user, add an item column"
                )
        return self._best_rated(np.unique(users), k, batch_size)

    def _best_rated(self, users: np.ndarray, k: int, batch_size: int | None) -> Iterator[pa.Table]:
        data = self.data
        user_ids, item_ids = np.array(data.user_ids, object), np.array(data.item_ids, object)
        for chunk, _, items in best_items(self.model.factors(), users, data.had(), k, batch_size):
            pairs = np.stack([np.broadcast_to(chunk[:, None], items.shape), items], 2)[items >= 0]
            yield self._table(user_ids[pairs[:, 0]], item_ids[pairs[:, 1]], self.evaluator.ratings(pairs))

    def _asked(self, table: Table) -> Iterator[pa.Table]:
        """A pair with an unknown side gets the bias-only model's rating."""
        data, sides = self.data, (table.columns["user"], table.columns["item"])
        pairs = np.stack([sides[0].codes_among(data.user_ids), sides[1].codes_among(data.item_ids)], 1)
        unknown, ratings = (pairs < 0).any(1), np.empty(len(pairs), np.float32)
        if unknown.any():
            log.warning(
                f"{unknown.sum():,} pairs, first at {table.where(int(unknown.argmax()))}, have "
                "an unknown user or item; "
                "they get the mean rating plus the bias of the known side"
            )
            wanted = np.where(pairs[unknown] < 0, [data.num_users, data.num_items], pairs[unknown])
            ratings[unknown] = bias_baseline.fit_and_predict(data.train, data.values["train"], 5, wanted).clip(
                *self.scale
            )
        ratings[~unknown] = self.evaluator.ratings(pairs[~unknown])
        names = [np.array(side.names, object) for side in sides]
        for part in (slice(start, start + CHUNK) for start in range(0, len(pairs), CHUNK)):
            yield self._table(names[0][sides[0].codes[part]], names[1][sides[1].codes[part]], ratings[part])
