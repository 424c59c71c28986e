"""Ranking metrics over all items, beside those of the most popular ones. Evaluation is serving, plus a metric."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.pairs import NO_KEYS, pairs_of, row_offsets
from gnn_ascend.log import log
from gnn_ascend.models.base import Ranker, RankingArguments, RatingModel
from gnn_ascend.models.scorers import Scorer
from trainer.config.settings import Eval
from trainer.problems.evaluator import Evaluator
from trainer.problems.histories import ItemsByUser
from trainer.problems.ranking.lists import ListMaker, in_relations
from trainer.problems.ranking.metrics import Tally, metric_names
from trainer.reporting.progress import tracking

ENTRIES = 2**19  # of the lists that are held at a time
BATCHES = 16  # between two waits for the device
R = TypeVar("R", Ranker, RatingModel)
P = TypeVar("P", bound=Interactions)


class ListEvaluator(Evaluator[R, P]):
    """For any model that recommends items to users."""

    def served_users(self) -> range:
        """Those whom this rank can rank items for."""
        return range(self.data.sizes_with_later()[0] + len(self.data.filtered_user_ids))

    def described(self, kind: str) -> np.ndarray:
        """The users or items that the model knows even without a training pair."""
        return in_relations(self.data, kind) if self.model.uses else NO_KEYS

    @cached_property
    def lists(self) -> ListMaker:
        return ListMaker(self.data, self.world.device, self.served_users(), self.described("user"))

    def _share(self, users: np.ndarray) -> np.ndarray:
        return users[self.world.share(len(users))]

    def _measured(
        self, split: str, ks: Sequence[int], size: int, lists_of: Callable[[np.ndarray, int, np.ndarray], np.ndarray]
    ) -> list[Tally]:
        """`lists_of(users, k, hidden)` gives their items, or those of several candidates. Pairs can stay on disk."""
        data, served, k = self.data, self.served_users(), min(max(ks), self.data.num_items)
        held_out = pairs_of(getattr(data, split), served)
        users = self._share(served.start + np.flatnonzero(np.diff(row_offsets(held_out, served))))
        seen = self.lists.trained if split == "valid" else ItemsByUser([data.train, data.valid], served)
        step = max(1, min(ENTRIES // k, size * min(BATCHES, max(1, ENTRIES // k // size))))
        with_history = self.lists.trained.counts() > 0
        tallies: dict[int, Tally] = defaultdict(lambda: Tally(data.num_items, ks))
        with tracking(range(0, len(users), step), -(-len(users) // step), "ranking") as starts:
            for chunk in (users[start : start + step] for start in starts):
                theirs = np.array(pairs_of(held_out, range(chunk[0], chunk[-1] + 1)))
                for number, lists in enumerate(lists_of(chunk, k, seen.keys(chunk)).reshape(-1, len(chunk), k)):
                    tallies[number].add(theirs, chunk, lists, with_history[chunk - served.start])
                disk.release()
        return [tallies[number] for number in range(max(self.world.gather(len(tallies))))]

    def ranking_metrics(self, scorer: Scorer, split: str, settings: Eval) -> list[dict[str, float]]:
        """One result for each list that the scorer gives a user."""
        size = settings.batch_size or scorer.batch_size

        def lists_of(users: np.ndarray, k: int, hidden: np.ndarray) -> np.ndarray:
            return self.lists.best(scorer, users, k, hidden, size)[1]

        tallies = self._measured(split, settings.ks, size, lists_of)
        if split == "test":
            self._by_history = tallies[0].by_history(self.world)
        return [tally.metrics(self.world) for tally in tallies]

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        if (factors := self.model.scorer().factors()) is None:
            return {}
        return {"user": (self.data.user_ids, factors[0]), "item": (self.data.item_ids, factors[1])}

    def about_test(self) -> dict[str, Any]:
        unseen = self.data.unseen()
        line = f"Training never saw {unseen['users']:,} of the test users and {unseen['items']:,} of the test items"
        if unseen["pairs"]:
            line += (
                f", in {unseen['pairs']:,} of {len(self.data.test):,} test pairs. The metrics count them like the "
                "others, with the lists that `recommend` gives. A refit learns them"
            )
        log.info(line + ".")
        if rows := self.data.test_rows:
            log.info(
                f"Of {rows['rows']:,} test rows, {rows['repeats']:,} repeat an earlier pair and {rows['filtered']:,} "
                f"were filtered, so they are not tested. Of the others, {rows['unseen_users']:,} are of unseen users "
                f"and {rows['unseen_items']:,} of unseen items."
            )
        if all(group["users"] for group in self._by_history.values()):
            for name, group in self._by_history.items():
                shown = ", ".join(f"{metric} {value:.4f}" for metric, value in list(group.items())[1:3])
                log.info(f"The {group['users']:,} test users {name} a history: {shown}")
        return {"unseen": unseen, "test_by_history": self._by_history} | ({"test_rows": rows} if rows else {})


class RankingEvaluator(ListEvaluator[Ranker, Interactions]):
    baseline_name = "most popular"

    @staticmethod
    def arguments(data: Interactions) -> RankingArguments:
        return RankingArguments(data.num_users, data.num_items, *torch.tensor(data.train).long().unbind(1))

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return metric_names(ks)

    def measure(self, split: str, settings: Eval) -> dict[str, float]:
        return self.ranking_metrics(self.model.scorer(), split, settings)[0]

    def baseline(self, settings: Eval) -> dict[str, float]:
        def lists_of(users: np.ndarray, k: int, hidden: np.ndarray) -> np.ndarray:
            return self.lists.most_popular(np.arange(len(users)), k, hidden, None)

        return self._measured("test", settings.ks, ENTRIES, lists_of)[0].metrics(self.world)
