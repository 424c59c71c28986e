"""The base class that answers requests to a loaded run.

An answer is a table that comes in chunks, each a dict of columns. Even an empty answer has one chunk, so that its
columns are known.
"""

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
from trainer.problems.histories import as_item_lists
from trainer.serving.ids import Ids
from trainer.serving.inputs import IdFilter, Reader, RecommendOptions, require_count
from trainer.serving.outputs import Chunks as Chunks

CHUNK = 2**18  # rows of an answer that are held in memory at a time
T = TypeVar("T")
File = str | Path | None


def chunk_slices(count: int, rows_each: int = 1) -> Iterator[slice]:
    """Cut `range(count)` into slices that each give about 2¹⁸ (`CHUNK`) rows of an output table, to bound memory.

    There is always at least one slice.

    Args:
        count: the number of elements to answer for, such as users or pairs.
        rows_each: how many rows one element gives, such as k for a user's top-k recommendations.
    """
    step = max(1, CHUNK // rows_each)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))


def flatten_top_k(scores: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, ...]:
    """Turn (queries, k) top-k results into the columns of a table, without the padding, whose score is -inf.

    Returns:
        Four (entries,) arrays: the index of each entry's query, its rank from 1, its value in `indices`, and its score.
    """
    queries, columns = np.nonzero(scores != -np.inf)
    ranks = (columns + 1).astype(np.int32)
    return queries, ranks, indices[queries, columns], scores[queries, columns]


class Predictor(ABC, Generic[M, D]):
    """Answers requests with a trained model, in the caller's ids. Threads may share a predictor.

    A subclass overrides the requests that it can answer. The others raise InputError.

    Attributes:
        similar_kind: the kind of id whose neighbours `similar` finds, such as "item" or "node".
        roles: what the columns of its input tables can stand for, such as "user" and "item".
        has_model: False if `model` holds only stored vectors, in place of the trained model.
        rotation: a (dim, dim) matrix that exported vectors are multiplied by, after a refit.
        ids: for each kind of id, the mapping between the caller's ids and the model's indices.
    """

    similar_kind: ClassVar[str]
    roles: ClassVar[tuple[str, ...]]
    has_model = True
    rotation: np.ndarray | None = None

    def __init__(self, evaluator: Evaluator[M, D], config: Config) -> None:
        self.evaluator = evaluator
        self.model = evaluator.model
        self.data = evaluator.data
        self.config = config
        self.ids = {kind: Ids(kind, names, self.data.id_types.get(kind)) for kind, names in self.data.ids().items()}
        self._cache: dict[str, Any] = {}
        self._cache_lock = threading.RLock()  # re-entrant, since one cached value may need another

    @abstractmethod
    def predict(
        self, reader: Reader, input: File, pairs: File, options: RecommendOptions, ranks: World | None
    ) -> Chunks:
        """Return the table that `python -m trainer.predict` writes, in chunks.

        Args:
            reader: reads the caller's files.
            input: a file of the users or nodes to predict for, if one was given.
            pairs: a file of pairs to score, if one was given.
            options: the length and the filters of recommendations.
            ranks: the processes that may share the work, or None.

        Returns:
            The table in chunks of rows. Each chunk is a dict from a column's name to an array.
        """

    def schema(self) -> TableSchema:
        """Return the headings and formats of the training table, by which a caller's tables are read too."""
        return TableSchema()

    def refuse(self, request: str) -> NoReturn:
        """Raise InputError to say that the named request or option needs a recommender, which this run is not."""
        raise InputError(f"{request} needs a run on users and items, but this one is about {' and '.join(self.ids)}s")

    def recommend(self, reader: Reader, users: Any, options: RecommendOptions, ranks: World | None = None) -> Chunks:
        """Return the top-k items of `users`, as chunks of a table. This default raises InputError."""
        self.refuse("recommend")

    def score(self, reader: Reader, pairs: Any, history: Any = None) -> Chunks:
        """Return the model's score for each row of `pairs`, as chunks of a table. This default raises InputError."""
        self.refuse("score")

    def explain(self, reader: Reader, user: Any, item: Any, history: Any) -> dict[str, np.ndarray]:
        """Return the parts of one user's score for one item, as columns. This default raises InputError."""
        raise InputError("explain needs a run that ranks items, such as one of model=lightgcn")

    def with_items(self, reader: Reader, table: Any) -> Predictor:
        """Return a predictor that also ranks the new items in `table`. This default raises InputError."""
        raise InputError("with_items needs a run that ranks items, and that was trained with dataset.item_table")

    def later_evaluator(self, reader: Reader, table: Any) -> tuple[Evaluator, dict[str, int]]:
        """Return an evaluator that tests on newer rows, and counts of those. This default raises InputError."""
        self.refuse("test")

    def bias(self) -> np.ndarray:
        """Return each item's bias, (num_items,). This default raises InputError."""
        self.refuse("with_bias")

    def classify(self, names: list[str] | None, probabilities: bool = False) -> Chunks:
        """Return the predicted target of the named nodes, or of all nodes. This default raises InputError."""
        raise InputError("this run learned no labels of nodes; use score or similar")

    def classify_graphs(self, names: list[str] | None, probabilities: bool = False) -> Chunks:
        """Return the predicted target of the named whole graphs, or of all. This default raises InputError."""
        raise InputError("this run learned no labels of whole graphs; that needs dataset=graphs")

    def on_graphs(self, reader: Reader, graphs: Any, nodes: Any, edges: Any, labelled: bool) -> Predictor:
        """Return a predictor that applies the same model to other whole graphs. This default raises InputError."""
        raise InputError("this run learned no labels of whole graphs; that needs dataset=graphs")

    def on_graph(self, reader: Reader, nodes: Any, edges: Any, features: Any, labelled: bool) -> Predictor:
        """Return a predictor that applies the same model to another graph. This default raises InputError."""
        raise InputError("nodes, edges and features need a run on a graph, but this one recommends")

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Use it in a `with` statement around inference: operators use the run's back end, and gradients are off.

        It gives no value.
        """
        with ops.use_backend(self.config.backend), torch.set_grad_enabled(False):
            yield

    def cached(self, name: str, compute: Callable[[], T]) -> T:
        """Return `compute()`, which runs only on the first call with this name, even if threads call at once."""
        if name not in self._cache:
            with self._cache_lock, self.computing():
                if name not in self._cache:  # another thread may have computed it while this one waited
                    self._cache[name] = compute()
        result: T = self._cache[name]
        return result

    def vectors(self) -> dict[str, np.ndarray]:
        """Return the model's (ids, dim) float32 embeddings for each kind of id, such as "node", on the host."""

        def copy_to_host() -> dict[str, np.ndarray]:
            embeddings = self.evaluator.embeddings()
            return {kind: vectors.detach().float().cpu().numpy() for kind, (_, vectors) in embeddings.items()}

        return self.cached("vectors", copy_to_host)

    def rotate_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return (ids, dim) vectors rotated to match those of the earlier run that this run was retrained from.

        A run that is no such refit returns the vectors unchanged.
        """
        if self.rotation is None:
            return vectors
        return vectors @ self.rotation

    def export_warning(self) -> str | None:
        """Return a warning's text if the exported vectors and biases do not give the model's whole score."""
        return None

    def _trained_mask(self) -> np.ndarray:
        """Return, for each id of the `similar_kind`, whether training taught the model anything about it."""
        return np.count_nonzero(self.vectors()[self.similar_kind], 1) > 0

    def _cosine_index(self) -> tuple[np.ndarray, TopKIndex]:
        """Return the vectors of the `similar_kind` scaled to length 1, and a search index of them on the device."""
        vectors = torch.from_numpy(self.vectors()[self.similar_kind])
        require_finite(vectors)
        unit_vectors = F.normalize(vectors, dim=1)
        return unit_vectors.numpy(), TopKIndex(unit_vectors.to(self.evaluator.world.device))

    def _nearest(self, queries: np.ndarray, k: int, among: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the cosines and the indices of each query's nearest neighbours, best first.

        Both are (queries, at most k), and a cosine of -inf is padding. If `among` is given, only those indices count.
        """
        if among is not None:
            k = min(k, len(among))
        unit_vectors, index = self.cached("similar", self._cosine_index)
        excluded = as_item_lists(self._excluded_neighbours(queries), len(queries))
        query_vectors = torch.from_numpy(unit_vectors[queries]).to(index.device)
        batch_size = self.config.eval.batch_size or MOST_QUERIES
        scores, neighbours = index.search(query_vectors, k, excluded, among, batch_size)
        return scores.cpu().numpy(), neighbours.cpu().numpy()

    def _excluded_neighbours(self, queries: np.ndarray) -> np.ndarray:
        """Return the keys of (position in `queries`, index) that `similar` must not list: here, each query itself."""
        return pack(np.arange(len(queries)), queries)

    def similar(self, reader: Reader, query_ids: Any, k: int, items: Any = None) -> Chunks:
        """Yield the k most similar items or nodes for each query, by the cosine of their vectors if they have any.

        Args:
            reader: reads the caller's tables and files, with the caller's column names and text format.
            query_ids: the ids to find neighbours for, or None for all. Unknown and untrained ids get no rows.
            items: the only ids that may be neighbours, or None for all.

        Yields:
            Chunks of rows, each a dict of the columns id, rank (from 1), neighbor and score.
        """
        ids = self.ids[self.similar_kind]
        names = None if query_ids is None else reader.read_ids(query_ids, "ids", self.similar_kind, ids.index)
        k = require_count(k)
        is_trained = self.cached("trained", self._trained_mask)
        if names is None:
            queries = np.arange(len(is_trained))
        else:
            queries = ids.find_at_least_one(ids.distinct(names), "ids")
            queries = queries[queries >= 0]

        among = None
        if items is not None:
            among = self.cached("filter", lambda: IdFilter(ids)).indices(reader, items)
            among = among[is_trained[among]]
        elif not is_trained.all():
            among = np.flatnonzero(is_trained)

        untrained = queries[~is_trained[queries]]
        if len(untrained):
            example = ids.names[untrained[0]]
            log.warning(f"{len(untrained):,} {ids.kind}s, such as {example!r}, were not trained, so they get no rows")
        queries = queries[is_trained[queries]]
        for part in chunk_slices(len(queries), min(k, len(is_trained))):
            chunk = queries[part]
            rows, ranks, neighbours, scores = flatten_top_k(*self._nearest(chunk, k, among))
            yield {"id": ids.values[chunk[rows]], "rank": ranks, "neighbor": ids.values[neighbours], "score": scores}

    def _split_ids(self) -> dict[str, np.ndarray]:
        """Return, for each column of a split, the ids that its indices stand for."""
        return {kind: ids.values for kind, ids in self.ids.items()}

    def splits(self, data: D) -> Chunks:
        """Yield every example's ids with the name of its split (train, valid or test), as chunks of a table.

        Args:
            data: the run's dataset with its original splits, even if the stored model later trained on validation too.

        Yields:
            Chunks of rows, each a dict of the id columns, such as user and item, and the column split.
        """
        ids_by_column = self._split_ids()
        for split in SPLITS:
            examples = getattr(data, split).reshape(-1, len(ids_by_column))
            for part in chunk_slices(len(examples)):
                chunk = examples[part]
                columns = {name: ids[chunk[:, column]] for column, (name, ids) in enumerate(ids_by_column.items())}
                yield columns | {"split": np.full(len(chunk), split, object)}
