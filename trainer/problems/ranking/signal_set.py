"""Decide from a run's settings which signals add to its model's score, and with which weights."""

from __future__ import annotations

from typing import Any

from gnn_ascend.data.item_table import ItemTable
from gnn_ascend.data.tables.columns import normalize_heading
from gnn_ascend.models.base import BlendedModel, Ranker
from gnn_ascend.models.scorers import GraphFilter, Scorer
from gnn_ascend.models.signals.decay import HalfLife
from gnn_ascend.models.signals.inputs import SignalInputs
from gnn_ascend.models.signals.new_items import with_new_items
from gnn_ascend.models.signals.recency import why_times_cannot_fold
from gnn_ascend.models.signals.settings import KEYS, SignalSettings, Strength
from gnn_ascend.models.signals.signal import Signal, Term, TermWeights
from gnn_ascend.models.signals.trend import Trend
from gnn_ascend.models.signals.weighted_sum import SIGNALS, SignalWeights, weighted_sum
from trainer.problems.shared.logs.lists import ListMaker


def _content_by_name(catalogue: ItemTable | None) -> dict[str, Any]:
    """Return the item table's columns of vectors, under names that survive a change of a heading's case or spelling."""
    content: dict[str, Any] = {}
    for heading, vectors in catalogue.vectors.items() if catalogue else ():
        name = normalize_heading(heading) or "column"
        while name in content:
            name += "+"
        content[name] = vectors
    return content


def signal_inputs(model: Ranker, list_maker: ListMaker, catalogue: ItemTable | None, num_trained: int) -> SignalInputs:
    """Collect what the signals read about a model, with its present weights, and about its data.

    Args:
        list_maker: supplies the data and the users' histories.
        catalogue: the item table with a row for each item, if there is one.
        num_trained: how many of the data's items the model has weights for.
    """
    data = list_maker.data
    graph_filter = None
    if isinstance(model, BlendedModel):
        graph_filter = with_new_items(GraphFilter(model.filter_scores, num_trained), num_trained, data.num_items)
    return SignalInputs(
        base=with_new_items(model.scorer(), num_trained, data.num_items),
        num_items=data.num_items,
        num_trained_items=num_trained,
        log=list_maker.log,
        all_histories=list_maker.all_histories,
        has_times=data.has_column("times"),
        times_are_order=data.times_are_order,
        repeats=data.repeats,
        chooses_popularity=model.chooses_popularity,
        transitions=model.links(),
        graph_filter=graph_filter,
        content=_content_by_name(catalogue),
    )


def scaled(terms: TermWeights, factor: float) -> dict[Term, float]:
    """Return the weights of a signal's terms, each multiplied by `factor`."""
    return {term: factor * weight for term, weight in terms.items()}


class SignalSet:
    """The signals of one model and its data, together with the settings that weigh them.

    Args:
        inputs: what the signals read.
        settings: the signals' keys under `model`.
        model: has the settings `popularity` and `blend`, which are its own.
        is_validated: whether validation will choose what is "auto". Until it has, those signals are off.

    Attributes:
        available: the signals that can apply to this model and data.
    """

    def __init__(self, inputs: SignalInputs, settings: SignalSettings, model: Ranker, is_validated: bool) -> None:
        self.inputs = inputs
        self.settings = settings
        self._model = model
        self._is_validated = is_validated
        self._all_signals = [signal_class(inputs) for signal_class in SIGNALS]
        self.available = [signal for signal in self._all_signals if signal.why_unavailable() is None]

    def is_open(self, signal: Signal) -> bool:
        """Return whether the strength of an available signal is left to validation."""
        if signal.name == "popularity":  # scaling the bias would undo a share of it that the user has set
            return self.settings.bias_share == "auto"
        if isinstance(self._model, BlendedModel) and signal.name == "blend":
            return self._model.chooses_blend
        return self.strength(signal) == "auto"

    def strength(self, signal: Signal) -> Strength:
        """Return the strength that the settings, or the model, give an available signal: a number, or "auto"."""
        if signal.name == "popularity":  # it is already in the model's biases
            return 0.0
        if isinstance(self._model, BlendedModel) and signal.name == "blend":
            return float(self._model.blend)
        strength: Strength = getattr(self.settings, signal.name)
        if signal.name == "cold_start" and strength == "auto" and self.settings.content == 0:
            return 0.0
        return strength

    def half_lives(self, signal: Signal) -> list[HalfLife]:
        """Return the half-life that the user set for a signal, or else those among which validation chooses."""
        half_life = self.settings.half_life(signal.name)
        return signal.half_lives() if half_life is None else [half_life]

    def stored_mix(self, signal: Signal) -> dict[Term, float] | None:
        """Return each term's share of a signal's strength, if validation has chosen those."""
        stored = (self.settings.signal_mix or {}).get(signal.name)
        if stored is None:
            return None
        shares = {Term.parse(name): share for name, share in stored.items()}
        # After a refit, the item table may lack a column that had a share.
        return {term: share for term, share in shares.items() if signal.has_term(term)}

    def mix(self, signal: Signal) -> dict[Term, float]:
        """Return each term's share of a signal's strength: as validation chose, or else for the plain formula."""
        stored = self.stored_mix(signal)
        if stored is not None:
            return stored
        return signal.plain_terms(self.settings.half_life(signal.name) or signal.default_half_life())

    def weights(self) -> dict[Signal, TermWeights]:
        """Return the signals that are on, each with the weights of its terms."""
        weights: dict[Signal, TermWeights] = {}
        for signal in self.available:
            strength = self.strength(signal)
            if strength == "auto":
                strength = 0.0 if self._is_validated else signal.strength_without_validation
            if strength and signal.has_effect():
                weights[signal] = scaled(self.mix(signal), strength)
        return {signal: terms for signal, terms in weights.items() if terms}

    def bias_share(self, weights: SignalWeights) -> float:
        """Return what the model's own item biases are multiplied by: `model.bias_share` if the trend is on, or 1."""
        share = self.settings.bias_share
        has_trend = any(isinstance(signal, Trend) for signal in weights)
        return share if has_trend and share != "auto" else 1.0

    def scorer(self, weights: SignalWeights) -> Scorer:
        """Return the scorer of the model's own score plus these signals, each with the weights of its terms."""
        new_user_half_life = None if why_times_cannot_fold(self.inputs) else self.settings.half_life("new_user")
        return weighted_sum(self.inputs, weights, self.bias_share(weights), new_user_half_life)

    def unused_settings(self) -> dict[str, str]:
        """Map the full key of each setting of a signal that is unavailable, or turned off, to the reason."""
        unused = {}
        without_times = why_times_cannot_fold(self.inputs)
        if without_times:
            unused["new_user_half_life"] = without_times
        for signal in self._all_signals:
            details = [f"{signal.name}_half_life", *(["bias_share"] if signal.name == "trend" else [])]
            reason = signal.why_unavailable()
            if reason is not None:
                unused |= dict.fromkeys([signal.name, *details], reason)
            elif self.strength(signal) == 0:
                unused |= dict.fromkeys(details, f"with model.{signal.name}=0")
        return {f"model.{key}": reason for key, reason in unused.items() if key in KEYS}
