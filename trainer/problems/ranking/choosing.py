"""Choose the settings of a ranking score's signals on the validation split, after training."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

from gnn_ascend.log import log
from gnn_ascend.models.signals.cold_start import ColdStart
from gnn_ascend.models.signals.settings import KEYS
from gnn_ascend.models.signals.signal import Signal, Term, TermWeights
from trainer.config.settings import Eval
from trainer.problems.problem import Choice
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.ranking.new_users import choose_for_new_users
from trainer.problems.ranking.signal_fit import Features, SignalFit
from trainer.problems.ranking.signal_set import scaled
from trainer.problems.shared.logs.evaluator import Measurement
from trainer.problems.shared.logs.user_means import UserMeans

SHRINK_FACTORS = (1, 1 / 2, 1 / 4)  # the fitted weights are tried at these sizes, until they clearly gain
LEAST_COLD_START = 0.01  # nothing else tells the items without interactions apart, so that signal is never quite off

Weights = dict[Signal, TermWeights]  # the signals that are on, each with the weights of its terms


def _rounded(value: float) -> float:
    """Round to three digits, so that a chosen setting is easy to read and to type."""
    return float(f"{value:.3g}")


def _strength_of(terms: TermWeights) -> float:
    return sum(map(abs, terms.values()))


def _shares_of(terms: TermWeights) -> dict[Term, float]:
    return scaled(terms, 1 / _strength_of(terms))


class _Chooser:
    """Chooses whatever the settings of a trained model's signals leave open. All ranks must use it together.

    Attributes:
        open_strengths: the signals whose strength is "auto".
        open_mixes: the signals whose strength is set and above 0, but whose half-life is "auto".
    """

    def __init__(self, evaluator: RankingEvaluator, settings: Eval) -> None:
        self.evaluator = evaluator
        self.settings = settings
        self.signals = signals = evaluator.signals()
        self.open_strengths = [signal for signal in signals.available if signals.is_open(signal)]
        self.open_mixes = []
        for signal in signals.weights():
            is_open = len(signals.half_lives(signal)) > 1 and signals.stored_mix(signal) is None
            if is_open and signal not in self.open_strengths:
                self.open_mixes.append(signal)
        self._first_settings = evaluator.signal_settings
        self._first_popularity: Any = getattr(evaluator.model, "popularity", None)

    def settled_weights(self, fit: SignalFit) -> Weights:
        """Return the weights of the signals whose strength the user has set, with their half-lives chosen."""
        weights = self.signals.weights()
        features: Features = {}
        for signal in self.open_mixes:
            features[signal] = [signal.plain_terms(half_life) for half_life in signal.half_lives()]
        others = {signal: weights[signal] for signal in weights if signal not in features}
        for signal, fitted in fit.fit(features, others, required=features).items():
            fitted = {term: weight for term, weight in fitted.items() if weight > 0}
            if fitted:
                weights[signal] = scaled(_shares_of(fitted), _strength_of(weights[signal]))
        return weights

    def fitted_weights(self, fit: SignalFit, settled: Weights) -> Weights:
        """Return the weights of those "auto" signals that clearly gain beside the `settled` ones."""
        features: Features = {}
        for signal in self.open_strengths:
            if not isinstance(signal, ColdStart):
                features[signal] = [{term: 1.0} for term in signal.terms_to_fit(self.signals.half_lives(signal))]
        fitted = fit.fit(features, settled, required=())
        for signal in self.open_strengths:
            if isinstance(signal, ColdStart):
                fitted |= self._cold_start_weights(signal, fit, settled | fitted)
        return fitted

    def _cold_start_weights(self, signal: ColdStart, fit: SignalFit, others: Weights) -> Weights:
        """Weigh the item table's columns for cold items from the content's weights, and fit only their strength.

        Validation has too few cold items to tell the columns apart. With none at all, the content's strength is kept.
        """
        columns: dict[Term, float] = defaultdict(float)
        for other, terms in others.items():
            if other.name == "content":
                for term, weight in terms.items():
                    columns[Term(term.variant)] += weight
        shares = _shares_of(signal.column_weights(columns or self.signals.mix(signal)))
        if not signal.has_effect():
            return {signal: scaled(shares, _strength_of(columns))} if columns else {}
        # Where content is known to help, cold items need no evidence of their own, and the search starts at its scale.
        feature = scaled(shares, max(_strength_of(columns), 1))
        fitted = fit.fit({signal: [feature]}, others, required=[signal] if columns else [])
        return {signal: scaled(shares, LEAST_COLD_START)} | fitted

    def apply(self, weights: Weights, other_settings: dict[str, Any]) -> dict[str, Any]:
        """Turn weights into settings, and give those and `other_settings` to the evaluator and its model.

        Returns:
            All those settings, by their keys under `model`.
        """
        chosen: dict[str, Any] = {}
        mixes = dict(self._first_settings.signal_mix or {})
        for signal in (*self.open_strengths, *self.open_mixes):
            terms = weights.get(signal, {})
            if signal.name == "popularity":  # its weight is relative to the model's own biases
                chosen["popularity"] = _rounded(self._first_popularity * (1 + sum(terms.values())))
                continue
            if signal in self.open_strengths:
                least = LEAST_COLD_START if isinstance(signal, ColdStart) else 0.0
                chosen[signal.name] = _rounded(max(_strength_of(terms), least))
            if terms:
                mixes[signal.name] = {str(term): _rounded(share) for term, share in _shares_of(terms).items()}
        chosen |= other_settings
        if mixes:
            chosen["signal_mix"] = mixes

        model: Any = self.evaluator.model
        if "popularity" in chosen:
            model.popularity = chosen["popularity"]
        if "blend" in chosen:
            model.blend.fill_(chosen["blend"])
        options = {key: value for key, value in chosen.items() if key in KEYS}
        self.evaluator.signal_settings = replace(self._first_settings, **options)
        return chosen

    def measure(self) -> Measurement:
        """Measure the model on the whole validation split, with the settings that were last applied."""
        return self.evaluator.measure_by_user(self.evaluator.scorer(), "valid", self.settings)

    def gains_clearly(self, trial: Measurement, plain: Measurement) -> bool:
        """Return whether `trial` clearly has the higher NDCG in a paired test, and no lower a monitored metric."""
        differences = trial.by_user.sums - plain.by_user.sums
        gains = UserMeans(len(trial.names)).add(trial.by_user.counts, differences).over_ranks(self.evaluator.world)
        ndcg = trial.names.index(f"ndcg@{self.settings.ks[0]}")
        monitor = self.evaluator.monitored(self.settings)
        return bool(gains.is_clearly_positive()[ndcg] and trial.metrics[monitor] >= plain.metrics[monitor])


def choose_signals(evaluator: RankingEvaluator, settings: Eval) -> Choice | None:
    """Choose the strengths and half-lives of the signals that are "auto", by one fit on the validation split.

    The signals add to a trained model's scores: popularity, recency, transitions, content and others. The result is
    applied to the evaluator and its model. It is kept only if it clearly beats the model without those signals.

    Args:
        evaluator: holds the trained model, the data and the signals' configured settings.
        settings: the config's `eval` section, with the cutoffs `ks` and the batch size.

    Returns:
        The chosen settings with their validation metrics, or None if there is nothing to choose or nothing validates.
    """
    start = time.perf_counter()
    data = evaluator.data
    if not len(data.valid):
        left_off = [f"model.{key}" for key in ("trend", "recency") if getattr(evaluator.signal_settings, key) == "auto"]
        if len(data.test) and data.has_column("times") and left_off:
            log.info(f"Nothing validates, so {' and '.join(left_off)} stay off unless they are set")
        return None
    chooser = _Chooser(evaluator, settings)
    if not (chooser.open_strengths or chooser.open_mixes):
        return None

    evaluator.prepare_for_cases(chooser.signals.inputs.base)
    fit = SignalFit(evaluator, chooser.signals)
    settled = chooser.settled_weights(fit)
    fitted = chooser.fitted_weights(fit, settled)
    for_new_users = choose_for_new_users(evaluator, chooser.signals, settings)
    chooser.apply(settled, for_new_users)
    plain = best = chooser.measure()
    best_weights = settled
    is_plain = all(_strength_of(terms) < 2 * LEAST_COLD_START for terms in fitted.values())
    for factor in () if is_plain else SHRINK_FACTORS:
        weights = settled | {signal: scaled(terms, factor) for signal, terms in fitted.items()}
        chooser.apply(weights, for_new_users)
        trial = chooser.measure()
        if chooser.gains_clearly(trial, plain):
            best = trial
            best_weights = weights
            break
    chosen = chooser.apply(best_weights, for_new_users)

    shown = {key: value for key, value in chosen.items() if key != "signal_mix"}
    overrides = " ".join(f"model.{key}={value}" for key, value in chosen.items())
    monitor = evaluator.monitored(settings)
    log.detail(
        f"Chose {overrides} in {time.perf_counter() - start:.1f} s: validation {monitor} {best.metrics[monitor]:.4f}, "
        f"and {plain.metrics[monitor]:.4f} without those signals"
    )
    choice = Choice(settings=chosen, valid=best.metrics, shown=shown)
    if data.rows:
        choice.details = {"valid_without_time": plain.metrics}
        choice.curves = {"valid_with_time": best.metrics, "valid_without_time": plain.metrics}
    return choice
