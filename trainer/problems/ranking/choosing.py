"""Choose settings on the validation split after training: those of the time-aware signals, and a model's blend."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gnn_ascend.data.pairs import NO_KEYS, contains, pairs_of_users
from gnn_ascend.log import log
from gnn_ascend.models.base import BlendedModel
from gnn_ascend.models.scorers import BlendCandidates
from gnn_ascend.models.signals.timing import HalfLife, Timing
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.problems.problem import Choice
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.ranking.time_signals import SETTINGS_OF_SIGNAL, TimeSignals
from trainer.problems.shared.logs.training_log import NO_EVENTS

K = 20  # the search maximises NDCG@K. NDCG moves with each rank gained, so it is steadier than recall

# The search samples one validation user for so many training pairs, which keeps its cost in proportion to training's.
PAIRS_PER_USER = 16
PAIRS_PER_USER_WITH_BOOSTS = 64  # transitions and repeats make each trial cost more
MIN_USERS = 1024
MAX_USERS = 16384
HASH_MULTIPLIER = 2654435761  # Knuth's multiplicative hash, which spreads indices evenly over 32 bits

REQUIRED_STANDARD_ERRORS = 2.5  # by which a signal must gain, so that one that gains by chance stays off
FIRST_STRENGTHS = {"transitions": (0.1, 0.4), "repeat": (0.5, 2), "trend": (0.03, 0.2), "recency": (0.4, 1.6)}
HALF_LIVES_IN_ITEMS = (1, 4, 16)
HALF_LIVES_IN_TIME = (1 / 200, 1 / 50, 1 / 12, 1 / 3)  # as fractions of the training period
COARSE_FACTOR = 2  # by which a strength is moved in the first pass
FINE_FACTOR = 1.4  # and in the second
MAX_MOVES = 3  # of a strength in one direction, in one pass


def _with_setting(timing: Timing, key: str, value: Any) -> Timing:
    return replace(timing, **{key: value})


class TimingSearch:
    """Searches the strengths and half-lives of the time-aware signals, one at a time, for the best validation NDCG.

    It measures on a sample of users, which is the same for any number of ranks. All ranks must search together.

    The signals add to a trained model's scores: transitions between items, repeats, trend and recency.

    Args:
        configured: the user's settings. Only those that are "auto" are searched.
        served: the users that this rank can recommend to.
        users: this rank's users who have validation pairs, in ascending order.
        signals: builds the model's scorer for any settings of the signals.
    """

    def __init__(
        self, signals: TimeSignals, configured: Timing, served: range, users: np.ndarray, world: World
    ) -> None:
        self.signals = signals
        self.configured = configured
        self.world = world
        list_maker = signals.list_maker
        data = list_maker.data
        self.users = self._sample_users(users)
        valid_pairs = pairs_of_users(data.valid, served)
        self.valid_pairs = valid_pairs[np.isin(valid_pairs[:, 0], self.users)]
        self.excluded = NO_KEYS if data.repeats else list_maker.train_items.keys(self.users)
        self.batch_size = signals.base_scorer.batch_size
        self.batches = list(list_maker.batches(self.users, NO_EVENTS, self.batch_size))  # every trial reuses them
        self._ndcg_cache: dict[Timing, np.ndarray] = {}

    def _sample_users(self, users: np.ndarray) -> np.ndarray:
        """Select users by a hash of their indices, so that the choice does not depend on which rank has a user."""
        has_boosts = "transitions" in self.signals.available or "repeat" in self.signals.available
        pairs_per_user = PAIRS_PER_USER_WITH_BOOSTS if has_boosts else PAIRS_PER_USER
        sample_size = np.clip(len(self.signals.list_maker.data.train) // pairs_per_user, MIN_USERS, MAX_USERS)
        num_users = sum(self.world.all_gather(len(users)))
        hashes = users * HASH_MULTIPLIER % 2**32
        return users[hashes < 2**32 * sample_size / num_users]

    def _is_auto(self, key: str) -> bool:
        return getattr(self.configured, key) == "auto"

    def ndcg_per_user(self, timing: Timing) -> np.ndarray:
        """Return the validation NDCG@20 of each user in the search's sample, (users,), gathered from all ranks.

        Args:
            timing: the strength and the half-life of each time-aware signal (transitions, repeat, trend and recency).
        """
        if timing not in self._ndcg_cache:
            scorer = self.signals.scorer(timing)
            _, items = self.signals.list_maker.best(
                scorer, self.users, K, self.excluded, self.batch_size, batches=self.batches
            )
            list_length = items.shape[1]
            recommended = np.stack([self.users.repeat(list_length), items.ravel()], 1)
            hits = contains(self.valid_pairs, recommended).reshape(items.shape)
            hits &= items >= 0  # -1 pads a short list
            discounts = 1 / np.log2(np.arange(K) + 2)
            _, num_relevant = np.unique(self.valid_pairs[:, 0], return_counts=True)
            ideal_dcg = discounts.cumsum()[num_relevant.clip(max=K) - 1]
            ndcg = hits @ discounts[:list_length] / ideal_dcg
            self._ndcg_cache[timing] = np.concatenate(self.world.all_gather(ndcg))
        return self._ndcg_cache[timing]

    def _try_values(self, timing: Timing, key: str, values: Iterable[Any]) -> Timing:
        """Return `timing` with the best of `values` for one setting. A tie keeps it, and so does a user's own value."""
        trials = [timing]
        if self._is_auto(key):
            trials += [_with_setting(timing, key, value) for value in values]
        return max(trials, key=lambda trial: self.ndcg_per_user(trial).mean())

    def _half_lives_to_try(self, signal: str) -> list[str]:
        in_time = []
        if self.signals.list_maker.data.has_column("times"):
            in_time = [self.signals.fraction_of_period(fraction) for fraction in HALF_LIVES_IN_TIME]
        if signal == "trend":  # a trend is over all users, so it cannot age by one user's items
            return in_time
        in_items = [f"{count}items" for count in HALF_LIVES_IN_ITEMS]
        if signal == "repeat":  # repeats try the three longest times, and the other signals the three shortest
            return in_items + in_time[1:]
        return in_items + in_time[:-1]

    def _climb_strength(self, timing: Timing, signal: str, factor: float) -> Timing:
        """Multiply a signal's strength by `factor` while that helps, and then divide it while that helps."""
        for multiplier in (factor, 1 / factor):
            for _ in range(MAX_MOVES):
                strength = float(f"{getattr(timing, signal) * multiplier:.2g}")  # two digits, to be easy to type
                best = self._try_values(timing, signal, [strength])
                if best == timing:
                    break
                timing = best
        return timing

    def _try_signal(self, timing: Timing, signal: str) -> Timing:
        """Return `timing` with one signal coarsely tuned. An "auto" signal stays off unless it clearly helps."""
        if self._is_auto(signal):
            first, *others = FIRST_STRENGTHS[signal]
            best = self._try_values(_with_setting(timing, signal, first), signal, others)
        else:
            best = timing
        best = self._try_values(best, f"{signal}_half_life", self._half_lives_to_try(signal))
        if signal == "trend":  # the trend may do better in place of the model's own bias than beside it
            best = self._try_values(best, "bias_share", [0.0])
        best = self._climb_strength(best, signal, COARSE_FACTOR)
        if self._is_auto(signal) and not self._is_clearly_better(best, timing):
            return timing
        return best

    def _is_clearly_better(self, trial: Timing, reference: Timing) -> bool:
        """Return whether `trial` beats `reference` in a paired test of the users' NDCG."""
        gains = self.ndcg_per_user(trial) - self.ndcg_per_user(reference)
        if len(gains) < 2:
            return False
        return gains.mean() > REQUIRED_STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))

    def _refine_signal(self, timing: Timing, signal: str) -> Timing:
        """Return `timing` with one signal's half-life doubled or halved if that helps, and its strength fine-tuned."""
        key = f"{signal}_half_life"
        length, unit = HalfLife.parse(getattr(timing, key))
        timing = self._try_values(timing, key, [str(HalfLife(length * factor, unit)) for factor in (2, 1 / 2)])
        return self._climb_strength(timing, signal, FINE_FACTOR)

    def run(self) -> Timing:
        """Return the strengths and half-lives of the time-aware signals that gave the best validation NDCG@20.

        A first pass turns on each "auto" signal that gains by over 2.5 standard errors, and a second pass refines the
        signals that are on. Values that the user set are kept. All ranks must call it.
        """
        signals = [signal for signal in self.signals.available if getattr(self.configured, signal) != 0]
        start: dict[str, Any] = {"bias_share": self.signals.strength(self.configured, "bias_share")}
        for signal in signals:
            start[f"{signal}_half_life"] = self.signals.half_life(self.configured, signal)
            if self._is_auto(signal):
                start[signal] = 0.0
        timing = replace(self.configured, **start)
        for signal in signals:
            timing = self._try_signal(timing, signal)
        for signal in signals:
            if getattr(timing, signal) != 0:
                timing = self._refine_signal(timing, signal)
        return timing


def _auto_keys(timing: Timing, signals: list[str]) -> list[str]:
    """Return the settings that are "auto", of those signals that the user has not turned off."""
    keys = []
    for signal in signals:
        if getattr(timing, signal) != 0:
            keys += [key for key in SETTINGS_OF_SIGNAL[signal] if getattr(timing, key) == "auto"]
    return keys


def _settings_to_show(timing: Timing, signals: list[str]) -> dict[str, Any]:
    """Return the signals' settings by key. A signal that is off shows only its strength."""
    shown = {}
    for signal in signals:
        keys = SETTINGS_OF_SIGNAL[signal] if getattr(timing, signal) != 0 else [signal]
        for key in keys:
            shown[key] = getattr(timing, key)
    return shown


def choose_timing(evaluator: RankingEvaluator, settings: Eval) -> tuple[RankingEvaluator, Choice | None]:
    """Choose, on the validation split, the strengths and half-lives of the time-aware signals that are "auto".

    The signals add to a trained model's scores: transitions between items, repeats, trend and recency.

    Args:
        evaluator: holds the trained model, the data and the signals' configured settings.
        settings: the config's `eval` section, with the cutoffs `ks` and the batch size.

    Returns:
        An evaluator with the chosen settings, and a record of those settings and their validation metrics. If nothing
        can be chosen, `evaluator` itself and None.
    """
    data = evaluator.data
    model = evaluator.model
    if not data.rows:  # the data has only distinct pairs, without times or repeats
        return evaluator, None
    base_scorer = model.scorers()[0] if isinstance(model, BlendedModel) else model.scorer()
    signals = evaluator.time_signals(base_scorer)
    auto_keys = _auto_keys(evaluator.timing, signals.available)
    if not auto_keys:
        return evaluator, None
    if not len(data.valid):
        left_off = [f"model.{key}" for key in auto_keys if key in ("trend", "recency")]
        if len(data.test) and left_off:
            log.info(f"Nothing validates, so {' and '.join(left_off)} stay off unless they are set")
        return evaluator, None

    start = time.perf_counter()
    users = evaluator.held_out_users("valid")
    timing = TimingSearch(signals, evaluator.timing, evaluator.served_users(), users, evaluator.world).run()
    all_off: dict[str, Any] = dict.fromkeys(signals.available, 0)
    metrics_without = evaluator.with_timing(replace(timing, **all_off)).metrics("valid", settings)
    evaluator = evaluator.with_timing(timing)
    metrics = evaluator.metrics("valid", settings)

    shown = _settings_to_show(timing, signals.available)
    overrides = " ".join(f"model.{key}={value}" for key, value in shown.items())
    monitor = evaluator.monitor(settings)
    log.detail(
        f"Chose {overrides} in {time.perf_counter() - start:.1f} s: validation {monitor} {metrics[monitor]:.4f}, "
        f"and {metrics_without[monitor]:.4f} without them"
    )
    return evaluator, Choice(
        settings={key: getattr(timing, key) for key in auto_keys},
        valid=metrics,
        shown={key: value for key, value in shown.items() if key in auto_keys},
        details={"valid_without_time": metrics_without},
        curves={"valid_with_time": metrics, "valid_without_time": metrics_without},
    )


def choose_blend(evaluator: RankingEvaluator, model: BlendedModel, settings: Eval) -> tuple[float, dict[str, float]]:
    """Choose the weight of a model's graph filter against its vectors, by trying `model.blends` on validation.

    Args:
        settings: the config's `eval` section, whose `monitor` names the metric to maximise.

    Returns:
        The weight with the best monitored metric, and the validation metrics with that weight.
    """
    candidates = evaluator.with_time_signals(BlendCandidates(*model.scorers(), model.blends))
    evaluations = evaluator.ranking_evaluations(candidates, "valid", settings)
    metrics = {blend: evaluation.metrics for blend, evaluation in zip(model.blends, evaluations, strict=True)}
    monitor = evaluator.monitor(settings)
    best = max(metrics, key=lambda blend: metrics[blend][monitor])
    tried = ", ".join(f"{blend:g}: {values[monitor]:.4f}" for blend, values in metrics.items())
    log.detail(f"Chose model.blend={best:g}, by validation {monitor} ({tried})")
    return best, metrics[best]
