"""Ranking metrics over all items, for any model that recommends. Evaluation is serving, plus a metric."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from torch import Tensor

from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.pairs import NO_KEYS, pairs_of, row_offsets
from gnn_ascend.models.base import Ranker, RatingModel
from gnn_ascend.models.scorers import Scorer
from trainer.config.settings import Eval
from trainer.problems.evaluator import Evaluation, Evaluator
from trainer.problems.histories import ItemsByUser
from trainer.problems.shared.logs.lists import ListMaker, in_relations, takes_relations
from trainer.problems.shared.logs.metrics import Tally
from trainer.reporting.progress import tracking

ENTRIES = 2**19  # of the lists that are held at a time
BATCHES = 16  # between two waits for the device
R = TypeVar("R", Ranker, RatingModel)
P = TypeVar("P", bound=Interactions)


class ListEvaluator(Evaluator[R, P]):
    """For any model that recommends items to users."""

    def scorer(self) -> Scorer:
        """What makes its lists."""
        return self.model.scorer()

    def served_users(self) -> range:
        """Those whom this rank can rank items for."""
        return range(self.data.sizes_with_later()[0] + len(self.data.filtered_user_ids))

    def described(self, kind: str) -> np.ndarray:
        """The users or items that the model knows even without a training pair."""
        return in_relations(self.data, kind) if takes_relations(self.model) else NO_KEYS

    @cached_property
    def lists(self) -> ListMaker:
        return ListMaker(self.data, self.world.device, self.served_users(), self.described("user"))

    def _share(self, users: np.ndarray) -> np.ndarray:
        return users[self.world.share(len(users))]

    def held_out_users(self, split: str) -> np.ndarray:
        """This rank's."""
        served = self.served_users()
        counts = np.diff(row_offsets(pairs_of(getattr(self.data, split), served), served))
        return self._share(served.start + np.flatnonzero(counts))

    def _measured(
        self, split: str, ks: Sequence[int], size: int, lists_of: Callable[[np.ndarray, int, np.ndarray], np.ndarray]
    ) -> list[Tally]:
        """`lists_of(users, k, hidden)` gives their items, or those of several candidates. Pairs can stay on disk."""
        data, served, k = self.data, self.served_users(), min(max(ks), self.data.num_items)
        held_out = pairs_of(getattr(data, split), served)
        users = self.held_out_users(split)
        seen = self.lists.trained if split == "valid" else ItemsByUser([data.train, data.valid], served)
        step = max(1, min(ENTRIES // k, size * min(BATCHES, max(1, ENTRIES // k // size))))
        with_history = self.lists.trained.counts() > 0
        tallies: dict[int, Tally] = defaultdict(lambda: Tally(data.num_items, ks))
        with tracking(range(0, len(users), step), -(-len(users) // step), "ranking") as starts:
            for chunk in (users[start : start + step] for start in starts):
                theirs = np.array(pairs_of(held_out, range(chunk[0], chunk[-1] + 1)))
                hidden = NO_KEYS if data.repeats else seen.keys(chunk)
                for number, lists in enumerate(lists_of(chunk, k, hidden).reshape(-1, len(chunk), k)):
                    tallies[number].add(theirs, chunk, lists, with_history[chunk - served.start])
                disk.release()
        return [tallies[number] for number in range(max(self.world.gather(len(tallies))))]

    def ranking_evaluations(self, scorer: Scorer, split: str, settings: Eval) -> list[Evaluation]:
        """Return a result for each list that the scorer gives a user; most give one.

        On the test split, `details` has the metrics of the users "with" and "without" a history.
        """
        size = settings.batch_size or scorer.batch_size

        def lists_of(users: np.ndarray, k: int, hidden: np.ndarray) -> np.ndarray:
            return self.lists.best(scorer, users, k, hidden, size)[1]

        tallies = self._measured(split, settings.ks, size, lists_of)
        return [
            Evaluation(tally.metrics(self.world), tally.by_history(self.world) if split == "test" else None)
            for tally in tallies
        ]

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        if (factors := self.model.scorer().factors()) is None:
            return {}
        return {"user": (self.data.user_ids, factors[0]), "item": (self.data.item_ids, factors[1])}
