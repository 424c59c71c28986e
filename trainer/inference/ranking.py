"""Lists of items for users."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.tables import Column, Table
from gnn_ascend.models.base import (
    RankingModel,
)
from trainer.inference.predictor import CHUNK, Predictor
from trainer.reporting.progress import log
from trainer.tasks.ranking.lists import best_items
from trainer.tasks.ranking.metrics import most_popular


class RankingPredictor(Predictor[RankingModel, Interactions]):
    reads = (Column("user", setting="columns.user"),)
    writes = pa.schema({"user": pa.string(), "rank": pa.int32(), "item": pa.string(), "score": pa.float32()})

    def predict(self, table: Table | None, k: int, batch_size: int | None) -> Iterator[pa.Table]:
        data = self.data
        seen = data.had()
        names, users = data.user_ids, np.arange(data.num_users)
        if table is not None:
            asked = table.columns["user"]
            rows = np.sort(np.unique(asked.codes, return_index=True)[1])
            names, users = (
                list(map(asked.name_of, rows)),
                asked.codes_among(data.user_ids + data.filtered_user_ids)[rows],
            )
        known = np.isin(users, data.train[:, 0])
        if not known.all():
            first = names[int(known.argmin())]
            log.warning(
                f"{(~known).sum():,} unknown users, such as {first!r}, get the most popular items, with no score"
            )
        if sated := int((np.bincount(seen[:, 0])[users[known]] == data.num_items).sum()):
            log.warning(f"{sated:,} users already had every item, so they get no rows")
        lists = best_items(self.model.factors(), users[known], seen, k, batch_size)
        ranked = (pair for _, scores, items in lists for pair in zip(scores, items, strict=True))
        popular, item_ids = most_popular(data.train, data.num_items), np.array(data.item_ids, object)
        starts, stops = (np.searchsorted(seen[:, 0], users, side) for side in ("left", "right"))
        columns: list[list[Any]] = [[], [], [], []]
        for name, is_known, start, stop in zip(names, known, starts, stops, strict=True):
            if is_known:
                scores, items = next(ranked)
                items = items[items >= 0]
            else:
                items = popular[: k + stop - start]
                items = items[~np.isin(items, seen[start:stop, 1])][:k]
            count = len(items)
            cells = scores[:count].tolist() if is_known else itertools.repeat(None, count)
            for column, values in zip(
                columns, ([name] * count, range(1, count + 1), item_ids[items], cells), strict=True
            ):
                column.extend(values)
            if len(columns[0]) >= CHUNK:
                yield self._table(*columns)
                columns = [[], [], [], []]
        yield self._table(*columns)
