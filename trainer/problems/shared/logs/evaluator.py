"""Measure any recommender by ranking all items. It ranks with the same code as serving does."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from torch import Tensor

from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.pairs import NO_KEYS, pairs_of_users, row_offsets
from gnn_ascend.models.base import Ranker, RatingModel
from gnn_ascend.models.scorers import Scorer
from trainer.config.settings import Eval
from trainer.problems.evaluator import Evaluation, Evaluator
from trainer.problems.histories import ItemsByUser
from trainer.problems.shared.logs.lists import ListMaker, indices_in_relations, takes_relations
from trainer.problems.shared.logs.metrics import MetricAccumulator
from trainer.reporting.progress import track_progress

ENTRIES = 2**19  # the most recommended items, over all users of a chunk, that are held at a time
BATCHES_PER_CHUNK = 16  # at most. The host waits for the device only once for each chunk
R = TypeVar("R", Ranker, RatingModel)
P = TypeVar("P", bound=Interactions)

# Takes users, k, and the keys of (position in users, item) to exclude. Returns the (users, k) recommended items,
# or (variants, users, k) to compare several variants of a model in one pass.
TopItems = Callable[[np.ndarray, int, np.ndarray], np.ndarray]


class ListEvaluator(Evaluator[R, P]):
    """The base of evaluators that measure a ranking or rating model's top-k recommendations on held-out pairs."""

    def scorer(self) -> Scorer:
        """Return the scorer that ranks items for this model, in evaluation and in serving."""
        return self.model.scorer()

    def served_users(self) -> range:
        """Return the users that this rank can recommend to: all, including those whom training never saw."""
        num_users, _ = self.data.sizes_with_later()
        return range(num_users + len(self.data.filtered_user_ids))

    def known_without_pairs(self, kind: str) -> np.ndarray:
        """Return the indices of the users or items that the model knows from side relations, such as genres.

        They can be scored even with no training pair. An index may repeat.

        Args:
            kind: "user" or "item".
        """
        if takes_relations(self.model):
            return indices_in_relations(self.data, kind)
        return NO_KEYS

    @cached_property
    def list_maker(self) -> ListMaker:
        """The object that turns a scorer into top-k recommendations for this rank's users."""
        return ListMaker(self.data, self.world.device, self.served_users(), self.known_without_pairs("user"))

    def _local_users(self, users: np.ndarray) -> np.ndarray:
        """Return the part of `users` that this rank evaluates."""
        return users[self.world.even_slice(len(users))]

    def held_out_users(self, split: str) -> np.ndarray:
        """Return this rank's part of the users who have pairs in the split "valid" or "test", in ascending order."""
        served = self.served_users()
        held_out = pairs_of_users(getattr(self.data, split), served)
        pair_counts = np.diff(row_offsets(held_out, served))
        return self._local_users(served.start + np.flatnonzero(pair_counts))

    def _accumulate_metrics(
        self, split: str, ks: Sequence[int], batch_size: int, top_items: TopItems
    ) -> list[MetricAccumulator]:
        """Score `top_items` on this rank's users of a split, and return the sums for each variant that it ranks by.

        Users are taken a chunk at a time, so the pairs can stay on disk.
        """
        data = self.data
        served = self.served_users()
        k = min(max(ks), data.num_items)
        held_out = pairs_of_users(getattr(data, split), served)
        users = self.held_out_users(split)
        if split == "valid":
            seen = self.list_maker.train_items
        else:
            seen = ItemsByUser([data.train, data.valid], served)
        has_history = self.list_maker.train_items.counts() > 0

        # A chunk is a whole number of batches, unless even one batch would exceed ENTRIES.
        max_users = ENTRIES // k
        num_batches = min(BATCHES_PER_CHUNK, max(1, max_users // batch_size))
        chunk_size = max(1, min(max_users, batch_size * num_batches))

        accumulators: dict[int, MetricAccumulator] = defaultdict(lambda: MetricAccumulator(data.num_items, ks))
        with track_progress(range(0, len(users), chunk_size), math.ceil(len(users) / chunk_size), "ranking") as starts:
            for start in starts:
                chunk = users[start : start + chunk_size]
                chunk_pairs = np.array(pairs_of_users(held_out, range(chunk[0], chunk[-1] + 1)))
                excluded = NO_KEYS if data.repeats else seen.keys(chunk)
                for variant, recommended in enumerate(top_items(chunk, k, excluded).reshape(-1, len(chunk), k)):
                    accumulators[variant].add(chunk_pairs, chunk, recommended, has_history[chunk - served.start])
                disk.release()
        # A rank without users still needs an accumulator for each variant, to join the exchanges between ranks.
        num_variants = max(self.world.all_gather(len(accumulators)))
        return [accumulators[variant] for variant in range(num_variants)]

    def ranking_evaluations(self, scorer: Scorer, split: str, settings: Eval) -> list[Evaluation]:
        """Rank all items for the users of the split "valid" or "test", and return metrics such as "recall@20".

        Args:
            scorer: scores the items. It may compare several variants of a model at once, such as blend weights.
            settings: the config's `eval` section, with the cutoffs `ks` and the batch size.

        Returns:
            One `Evaluation` for each variant, so usually one. On the test split, its `details` has the metrics of the
            users "with" and "without" training interactions.
        """
        batch_size = settings.batch_size or scorer.batch_size

        def top_items(users: np.ndarray, k: int, excluded: np.ndarray) -> np.ndarray:
            _, items = self.list_maker.best(scorer, users, k, excluded, batch_size)
            return items

        evaluations = []
        for accumulator in self._accumulate_metrics(split, settings.ks, batch_size, top_items):
            metrics = accumulator.metrics(self.world)
            details = accumulator.by_history(self.world) if split == "test" else None
            evaluations.append(Evaluation(metrics, details))
        return evaluations

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Return the ids and the (ids, dim) vectors under "user" and "item", or nothing if the model has no vectors."""
        factors = self.model.scorer().factors()
        if factors is None:
            return {}
        user_vectors, item_vectors, _ = factors
        return {"user": (self.data.user_ids, user_vectors), "item": (self.data.item_ids, item_vectors)}
