"""Serve a ranking model. Beyond any recommender, it explains scores, and ranks new items by their content."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gnn_ascend.data.building.logs.item_columns import encode_item_table, read_item_rows
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.item_table import ItemTable
from gnn_ascend.data.tables import TextFormat
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from gnn_ascend.models.base import Ranker
from gnn_ascend.models.scorers import Scorer
from gnn_ascend.models.signals.cold_start import ColdStart
from gnn_ascend.models.signals.weighted_sum import UnfoldedSignals
from ops_ascend.backends.top_k import queries_per_batch
from trainer.problems.predictor import Chunks
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.ranking.explanation import NO_SOURCE, explain_score
from trainer.problems.ranking.signal_set import SignalSet
from trainer.problems.shared.logs.predictor import Recommender
from trainer.serving.inputs import Reader, as_table_source, is_sequence

# What the warning about exported vectors calls the signals whose keys under `model` would say little.
SIGNAL_TITLES = {"repeat": "repeats", "blend": "its graph filter", "cold_start": "content"}


class RankingPredictor(Recommender[Ranker, Interactions]):
    """Answers requests to a trained ranking model."""

    evaluator: RankingEvaluator
    _before_new_items: RankingPredictor | None = None  # in the result of `with_items`, the stored run's predictor

    @property
    def _signals(self) -> SignalSet:
        return self.cached("signals", self.evaluator.signals)

    def _new_scorer(self) -> Scorer:
        return self._signals.scorer(self._signals.weights())

    def export_warning(self) -> str | None:
        """Return a warning's text that names what the scores have and the exported vectors lack, if anything."""
        scorer = self._state.scorer
        warning = super().export_warning()
        if isinstance(scorer, UnfoldedSignals):
            titles = dict.fromkeys(SIGNAL_TITLES.get(name, name) for name in scorer.names)
            return f"{warning} ({', '.join(titles)})"
        return warning

    # Explanations

    def _prepare_sources(self) -> None:
        """Let the model's scorer prepare to divide scores among a user's items, if the model has a formula for that."""
        with suppress(InputError):  # the model's own score is then shown without sources
            self._prepare_fold_in()

    def explain(self, reader: Reader, user: Any, item: Any, history: Any) -> dict[str, np.ndarray]:
        """Return the parts of one user's score for one item, as the columns signal, source and contribution.

        The column source is masked where a part came from none of the user's items.

        Args:
            reader: reads the caller's tables and files, with the caller's column names and text format.
            user, item: one id each.
            history: a table of new interactions that extend the user's training history, or None.

        Raises:
            InputError: if the item is unknown, or the user is unknown and has no history.
        """
        if is_sequence(user) or is_sequence(item):
            raise InputError("explain takes one user and one item")
        names = reader.read_ids(user, "user", "user")
        item_index = int(self.ids["item"].find_at_least_one(reader.read_ids(item, "item", "item"), "item")[0])
        state = self._state
        users = state.all_users.find(names)
        added = self._added_history(self._read_history(reader, history), names, users).events
        self.cached("sources", self._prepare_sources)
        with self.computing():
            histories = state.list_maker.histories(users, added, state.batch_size)
            if not state.scorer.can_rank(histories, state.scorer.queries(histories))[0]:
                raise InputError(
                    f"the run knows no item of the user {names[0]!r}, who gets the most popular items and no score; "
                    "pass a history"
                )
            parts = explain_score(self._signals, self._signals.weights(), histories, item_index)
        signals, sources, values = map(np.array, zip(*parts, strict=True))
        source_ids = np.ma.array(self.ids["item"].values[sources], mask=sources == NO_SOURCE)
        return {"signal": signals.astype(object), "source": source_ids, "contribution": values}

    # New items

    def with_items(self, reader: Reader, table: Any) -> RankingPredictor:
        """Return a predictor that also ranks the new items in `table`, which has the columns of the run's item table.

        Args:
            reader: reads the caller's tables and files, with the caller's column names and text format.
            table: the table, or the path of its file. A row of a known item replaces that item's row.
        """
        if not self.data.item_table:
            raise InputError("with_items needs a run that was trained with dataset.item_table, to compare items by")
        stored = ItemTable(**self.data.item_table)
        source = as_table_source(table, "the new items")

        def read(form: TextFormat) -> ItemTable:
            rows = read_item_rows(source, stored.id_heading, form, may_be_empty=True)
            return encode_item_table(rows, stored.recipe, list(stored.values), form)

        data = self.data.with_items(reader.read_with_format(read))
        other = type(self)(self.evaluator.with_data(data), self.config)
        other.has_model = self.has_model
        other.rotation = self.rotation
        other._before_new_items = self._before_new_items or self
        ranks_new_items = any(isinstance(signal, ColdStart) for signal in other._signals.weights())
        if data.num_items > self.data.num_items and not ranks_new_items:
            log.warning("the run's content signal is off, so all new items get the same score")
        return other

    def splits(self, data: Interactions) -> Chunks:
        """Yield every pair of the run's stored `data` with the name of its split, as chunks of a table."""
        return Recommender.splits(self._before_new_items or self, data)

    # Similar items

    def _content_vectors(self) -> Any:
        """Return sparse (num_items, width) vectors whose products are the items' similarities in content, or None."""
        for signal in self._signals.available:
            if isinstance(signal, ColdStart):
                return signal.item_vectors(self._signals.mix(signal) or signal.plain_terms(signal.default_half_life()))
        return None

    def _trained_mask(self) -> np.ndarray:
        """Return, for each item, whether it has a trained vector, or content to be compared by."""
        has_vector = self.cached("has a vector", super()._trained_mask)
        content = self.cached("content", self._content_vectors)
        return has_vector if content is None else has_vector | (np.diff(content.indptr) > 0)

    def _nearest(self, queries: np.ndarray, k: int, among: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return neighbours among the trained items by the model, and for an item without interactions by content."""
        has_vector = self.cached("has a vector", super()._trained_mask)
        if self.cached("content", self._content_vectors) is None or has_vector.all():
            return super()._nearest(queries, k, among)
        among = np.arange(len(has_vector)) if among is None else np.unique(among)
        trained = among[has_vector[among]]
        by_model = has_vector[queries] & (len(trained) > 0)
        scores = np.full((len(queries), min(k, len(among))), -np.inf, np.float32)
        neighbours = np.full(scores.shape, -1)
        searches = (
            (by_model, partial(super()._nearest, among=trained)),
            (~by_model, partial(self._by_content, among=among)),
        )
        for is_chosen, search in searches:
            if is_chosen.any():
                found_scores, found_items = search(queries[is_chosen], k)
                scores[is_chosen, : found_scores.shape[1]] = found_scores
                neighbours[is_chosen, : found_items.shape[1]] = found_items
        return scores, neighbours

    def _by_content(self, queries: np.ndarray, k: int, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the similarities and the indices of each query's most similar items of the ascending `among`."""
        vectors = self.cached("content", self._content_vectors)
        candidates = vectors[among].T.tocsr()
        batch_size = queries_per_batch(len(among))
        results = []
        for start in range(0, len(queries), batch_size):
            batch = queries[start : start + batch_size]
            similarities = np.where(batch[:, None] == among, -np.inf, (vectors[batch] @ candidates).toarray())
            best = np.argsort(-similarities, 1, kind="stable")[:, :k]
            results.append((np.take_along_axis(similarities, best, 1), among[best]))
        scores, items = map(np.concatenate, zip(*results, strict=True))
        return scores, items
