"""What a loaded run can do for each kind of problem. Answers are chunks of columns; there is always at least one."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch

import ops_ascend as ops
from gnn_ascend.data.interactions import SPLITS
from trainer.inference.ids import Ids
from trainer.inference.search import Search
from trainer.reporting.progress import warn
from trainer.tasks.evaluator import D, Evaluator, M

CHUNK = 2**18  # rows given at a time
T = TypeVar("T")
Chunks = Iterator[dict[str, np.ndarray]]


def parts(count: int, rows_each: int = 1) -> Iterator[slice]:
    step = max(1, CHUNK // rows_each)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))


def listed(scores: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """The entries of padded lists: the number of each one's list, its rank, its row and its score."""
    lists, places = np.nonzero(scores != -np.inf)
    return lists, (places + 1).astype(np.int32), rows[lists, places], scores[lists, places]


class Predictor(ABC, Generic[M, D]):
    """Threads may share one."""

    alike: ClassVar[str]  # the kind of id that `similar` is about

    def __init__(self, evaluator: Evaluator[M, D], backend: str, batch_size: int | None) -> None:
        self.evaluator, self.model, self.data = evaluator, evaluator.model, evaluator.data
        self.backend, self.batch_size = backend, batch_size
        self._computed: dict[str, Any] = {}
        self._computing = threading.RLock()
        self.ids = {kind: Ids(kind, names, self.data.id_types.get(kind)) for kind, names in self._names().items()}

    @abstractmethod
    def _names(self) -> dict[str, list[str]]:
        """Of each kind of id, in the order of a split's columns."""

    def once(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self._computed:
            with self._computing, ops.use_backend(self.backend), torch.no_grad():
                if name not in self._computed:
                    self._computed[name] = compute()
        result: T = self._computed[name]
        return result

    def vectors(self) -> dict[str, np.ndarray]:
        def compute() -> dict[str, np.ndarray]:
            return {kind: x.detach().float().cpu().numpy() for kind, (_, x) in self.evaluator.embeddings().items()}

        return self.once("vectors", compute)

    def left_out(self) -> str | None:
        """What of a score is not in the vectors and biases."""
        return None

    def _learned(self) -> np.ndarray:
        """Which of the `alike` have a vector that means something."""
        return np.count_nonzero(self.vectors()[self.alike], 1) > 0

    def _nearest(self, asked: np.ndarray, k: int, among: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """As `Search.best`, by the cosine of their vectors."""

        def prepare() -> tuple[np.ndarray, Search]:
            unit = torch.nn.functional.normalize(torch.from_numpy(self.vectors()[self.alike]), dim=1)
            rows = unit.to(self.evaluator.world.device)
            return unit.numpy(), Search(rows, rows.new_zeros(len(rows)), self.batch_size, self.backend)

        unit, search = self.once("similar", prepare)
        return search.best(unit[asked], k, self._not_suggested(asked), among)

    def _not_suggested(self, asked: np.ndarray) -> np.ndarray:
        """As `Search.best` takes them: none is like itself."""
        return np.arange(len(asked)) << 32 | asked

    def similar(self, names: list[str] | None, k: int) -> Chunks:
        ids, learned = self.ids[self.alike], self.once("learned", self._learned)
        asked = np.arange(len(learned)) if names is None else ids.find_some(list(dict.fromkeys(names)), "ids")
        asked, among = asked[asked >= 0], None if learned.all() else np.flatnonzero(learned)
        if len(blank := asked[~learned[asked]]):
            warn(f"{len(blank):,} {ids.kind}s, such as {ids.names[blank[0]]!r}, were not trained, so they get no rows")
        asked = asked[learned[asked]]
        for part in parts(len(asked), min(k, len(learned))):
            chunk = asked[part]
            lists, ranks, rows, scores = listed(*self._nearest(chunk, k, among))
            yield {"id": ids.values[chunk[lists]], "rank": ranks, "neighbor": ids.values[rows], "score": scores}

    def splits(self) -> Chunks:
        for name in SPLITS:
            rows = getattr(self.data, name).reshape(-1, len(self.ids))
            for part in parts(len(rows)):
                columns = {kind: ids.values[rows[part, side]] for side, (kind, ids) in enumerate(self.ids.items())}
                yield columns | {"split": np.full(len(rows[part]), name, object)}
