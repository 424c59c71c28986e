"""Fit the weights of all signals of a ranking score together, on a sample of the validation users."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

import numpy as np
from scipy.special import chdtri

from gnn_ascend.data.pairs import contains
from gnn_ascend.models.signals.signal import Signal, TermWeights
from gnn_ascend.models.signals.weighted_sum import SignalWeights
from trainer.problems.histories import as_item_lists
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.ranking.signal_set import SignalSet, scaled
from trainer.problems.ranking.softmax_fit import Candidates, Fit, fit_weights
from trainer.problems.shared.logs.cases import Cases
from trainer.problems.shared.logs.metrics import ideal_dcg
from trainer.problems.shared.logs.user_means import UserMeans, UserSums

K = 20  # a right item is worth what it can add to NDCG@K
MAX_CASES = 6000  # users, or clicks of sessions, in the sample
BATCH_SIZE = 256  # cases whose features are computed at a time
WIDE_LIST = 100  # candidates for each case, on which signals are first fitted, and judged
TOP_LIST = 30  # the candidates of the last fit. A short list aims the weights at the top
CHANCE = 0.01  # a signal stays on only if chance alone would give its gain less often than this

# The features to fit, by signal. A feature is usually one term, but may be several in a fixed proportion.
Features = dict[Signal, list[TermWeights]]


def _weights_by_signal(features: Features, weights: list[float]) -> dict[Signal, TermWeights]:
    """Turn a weight for each feature, in their order, into each signal's non-zero weights by term."""
    columns = [(signal, terms) for signal in features for terms in features[signal]]
    by_signal: dict[Signal, TermWeights] = {}
    for (signal, terms), weight in zip(columns, weights, strict=True):
        if weight:
            by_signal[signal] = {**by_signal.get(signal, {}), **scaled(terms, weight)}
    return by_signal


class SignalFit:
    """Fits the weights of signals to the validation data. All ranks must use it together, and get the same result.

    A fit takes each case's best items under the present weights as candidates, and learns by a softmax over them.
    Right items are never forced into a list, since those that the score ranks low would then look like the rule.

    Args:
        evaluator: has the validation data.
        signals: builds the model's scorer for any weights.
    """

    def __init__(self, evaluator: RankingEvaluator, signals: SignalSet) -> None:
        self._evaluator = evaluator
        self._signals = signals
        self._users = self._sample_users()

    def _sample_users(self) -> np.ndarray:
        """Return this rank's part of a sample of the validation users, which has about `MAX_CASES` cases."""
        data = self._evaluator.data
        users = self._evaluator.held_out_users("valid")
        num_users = sum(self._evaluator.world.all_gather(len(users)))
        num_cases = len(data.rows["valid"]["pairs"]) - num_users if data.sessions else num_users
        return self._evaluator.sample_of_users(users, math.ceil(MAX_CASES * num_users / num_cases))

    def _candidates_of(
        self, cases: Cases, weights: SignalWeights, fixed: SignalWeights, features: Features, length: int
    ) -> Iterator[Candidates]:
        """Yield the lists of a chunk of cases, a batch at a time. The arguments are those of `_candidates`."""
        scorer = self._signals.scorer(weights)
        fixed_scorer = self._signals.scorer(fixed)
        excluded = as_item_lists(cases.excluded, len(cases.users))
        worths = 1 / ideal_dcg(np.bincount(cases.relevant[:, 0]), K)
        batch_size = min(scorer.batch_size, BATCH_SIZE)
        for part, histories in self._evaluator.list_maker.batches(cases.users, cases.added, batch_size):
            queries = scorer.queries(histories)
            best = scorer.top_k(queries, length, excluded.part(part.start, part.stop), None)
            scores, items = (tensor.cpu().numpy() for tensor in best)
            is_listed = np.isfinite(scores) & scorer.can_rank(histories, queries)[:, None]
            items = np.where(is_listed, items, 0)
            positions = np.arange(part.start, part.start + len(items)).repeat(length)
            is_right = (
                contains(cases.relevant, np.stack([positions, items.ravel()], 1)).reshape(items.shape) & is_listed
            )
            kept = np.flatnonzero(is_right.any(1))  # a list without a right item says nothing about the weights
            if not len(kept):
                continue
            rows = kept.repeat(length)
            items = items[kept].ravel()
            columns = [fixed_scorer.pair_scores(fixed_scorer.queries(histories), rows, items)]
            for signal, signal_features in features.items():
                columns += [signal.pair_values(histories, terms, rows, items) for terms in signal_features]
            values = np.stack(columns, 1).astype(np.float32).reshape(len(kept), length, -1)
            gains = is_right[kept] * worths[part][kept, None]
            yield Candidates(cases.users[part][kept], values, ~is_listed[kept], gains)

    def _candidates(
        self, weights: SignalWeights, fixed: SignalWeights, features: Features, length: int
    ) -> Candidates | None:
        """Return each sampled case's best items with their features, from all ranks, or None if none is right.

        Args:
            weights: the signals that rank the items, beside the fixed ones.
            fixed: the signals that count as a part of the model's own score.
            features: the terms whose values each candidate gets.
            length: the number of candidates for each case.
        """
        length = min(length, self._evaluator.data.num_items)
        parts: list[Candidates] = []
        for cases in self._evaluator.cases("valid", self._users, 4 * BATCH_SIZE):
            parts += self._candidates_of(cases, {**fixed, **weights}, fixed, features, length)
        parts = [part for rank_parts in self._evaluator.world.all_gather(parts) for part in rank_parts]
        if not parts:
            return None
        return Candidates(*map(np.concatenate, zip(*parts, strict=True)))

    def _first_guess(self, features: Features) -> dict[Signal, TermWeights]:
        """Return weights that let every signal bring some of its items into the lists."""
        guesses = [signal.first_guess / len(features[signal]) for signal in features for _ in features[signal]]
        return _weights_by_signal(features, guesses)

    def fit(self, features: Features, fixed: SignalWeights, required: Collection[Signal]) -> dict[Signal, TermWeights]:
        """Return the fitted weights of the signals that clearly gain. The others are left out.

        Args:
            features: the signals to fit, each with the terms whose weights are to be found.
            fixed: the signals whose weights are settled.
            required: those of the signals to fit that must not be left out.
        """
        if not features:
            return {}
        world = self._evaluator.world
        candidates = self._candidates(self._first_guess(features), fixed, features, WIDE_LIST)
        if candidates is None:
            return {}
        lists = _Lists(candidates, features, required)
        weights = lists.by_signal(world.broadcast(lists.fit(features).weights))

        # A poor guess lists few right items, so signals are judged on the lists of the fitted weights.
        has_optional = any(signal not in required for signal in features)
        candidates = self._candidates(weights, fixed, features, WIDE_LIST if has_optional else TOP_LIST) or candidates
        useful = world.broadcast([signal.name for signal in _Lists(candidates, features, required).useful_signals()])
        if len(useful) < len(features):  # start again, so that a signal that is off leaves no trace in the others
            return self.fit({signal: features[signal] for signal in features if signal.name in useful}, fixed, features)

        top_candidates = candidates.first(TOP_LIST)
        if not len(top_candidates.users):
            return weights
        return lists.by_signal(world.broadcast(_Lists(top_candidates, features, required).fit(features).weights))


class _Lists:
    """Lists of candidates, with the signal that each of their features belongs to."""

    def __init__(self, candidates: Candidates, features: Features, required: Collection[Signal]) -> None:
        self._candidates = candidates
        self._features = features
        self._required = required
        self._signal_of_column = [signal for signal in features for _ in features[signal]]
        self._least_weights = np.array([signal.least_weight for signal in self._signal_of_column])

    def fit(self, signals: Collection[Signal]) -> Fit:
        """Fit the weights of these signals' terms, with all others at 0."""
        columns = np.flatnonzero([signal in signals for signal in self._signal_of_column])
        return fit_weights(self._candidates, columns, self._least_weights)

    def by_signal(self, weights: np.ndarray) -> dict[Signal, TermWeights]:
        """Turn the (features,) weights of a fit into each signal's non-zero weights by term."""
        return _weights_by_signal(self._features, weights.tolist())

    def _evidence(self, signal: Signal, with_it: Fit, without_it: Fit) -> float:
        """Return how many times the signal's gain in the loss is as large as chance alone could make it."""
        gains = UserSums.of_cases(self._candidates.users, (without_it.losses - with_it.losses)[:, None])
        means = UserMeans(1).add(gains.counts, gains.sums)
        standard_errors = means.means().item() / max(means.standard_errors().item(), 1e-12)
        # A useless signal with n weights gains χ²/2 on the data that fitted it, for a χ² of n degrees of freedom,
        # with a standard error of √χ². So its gain is √χ²/2 standard errors.
        num_weights = np.count_nonzero(with_it.weights[[other is signal for other in self._signal_of_column]])
        return standard_errors / (np.sqrt(chdtri(num_weights, CHANCE)) / 2)

    def useful_signals(self) -> list[Signal]:
        """Drop the signal with the least evidence, one at a time, until each that is left clearly gains."""
        signals = list(self._features)
        while any(signal not in self._required for signal in signals):
            with_all = self.fit(signals)
            weighted = self.by_signal(with_all.weights)
            signals = [signal for signal in signals if signal in weighted or signal in self._required]
            evidence = {}
            for signal in signals:
                if signal not in self._required:
                    others = [other for other in signals if other is not signal]
                    evidence[signal] = self._evidence(signal, with_all, self.fit(others))
            if min(evidence.values(), default=1) >= 1:
                break
            signals.remove(min(evidence, key=evidence.__getitem__))
        return signals
