"""What a loaded run asks of each kind of problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Generic

import pyarrow as pa

from gnn_ascend.data.tables import Column, Table
from trainer.tasks.evaluator import D, Evaluator, M

CHUNK = 2**16  # rows given at a time


class Predictor(ABC, Generic[M, D]):
    reads: ClassVar[tuple[Column, ...]]  # of the input of `predict`
    writes: ClassVar[pa.Schema]

    def __init__(self, evaluator: Evaluator[M, D]) -> None:
        self.evaluator, self.model, self.data = evaluator, evaluator.model, evaluator.data

    @abstractmethod
    def predict(self, table: Table | None, k: int, batch_size: int | None) -> Iterator[pa.Table]:
        """Chunks of predictions, for the rows of `table` or for everyone."""

    def _table(self, *columns: object) -> pa.Table:
        arrays = [pa.array(x, kind, from_pandas=True) for x, kind in zip(columns, self.writes.types, strict=True)]
        return pa.table(arrays, schema=self.writes)
