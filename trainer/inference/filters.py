"""Recommenders whose model reads each user's history, beside its vectors or in their place."""

from __future__ import annotations

import numpy as np
import torch

import ops_ascend as ops
from gnn_ascend.data.interactions import Interactions, from_keys
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Ranker
from trainer.inference.histories import NO_KEYS, united
from trainer.inference.ranking import Recommender
from trainer.tasks.ranking.evaluator import RankingEvaluator
from trainer.tasks.ranking.top_k import Added

BATCH = 16  # a lone user costs as much as a whole batch


class BlendRecommender(Recommender[Ranker, Interactions]):
    evaluator: RankingEvaluator

    def __init__(self, evaluator: RankingEvaluator, backend: str, batch_size: int | None) -> None:
        super().__init__(evaluator, backend, batch_size or BATCH)

    def _added(self, users: np.ndarray, history: np.ndarray) -> Added | None:
        return self.evaluator.added(from_keys(united(self.shelf().trained.keys(users), history)))

    def _pair_values(self, pairs: np.ndarray) -> np.ndarray:
        values = super()._pair_values(pairs)
        rows = np.flatnonzero(~np.isnan(values))
        users, places = np.unique(pairs[rows, 0], return_inverse=True)
        if (added := self._added(users, NO_KEYS)) is None:
            return values
        size, order = self.batch_size or BATCH, places.argsort()
        bounds = places[order].searchsorted(np.arange(size, len(users), size))
        with ops.use_backend(self.backend):
            for scores, part in zip(added(np.arange(len(users)), size), np.split(order, bounds), strict=False):
                cells = self.evaluator.on_device(pairs[rows[part], 1] * len(scores) + places[part] % size)
                values[rows[part]] += torch.index_select(scores.T.reshape(-1), 0, cells).cpu().numpy()
        return values

    def left_out(self) -> str | None:
        added = self._added(NO_KEYS, NO_KEYS)
        return added and f"{type(self.model).__name__} adds a graph filter's score, which its vectors leave out"


class HistoryRecommender(BlendRecommender):
    def vectors(self) -> dict[str, np.ndarray]:
        raise InputError(f"{type(self.model).__name__} has no vectors: it scores histories. Use recommend or similar")

    def _prepare_histories(self) -> None:
        """It needs no folding."""

    def _learned(self) -> np.ndarray:
        return self._informed("item", self.data.num_items)

    def _queries(self, users: np.ndarray, history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        served = self.shelf().known[users]
        served[history >> 32] = True
        return np.empty((len(users), 0), np.float32), served

    def _nearest(self, asked: np.ndarray, k: int, among: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The list for a history of that item alone."""
        keys, queries = np.arange(len(asked)) << 32 | asked, np.empty((len(asked), 0), np.float32)
        return self.shelf().search.best(queries, k, keys, among, self.evaluator.added(from_keys(keys)))
