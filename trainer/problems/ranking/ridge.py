"""Choose EASE's penalty on the validation split."""

from __future__ import annotations

from gnn_ascend.log import log
from gnn_ascend.models.ease import EASE
from trainer.config.settings import Eval
from trainer.problems.problem import Choice
from trainer.problems.ranking.evaluator import RankingEvaluator

FACTOR = 4  # between two trials. The metrics change little within this of the best value
MAX_MOVES = 4  # in one direction, since each trial inverts a table of items by items


def choose_ridge(evaluator: RankingEvaluator, model: EASE, settings: Eval) -> Choice:
    """Lower, or else raise, a fitted model's `ridge` while its monitored validation metric rises, and fit it with that.

    Args:
        evaluator: measures the model.
        settings: the config's `eval` section.
    """
    monitor = evaluator.monitored(settings)
    first = best = model.ridge
    metrics = {first: evaluator.metrics("valid", settings)}
    for factor in (1 / FACTOR, FACTOR):
        for _ in range(MAX_MOVES):
            model.ridge = float(f"{best * factor:.3g}")
            model.fit()
            metrics[model.ridge] = evaluator.metrics("valid", settings)
            if metrics[model.ridge][monitor] <= metrics[best][monitor]:
                break
            best = model.ridge
        if best != first:
            break
    if model.ridge != best:
        model.ridge = best
        model.fit()
    tried = ", ".join(f"{ridge:g}: {values[monitor]:.4f}" for ridge, values in sorted(metrics.items()))
    log.detail(f"Chose model.ridge={best:g}, by validation {monitor} ({tried})")
    return Choice(settings={"ridge": best}, valid=metrics[best], shown={"ridge": best})
