"""Lists of items for users, known or new, and the scores of pairs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Interactions, degrees
from gnn_ascend.data.network import Network
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Ranker, RatingModel
from trainer.inference.histories import NO_KEYS, Folder, ItemsByUser, distinct, firsts, united, within
from trainer.inference.ids import Ids
from trainer.inference.predictor import Chunks, Predictor, listed, parts
from trainer.inference.questions import Asked
from trainer.inference.search import Search
from trainer.parallel.world import World
from trainer.reporting.progress import warn
from trainer.tasks.evaluator import require_finite
from trainer.tasks.ranking.metrics import most_popular
from trainer.tasks.ranking.top_k import Added

R = TypeVar("R", Ranker, RatingModel)
P = TypeVar("P", bound=Interactions)


@dataclass(frozen=True)
class Question:
    users: list[str] | None
    k: int
    history: Asked | None = None
    among: np.ndarray | None = None  # the only items that may be given
    exclude: Asked | None = None
    keep_seen: bool = False
    ranks: World | None = None  # that share the work. Only the first gets the answer


class Shelf(NamedTuple):
    """All that answers are made from."""

    everyone: Ids  # the users, then those whom a filter dropped
    users: np.ndarray
    items: np.ndarray
    bias: np.ndarray
    search: Search
    known: np.ndarray  # whether each of `everyone` has a vector of their own, and False for the index -1
    had: ItemsByUser
    trained: ItemsByUser
    popular: np.ndarray


class Recommender(Predictor[R, P]):
    alike = "item"
    value: ClassVar[str] = "score"

    def _names(self) -> dict[str, list[str]]:
        return {"user": self.data.user_ids, "item": self.data.item_ids}

    def _learned(self) -> np.ndarray:
        return super()._learned() & self._informed("item", self.data.num_items)

    def _informed(self, kind: str, size: int) -> np.ndarray:
        """Which users or items have a training pair, or a relation that the model uses."""
        data, informed = self.data, np.zeros(size, bool)
        informed[degrees(data.train, int(kind == "item"), size) > 0] = True
        for name, pairs in data.relations.items() if self.model.uses and isinstance(data, Network) else ():
            named = pairs[:, [side == kind for side in name.split("-")]]
            informed[named[named < len(self.ids[kind].names)]] = True
        return informed

    def _known(self, trained: ItemsByUser) -> np.ndarray:
        return self._informed("user", len(trained.counts))

    def shelf(self) -> Shelf:
        def stock() -> Shelf:
            data, factors = self.data, [x.detach().float() for x in self.model.factors()]
            for rows in factors[0].split(2**16):  # they may be mapped from a file
                require_finite(rows)
                disk.release()
            everyone = Ids("user", data.user_ids + data.filtered_user_ids, data.id_types.get("user"))
            had, trained = (ItemsByUser(pairs, len(everyone.names)) for pairs in (data.given(), [data.train]))
            users, items, bias = (x.cpu().numpy() for x in factors)
            search, popular = (
                Search(factors[1], factors[2], self.batch_size, self.backend),
                most_popular(data.train, data.num_items),
            )
            return Shelf(everyone, users, items, bias, search, self._known(trained), had, trained, popular)

        return self.once("shelf", stock)

    def vectors(self) -> dict[str, np.ndarray]:
        return {"user": self.shelf().users, "item": self.shelf().items}

    def _folder(self) -> Folder:
        def prepare() -> Folder:
            name, folding = type(self.model).__name__, self.model.folding()
            if folding is None:
                raise InputError(
                    f"{name} cannot fold in a history: it has no folding(). Hide those items with `exclude`, or refit"
                )
            folder = Folder(folding, self.shelf().trained)
            folder.require_true(self.shelf().users, name)
            return folder

        return self.once("folder", prepare)

    def _keys(self, pairs: Asked | None, where: str, names: list[str]) -> np.ndarray:
        """The pairs that are of the asked users, with known items."""
        if pairs is None or not pairs["user"]:
            return NO_KEYS
        items, places = self.ids["item"].find_some(pairs["item"], where), Ids("user", names, None).find(pairs["user"])
        if names and places.max() < 0 and self.shelf().everyone.find(pairs["user"]).max() < 0:
            warn(f"{where} names no asked or known user: it has {pairs['user'][0]!r}, not such as {names[0]!r}")
        return distinct((places << 32 | items)[(places >= 0) & (items >= 0)])

    def _queries(self, users: np.ndarray, history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each user's vector, and whether they have one."""
        shelf = self.shelf()
        served = shelf.known[users]
        queries = shelf.users[np.where(served, users, 0)]
        if len(history):
            first = firsts(history >> 32)
            places, renumbered = history[first] >> 32, first.cumsum() - 1
            folded = self._folder().vectors(
                np.where(served, users, -1)[places], renumbered << 32 | history & 0xFFFFFFFF
            )
            queries[places], served[places] = folded, folded.any(1)
        return queries, served

    def _fallback(self, places: np.ndarray, k: int, hidden: np.ndarray, among: np.ndarray | None) -> np.ndarray:
        """The most popular allowed items for each of those places, padded with -1."""
        popular, lists = self.shelf().popular, np.full((len(places), k), -1)
        popular = popular if among is None else popular[np.isin(popular, among)]
        for row, place in zip(lists, places.tolist(), strict=True):
            theirs = within(hidden, slice(place, place + 1))
            first = popular[: k + len(theirs)]
            first = first[~np.isin(first, theirs)][:k] if len(theirs) else first
            row[: len(first)] = first
        return lists

    def _added(self, users: np.ndarray, history: np.ndarray) -> Added | None:
        """What the model adds to its vectors' scores, for those users by their places."""
        return None

    def _prepare_histories(self) -> None:
        self._folder()

    def _values(self, users: np.ndarray, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """What is shown for listed pairs. A score of NaN marks the fallback."""
        return scores

    def recommend(self, question: Question) -> Chunks:
        shelf, item_ids, names, among = self.shelf(), self.ids["item"], question.users, question.among
        if question.history is not None:
            self._prepare_histories()
            names = question.history["user"] if names is None else names
        names = self.data.user_ids if names is None else list(dict.fromkeys(names))
        users, shown = shelf.everyone.find(names), shelf.everyone.typed(names)
        history, excluded = (
            self._keys(question.history, "history", names),
            self._keys(question.exclude, "exclude", names),
        )

        def answer(part: slice) -> tuple[slice, np.ndarray, np.ndarray, np.ndarray]:
            chunk, clicked = users[part], within(history, part)
            seen = () if question.keep_seen else (shelf.had.keys(chunk), clicked)
            hidden, (queries, served) = united(within(excluded, part), *seen), self._queries(chunk, clicked)
            scores, items = shelf.search.best(queries, question.k, hidden, among, self._added(chunk, clicked))
            if not served.all():
                items[~served] = self._fallback(np.flatnonzero(~served), items.shape[1], hidden, among)
                scores[~served] = np.where(items[~served] < 0, -np.inf, np.nan)
            if part.start:  # a long answer would otherwise bring every pair and vector into memory
                disk.release()
            return part, served, scores, items

        fallen, sated, turns = list[int](), 0, parts(len(users), max(min(question.k, self.data.num_items), 16))
        for part, served, scores, items in (
            question.ranks.in_turns(turns, answer) if question.ranks else map(answer, turns)
        ):
            if not served.all():
                fallen += (part.start + np.flatnonzero(~served)).tolist()
            sated += int((scores[:, :1] == -np.inf).sum())
            lists, ranks, items, scores = listed(scores, items)
            values = self._values(users[part][lists], items, scores)
            yield {"user": shown[part][lists], "rank": ranks, "item": item_ids.values[items], "score": values}
        if fallen:
            warn(
                f"{len(fallen):,} unknown users, such as {names[fallen[0]]!r}, get the most popular items and no score"
            )
        if sated:
            warn(f"{sated:,} users already had every item that is allowed, so they get no rows")

    def _pair_values(self, pairs: np.ndarray) -> np.ndarray:
        """The index -1 stands for an unknown id."""
        shelf, values = self.shelf(), np.full(len(pairs), np.nan, np.float32)
        users, items = pairs[known := shelf.known[pairs[:, 0]] & (pairs[:, 1] >= 0)].T
        values[known] = (
            np.einsum("nd,nd->n", shelf.users[users], shelf.items[items], dtype=np.float64) + shelf.bias[items]
        )
        return values

    def score(self, asked: Asked) -> Chunks:
        pairs = np.stack([ids.find(asked[kind]) for kind, ids in self.ids.items()], 1)
        shown = {kind: ids.typed(asked[kind]) for kind, ids in self.ids.items()}
        if (unknown := ~self.shelf().known[pairs[:, 0]] | (pairs[:, 1] < 0)).any():
            first, got = (
                int(unknown.argmax()),
                "no score" if self.value == "score" else "the mean rating plus the bias of the known side",
            )
            warn(
                f"{unknown.sum():,} pairs, such as {asked['user'][first]!r} with {asked['item'][first]!r}, "
                f"have an unknown user or item; they get {got}"
            )
        for part in parts(len(pairs), 4):
            yield {kind: x[part] for kind, x in shown.items()} | {self.value: self._pair_values(pairs[part])}
