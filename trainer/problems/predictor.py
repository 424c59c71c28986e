"""What a loaded run can do for each kind of problem. Answers are chunks of columns; there is always at least one."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Generic, NoReturn, TypeVar

import numpy as np
import torch
import torch.nn.functional as F

import ops_ascend as ops
from gnn_ascend.data.pairs import pack
from gnn_ascend.data.schema import TableSchema
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from gnn_ascend.models.scorers import require_finite
from ops_ascend.backends.top_k import MOST_QUERIES
from ops_ascend.operators.top_k import TopKIndex
from trainer.config.settings import Config
from trainer.parallel.world import World
from trainer.problems.evaluator import D, Evaluator, M
from trainer.problems.histories import as_lists
from trainer.serving.ids import Ids
from trainer.serving.inputs import IdFilter, ListOptions, Reader, require_count
from trainer.serving.outputs import Chunks as Chunks

CHUNK = 2**18  # rows given at a time
T = TypeVar("T")
File = str | Path | None


def parts(count: int, rows_each: int = 1) -> Iterator[slice]:
    step = max(1, CHUNK // rows_each)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))


def listed(scores: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """The entries of padded lists: the number of each one's list, its rank, its row and its score."""
    lists, places = np.nonzero(scores != -np.inf)
    return lists, (places + 1).astype(np.int32), rows[lists, places], scores[lists, places]


class Predictor(ABC, Generic[M, D]):
    """Threads may share one. A subclass overrides the requests that it can answer; the others are refused."""

    alike: ClassVar[str]  # the kind of id that `similar` is about
    roles: ClassVar[tuple[str, ...]]  # of the columns in the files that it reads
    has_model = True  # False where `model` only stands in for the trained one
    rotation: np.ndarray | None = None  # of the vectors that it exports

    def __init__(self, evaluator: Evaluator[M, D], config: Config) -> None:
        self.evaluator, self.model, self.data, self.config = evaluator, evaluator.model, evaluator.data, config
        self._computed: dict[str, Any] = {}
        self._computing = threading.RLock()
        self.ids = {kind: Ids(kind, names, self.data.id_types.get(kind)) for kind, names in self.data.ids().items()}

    @abstractmethod
    def predict(self, reader: Reader, input: File, pairs: File, options: ListOptions, ranks: World | None) -> Chunks:
        """What `python -m trainer.predict` writes for those files. `ranks` may share the work."""

    def schema(self) -> TableSchema:
        """Return how the run read its log, by which it reads a caller's tables too."""
        return TableSchema()

    def refuse(self, wanted: str) -> NoReturn:
        raise InputError(f"{wanted} needs a run on users and items, but this one is about {' and '.join(self.ids)}s")

    def recommend(self, reader: Reader, users: Any, options: ListOptions, ranks: World | None = None) -> Chunks:
        self.refuse("recommend")

    def score(self, reader: Reader, pairs: Any, history: Any = None) -> Chunks:
        self.refuse("score")

    def bias(self) -> np.ndarray:
        """Of each item."""
        self.refuse("with_bias")

    def classify(self, names: list[str] | None) -> Chunks:
        raise InputError("this run learned no labels of nodes; use score or similar")

    def on_graph(self, reader: Reader, nodes: Any, edges: Any, features: Any, labelled: bool) -> Predictor:
        """The same model on another graph."""
        raise InputError("nodes, edges and features need a run on a graph, but this one recommends")

    @contextmanager
    def computing(self) -> Iterator[None]:
        with ops.use_backend(self.config.backend), torch.set_grad_enabled(False):
            yield

    def once(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self._computed:
            with self._computing, self.computing():
                if name not in self._computed:
                    self._computed[name] = compute()
        result: T = self._computed[name]
        return result

    def vectors(self) -> dict[str, np.ndarray]:
        def compute() -> dict[str, np.ndarray]:
            return {kind: x.detach().float().cpu().numpy() for kind, (_, x) in self.evaluator.embeddings().items()}

        return self.once("vectors", compute)

    def turned(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self.rotation is None else vectors @ self.rotation

    def left_out(self) -> str | None:
        """What of a score is not in the vectors and biases."""
        return None

    def _learned(self) -> np.ndarray:
        """Which of the `alike` have a vector that means something."""
        return np.count_nonzero(self.vectors()[self.alike], 1) > 0

    def _nearest(self, asked: np.ndarray, k: int, among: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """(asked, at most k) cosines and neighbours, best first and padded with -inf. `among` are those allowed."""

        def prepare() -> tuple[np.ndarray, TopKIndex]:
            require_finite(vectors := torch.from_numpy(self.vectors()[self.alike]))
            return (unit := F.normalize(vectors, dim=1)).numpy(), TopKIndex(unit.to(self.evaluator.world.device))

        k = k if among is None else min(k, len(among))
        (unit, index), hidden = self.once("similar", prepare), as_lists(self._not_suggested(asked), len(asked))
        queries, size = torch.from_numpy(unit[asked]).to(index.device), self.config.eval.batch_size or MOST_QUERIES
        scores, rows = index.search(queries, k, hidden, among, size)
        return scores.cpu().numpy(), rows.cpu().numpy()

    def _not_suggested(self, asked: np.ndarray) -> np.ndarray:
        """Keys of (a place in `asked`, an id that is not listed as like it): here, only itself."""
        return pack(np.arange(len(asked)), asked)

    def similar(self, reader: Reader, wanted: Any, k: int, items: Any = None) -> Chunks:
        ids = self.ids[self.alike]
        names = None if wanted is None else reader.sequence(wanted, "ids", self.alike, ids.index)
        k, learned = require_count(k), self.once("learned", self._learned)
        asked = np.arange(len(learned)) if names is None else ids.find_some(ids.distinct(names), "ids")
        asked, among = asked[asked >= 0], None if learned.all() else np.flatnonzero(learned)
        if items is not None:
            among = self.once("filter", lambda: IdFilter(ids)).indices(reader, items)
            among = among[learned[among]]
        if len(blank := asked[~learned[asked]]):
            log.warning(
                f"{len(blank):,} {ids.kind}s, such as {ids.names[blank[0]]!r}, were not trained, so they get no rows"
            )
        asked = asked[learned[asked]]
        for part in parts(len(asked), min(k, len(learned))):
            chunk = asked[part]
            lists, ranks, rows, scores = listed(*self._nearest(chunk, k, among))
            yield {"id": ids.values[chunk[lists]], "rank": ranks, "neighbor": ids.values[rows], "score": scores}

    def _split_ids(self) -> dict[str, np.ndarray]:
        """For each column of a split, the ids that its indices stand for."""
        return {kind: ids.values for kind, ids in self.ids.items()}

    def splits(self, data: D) -> Chunks:
        """`data` has the splits as they were made, even where the model then trained on two of them."""
        values = self._split_ids()
        for name in SPLITS:
            rows = getattr(data, name).reshape(-1, len(values))
            for part in parts(len(rows)):
                columns = {kind: ids[rows[part, side]] for side, (kind, ids) in enumerate(values.items())}
                yield columns | {"split": np.full(len(rows[part]), name, object)}
