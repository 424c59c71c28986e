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
from gnn_ascend.models.timing import Timing
from trainer.config.settings import Eval
from trainer.problems.evaluator import Evaluator
from trainer.problems.histories import ItemsByUser
from trainer.problems.ranking.lists import ListMaker, in_relations
from trainer.problems.ranking.metrics import Tally, metric_names
from trainer.problems.ranking.timed import RECENT_SHARE, Timer
from trainer.reporting.progress import tracking

ENTRIES = 2**19  # of the lists that are held at a time
MANY_REPEATS = 0.1  # of the test rows
BATCHES = 16  # between two waits for the device
R = TypeVar("R", Ranker, RatingModel)
P = TypeVar("P", bound=Interactions)


class ListEvaluator(Evaluator[R, P]):
    """For any model that recommends items to users."""

    timing = Timing()

    def scorer(self) -> Scorer:
        """What makes its lists."""
        return self.model.scorer()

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
            tested = "Repeats count as hits" if self.data.repeats else "Neither kind is tested"
            log.info(
                f"Of {rows['rows']:,} test rows, {rows['repeats']:,} repeat an earlier pair and {rows['filtered']:,} "
                f"were filtered. {tested}. Of the others, {rows['unseen_users']:,} are of unseen users "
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

    def timer(self, plain: Scorer) -> Timer:
        return Timer(plain, self.lists, self.model.links())

    def timed(self, scorer: Scorer) -> Scorer:
        return scorer.wrapped(lambda plain: self.timer(plain).scorer(self.timing))

    def scorer(self) -> Scorer:
        return self.timed(self.model.scorer())

    def about_test(self) -> dict[str, Any]:
        about, rows = super().about_test(), self.data.test_rows
        if rows and not self.data.repeats and rows["repeats"] >= MANY_REPEATS * rows["rows"]:
            log.warning(
                f"{rows['repeats'] / rows['rows']:.0%} of the test rows repeat an earlier pair, and are left out. "
                "If users should be offered what they have had, set dataset.repeats=true"
            )
        return about

    def measure(self, split: str, settings: Eval) -> dict[str, float]:
        return self.ranking_metrics(self.scorer(), split, settings)[0]

    def _of_popular(self, settings: Eval, counts: np.ndarray | None) -> dict[str, float]:
        def lists_of(users: np.ndarray, k: int, hidden: np.ndarray) -> np.ndarray:
            return self.lists.most_popular(np.arange(len(users)), k, hidden, None, counts)

        return self._measured("test", settings.ks, ENTRIES, lists_of)[0].metrics(self.world)

    def baseline(self, settings: Eval) -> dict[str, float]:
        return self._of_popular(settings, None)

    def recent_baseline(self, settings: Eval) -> dict[str, float]:
        if not self.data.has("times"):
            return {}
        first, last = self.lists.log.span
        return self._of_popular(settings, self.lists.log.counts(RECENT_SHARE * (last - first) or np.inf))
