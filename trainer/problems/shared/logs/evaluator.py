"""Measure any recommender by ranking all items. It ranks with the same code as serving does."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from torch import Tensor
from typing_extensions import Self

from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.item_table import ItemTable
from gnn_ascend.data.pairs import NO_KEYS, pairs_of_users, row_offsets
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Ranker, RatingModel
from gnn_ascend.models.core.histories import HASH_MULTIPLIER
from gnn_ascend.models.scorers import Scorer
from trainer.config.settings import Eval
from trainer.problems.evaluator import Evaluation, Evaluator
from trainer.problems.histories import ItemsByUser
from trainer.problems.shared.logs.cases import Cases, session_cases, user_cases
from trainer.problems.shared.logs.lists import ListMaker, indices_in_relations, takes_relations
from trainer.problems.shared.logs.metrics import PER_USER_METRICS, MetricAccumulator, metric_names, metrics_of_cases
from trainer.problems.shared.logs.user_means import UserSums
from trainer.reporting.progress import track_progress

ENTRIES = 2**19  # the most recommended items, over all users of a chunk, that are held at a time
BATCHES_PER_CHUNK = 16  # at most. The host waits for the device only once for each chunk
R = TypeVar("R", Ranker, RatingModel)
P = TypeVar("P", bound=Interactions)

TopItems = Callable[[Cases, int], np.ndarray]  # takes a chunk of cases and k, and returns their (cases, k) best items


class Measurement(NamedTuple):
    """A split's metrics, with each user's part of those that are means.

    Attributes:
        metrics: the metrics by name, over the users of all ranks.
        names: the name of each column of `by_user`.
        by_user: the values of this rank's users.
    """

    metrics: dict[str, float]
    names: list[str]
    by_user: UserSums


class ListEvaluator(Evaluator[R, P]):
    """The base of evaluators that measure a ranking or rating model's top-k recommendations on held-out pairs."""

    def scorer(self) -> Scorer:
        """Return the scorer that ranks items for this model, in evaluation and in serving."""
        return self.model.scorer()

    def with_data(self, data: P) -> Self:
        """Return an evaluator of the same model on data with the same training rows, but another test or more items."""
        other = copy.copy(self)
        other.data = data
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):  # it was computed from the old data
                delattr(other, name)
        return other

    @cached_property
    def catalogue(self) -> ItemTable | None:
        """The item table with a row for each item index, or None if the data has none."""
        return self.data.catalogue()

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

    def sample_of_users(self, users: np.ndarray, size: int) -> np.ndarray:
        """Return this rank's part of a sample of about `size` of all ranks' `users`. All ranks must call it.

        Users are selected by a hash of their indices, which no number of ranks changes.
        """
        num_users = sum(self.world.all_gather(len(users)))
        return users[users * HASH_MULTIPLIER % 2**32 < 2**32 * size / max(num_users, 1)]

    def cases(self, split: str, users: np.ndarray, chunk_size: int) -> Iterator[Cases]:
        """Yield the requests by which some users of the split "valid" or "test" are scored, with their right items.

        Args:
            users: (users,) some of the result of `held_out_users`.
            chunk_size: about the number of requests in each chunk.
        """
        data = self.data
        if data.sessions:
            return session_cases(data.rows[split], users, data.num_items, chunk_size)
        seen: ItemsByUser | None
        if data.repeats:
            seen = None
        elif split == "valid":
            seen = self.list_maker.train_items
        else:
            seen = ItemsByUser([data.train, data.valid], self.served_users())
        return user_cases(getattr(data, split), users, seen, chunk_size)

    def prepare_for_cases(self, scorer: Scorer) -> None:
        """Let a scorer prepare for what the held-out cases add to histories. Only sessions add anything.

        Raises:
            InputError: if the data has sessions, and the model cannot use a history.
        """
        if not self.data.sessions:
            return
        try:
            scorer.allow_histories(self.list_maker.sample_histories())
        except InputError as error:
            raise InputError(
                f"a session is scored from its earlier clicks, but {error}. Or set dataset.split=time"
            ) from None

    def _evaluate_lists(
        self,
        split: str,
        ks: Sequence[int],
        batch_size: int,
        top_items: TopItems,
        kept: list[UserSums] | None = None,
        sample: int | None = None,
    ) -> Evaluation:
        """Measure the lists that `top_items` makes for a split. All ranks must call it, and share the users.

        Users are taken a chunk at a time, so the pairs can stay on disk. If a list `kept` is given, the metrics of each
        of this rank's users are appended to it. With `sample`, only about that many users are measured.
        """
        k = min(max(ks), self.data.num_items)
        users = self.held_out_users(split)
        if sample is not None:
            users = self.sample_of_users(users, sample)
        has_history = (self.list_maker.train_items.counts() > 0) | self.data.sessions
        # A chunk is a whole number of batches, unless even one batch would exceed ENTRIES.
        max_users = ENTRIES // k
        num_batches = min(BATCHES_PER_CHUNK, max(1, max_users // batch_size))
        chunk_size = max(1, min(max_users, batch_size * num_batches))
        num_chunks = None if self.data.sessions else math.ceil(len(users) / chunk_size)

        accumulator = MetricAccumulator(self.data.num_items, ks)
        with track_progress(self.cases(split, users, chunk_size), num_chunks, "ranking") as chunks:
            for cases in chunks:
                recommended = top_items(cases, k)
                sums = UserSums.of_cases(cases.users, metrics_of_cases(cases.relevant, recommended, ks))
                accumulator.add(sums, recommended, has_history[sums.users - self.served_users().start])
                if kept is not None:
                    kept.append(sums)
                disk.release()
        accumulator.gather(self.world)
        metrics = accumulator.metrics()
        if self.data.sessions:  # the first metric is the one that reports and sweeps go by
            metrics = {f"mrr@{ks[0]}": 0.0} | metrics
        return Evaluation(metrics, accumulator.by_history(), accumulator.intervals())

    def _top_items_of(self, scorer: Scorer, batch_size: int) -> TopItems:
        """Return the function that makes a scorer's recommendations for a chunk of cases."""
        self.prepare_for_cases(scorer)

        def top_items(cases: Cases, k: int) -> np.ndarray:
            _, items = self.list_maker.best(scorer, cases.users, k, cases.excluded, batch_size, cases.added)
            return items

        return top_items

    def evaluate_scorer(self, scorer: Scorer, split: str, settings: Eval, sample: int | None = None) -> Evaluation:
        """Rank all items for the users of the split "valid" or "test", and return metrics such as "recall@20".

        Args:
            scorer: scores the items.
            settings: the config's `eval` section, with the cutoffs `ks` and the batch size.
            sample: about how many of those users to measure. None measures all.

        Returns:
            The metrics with their intervals over users. The details are the metrics of the users "with" and "without"
            a history.
        """
        batch_size = settings.batch_size or scorer.batch_size
        top_items = self._top_items_of(scorer, batch_size)
        return self._evaluate_lists(split, settings.ks, batch_size, top_items, sample=sample)

    def measure_by_user(self, scorer: Scorer, split: str, settings: Eval) -> Measurement:
        """Rank as `evaluate_scorer` does, and return the metrics with their values for each of this rank's users.

        Args:
            scorer: scores the items.
            split: "valid" or "test".
            settings: the config's `eval` section, with the cutoffs `ks` and the batch size.
        """
        names = metric_names(settings.ks, PER_USER_METRICS)
        batch_size = settings.batch_size or scorer.batch_size
        parts = [UserSums(NO_KEYS, NO_KEYS, np.empty((0, len(names))))]  # a rank may have no user
        evaluation = self._evaluate_lists(split, settings.ks, batch_size, self._top_items_of(scorer, batch_size), parts)
        return Measurement(evaluation.metrics, names, UserSums.concatenate(parts))

    def test_by_user(self, settings: Eval) -> list[Measurement]:
        """Return the model's test metrics for each user, in groups of metrics that are means over the same cases."""
        return [self.measure_by_user(self.scorer(), "test", settings)]

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Return the ids and the (ids, dim) vectors under "user" and "item", or nothing if the model has no vectors."""
        factors = self.model.scorer().factors()
        if factors is None:
            return {}
        user_vectors, item_vectors, _ = factors
        return {"user": (self.data.user_ids, user_vectors), "item": (self.data.item_ids, item_vectors)}
