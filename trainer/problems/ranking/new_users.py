"""Choose, on validation, how recent the popular items should be that a user without a history gets."""

from __future__ import annotations

import numpy as np

from gnn_ascend.models.signals.settings import NEVER
from gnn_ascend.models.signals.trend import Trend
from trainer.config.settings import Eval
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.ranking.signal_set import SignalSet
from trainer.problems.shared.logs.metrics import PER_USER_METRICS, metric_names, metrics_of_cases
from trainer.problems.shared.logs.user_means import UserMeans

MIN_NEW_USERS = 30  # in validation. With fewer, the list follows the trend that was fitted on the known users
CHUNK_SIZE = 2**14  # users


def choose_for_new_users(evaluator: RankingEvaluator, signals: SignalSet, settings: Eval) -> dict[str, str]:
    """Choose `model.new_user_half_life` on the validation users who have no history. All ranks must call it.

    Those users often differ from the known ones: they start with the staples that the others have long had.

    Args:
        evaluator: has the validation data.
        signals: the model's signals with their settings.
        settings: the config's `eval` section.

    Returns:
        The setting by its key: the half-life that clearly beats all-time popularity by most, or else "never". Nothing
        if the user's settings decide it, or if validation has fewer than 30 such users.
    """
    trend = next((signal for signal in signals.available if isinstance(signal, Trend)), None)
    is_open = signals.settings.new_user_half_life == signals.settings.trend_half_life == "auto"
    if trend is None or not is_open or signals.strength(trend) == 0 or evaluator.data.sessions:
        return {}
    list_maker = evaluator.list_maker
    users = evaluator.held_out_users("valid")
    users = users[~list_maker.is_known[users]]
    if sum(evaluator.world.all_gather(len(users))) < MIN_NEW_USERS:
        return {}

    half_lives = trend.half_lives()
    ks = settings.ks[:1]
    k = min(ks[0], evaluator.data.num_items)
    names = metric_names(ks, PER_USER_METRICS)
    gains = [UserMeans(len(names)) for _ in half_lives]
    for cases in evaluator.cases("valid", users, CHUNK_SIZE):
        positions = np.arange(len(cases.users))
        all_time = metrics_of_cases(cases.relevant, list_maker.most_popular(positions, k, cases.excluded, None), ks)
        for half_life, gain in zip(half_lives, gains, strict=True):
            counts = list_maker.log.counts(half_life.length, only_first=True)
            recommended = list_maker.most_popular(positions, k, cases.excluded, None, counts)
            gain.add(np.ones(len(positions)), metrics_of_cases(cases.relevant, recommended, ks) - all_time)

    ndcg = names.index(f"ndcg@{ks[0]}")
    clear_gains = {NEVER: 0.0}
    for half_life, gain in zip(half_lives, gains, strict=True):
        gain = gain.over_ranks(evaluator.world)
        if gain.is_clearly_positive()[ndcg] and gain.means().min() >= 0:
            clear_gains[str(half_life)] = gain.means()[ndcg]
    return {"new_user_half_life": max(clear_gains, key=clear_gains.__getitem__)}
