"""What validation chooses after training: the strengths and half-lives of `Timing`, one at a time, and a blend."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gnn_ascend.data.pairs import NO_KEYS, contains, pairs_of
from gnn_ascend.log import log
from gnn_ascend.models.base import BlendedModel
from gnn_ascend.models.scorers import BlendCandidates
from gnn_ascend.models.signals.timing import HalfLife, Timing
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.problems.problem import Choice
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.ranking.timed import KEYS_OF, Timer
from trainer.problems.shared.logs.training_log import NO_EVENTS

K = 20  # of the NDCG that is raised. It moves with each rank gained, so it is steadier than recall
USERS = (1024, 16384)  # the fewest and the most that are sampled
PAIRS_PER_USER = (16, 64)  # training pairs for each of them; more where boosts make a candidate cost more
EVIDENCE = 2.5  # standard errors by which a part must gain, so that one that gains by chance stays off
FIRST_STRENGTHS = {"transitions": (0.1, 0.4), "repeat": (0.5, 2), "trend": (0.03, 0.2), "recency": (0.4, 1.6)}
ITEMS, SPANS = (1, 4, 16), (1 / 200, 1 / 50, 1 / 12, 1 / 3)
STEPS = (2, 1.4)  # by which strengths are then moved, in turn


class Search:
    def __init__(self, timer: Timer, given: Timing, served: range, users: np.ndarray, world: World) -> None:
        """`users` are this rank's with validation pairs. The sample is the same for any number of ranks."""
        self.timer, self.given, self.world, lists = timer, given, world, timer.lists
        boosted = {"transitions", "repeat"} & set(timer.parts)
        wanted = np.clip(len(lists.data.train) // PAIRS_PER_USER[bool(boosted)], *USERS)
        self.users = users[users * 2654435761 % 2**32 < 2**32 * wanted / sum(world.gather(len(users)))]
        held = pairs_of(lists.data.valid, served)
        self.held = held[np.isin(held[:, 0], self.users)]
        self.hidden = NO_KEYS if lists.data.repeats else lists.trained.keys(self.users)
        self.size = timer.plain.batch_size
        self.batches = list(lists.batches(self.users, NO_EVENTS, self.size))
        self._gains: dict[Timing, np.ndarray] = {}

    def gains(self, timing: Timing) -> np.ndarray:
        """Each sampled user's NDCG, on every rank."""
        if timing not in self._gains:
            scorer, users = self.timer.scorer(timing), self.users
            items = self.timer.lists.best(scorer, users, K, self.hidden, self.size, batches=self.batches)[1]
            pairs = np.stack([users.repeat(items.shape[1]), items.ravel()], 1)
            hits, discounts = contains(self.held, pairs) & (pairs[:, 1] >= 0), 1 / np.log2(np.arange(K) + 2)
            ideal = discounts.cumsum()[np.unique(self.held[:, 0], return_counts=True)[1].clip(max=K) - 1]
            own = hits.reshape(items.shape) @ discounts[: items.shape[1]] / ideal
            self._gains[timing] = np.concatenate(self.world.gather(own))
        return self._gains[timing]

    def _best(self, timing: Timing, key: str, values: Iterable[Any]) -> Timing:
        """The first of equals is `timing` itself. A key that the user fixed stays."""
        others = [replace(timing, **{key: x}) for x in values if getattr(self.given, key) == "auto"]
        return max([timing, *others], key=lambda x: self.gains(x).mean())

    def _half_lives(self, part: str) -> list[str]:
        in_time = [self.timer.span(share) for share in SPANS] if self.timer.lists.data.has("times") else []
        return in_time if part == "trend" else [f"{n}items" for n in ITEMS] + in_time[part == "repeat" :][:3]

    def _climbed(self, timing: Timing, part: str, step: float) -> Timing:
        for factor in (step, 1 / step):
            for _ in range(3):
                before, timing = timing, self._best(timing, part, [float(f"{getattr(timing, part) * factor:.2g}")])
                if timing == before:
                    break
        return timing

    def _with(self, timing: Timing, part: str) -> Timing:
        """Its best setting of that part, or `timing` itself if that is not clearly better."""
        first, *others = FIRST_STRENGTHS[part] if getattr(self.given, part) == "auto" else [getattr(self.given, part)]
        start: dict[str, Any] = {part: first}
        found = self._best(replace(timing, **start), part, others)
        found = self._best(found, f"{part}_half_life", self._half_lives(part))
        found = self._best(found, "bias_share", [0.0] * (part == "trend"))
        found = self._climbed(found, part, STEPS[0])
        return found if getattr(self.given, part) != "auto" or self._clearly(found, timing) else timing

    def _clearly(self, better: Timing, worse: Timing) -> bool:
        change = self.gains(better) - self.gains(worse)
        return len(change) > 1 and change.mean() > EVIDENCE * change.std(ddof=1) / np.sqrt(len(change))

    def run(self) -> Timing:
        parts = [part for part in self.timer.parts if getattr(self.given, part) != 0]
        start: dict[str, Any] = {f"{part}_half_life": self.timer.half_life(self.given, part) for part in parts}
        start |= {part: 0.0 for part in parts if getattr(self.given, part) == "auto"}
        timing = replace(self.given, **start, bias_share=self.timer.strength(self.given, "bias_share"))
        for part in parts:
            timing = self._with(timing, part)
        for part in (part for part in parts if getattr(timing, part)):
            length, unit = HalfLife.parse(getattr(timing, key := f"{part}_half_life"))
            timing = self._best(timing, key, [str(HalfLife(length * factor, unit)) for factor in (2, 1 / 2)])
            timing = self._climbed(timing, part, STEPS[1])
        return timing


def choose_timing(evaluator: RankingEvaluator, settings: Eval) -> tuple[RankingEvaluator, Choice | None]:
    """Choose the settings of `Timing` that are "auto". Return an evaluator that has them, and the choice if any."""
    data = evaluator.data
    model = evaluator.model
    if not data.rows:
        return evaluator, None
    timer = evaluator.timer(model.scorers()[0] if isinstance(model, BlendedModel) else model.scorer())
    keys = [key for part in timer.parts if getattr(evaluator.timing, part) != 0 for key in KEYS_OF[part]]
    keys = [key for key in keys if getattr(evaluator.timing, key) == "auto"]
    if not keys:
        return evaluator, None
    if not len(data.valid):
        left_off = [f"model.{key}" for key in keys if key in ("trend", "recency")]
        if len(data.test) and left_off:
            log.info(f"Nothing validates, so {' and '.join(left_off)} stay off unless they are set")
        return evaluator, None

    start = time.perf_counter()
    users = evaluator.held_out_users("valid")
    timing = Search(timer, evaluator.timing, evaluator.served_users(), users, evaluator.world).run()
    all_off: dict[str, Any] = dict.fromkeys(timer.parts, 0)
    without = evaluator.with_timing(replace(timing, **all_off)).metrics("valid", settings)
    evaluator = evaluator.with_timing(timing)
    valid = evaluator.metrics("valid", settings)

    shown: dict[str, Any] = {}
    for part in timer.parts:  # a part that is off needs no half-life
        shown |= {key: getattr(timing, key) for key in (KEYS_OF[part] if getattr(timing, part) else [part])}
    monitor = evaluator.monitor(settings)
    log.detail(
        f"Chose {' '.join(f'model.{key}={value}' for key, value in shown.items())} in "
        f"{time.perf_counter() - start:.1f} s: validation {monitor} {valid[monitor]:.4f}, "
        f"and {without[monitor]:.4f} without them"
    )
    return evaluator, Choice(
        settings={key: getattr(timing, key) for key in keys},
        valid=valid,
        shown={key: value for key, value in shown.items() if key in keys},
        details={"valid_without_time": without},
        curves={"valid_with_time": valid, "valid_without_time": without},
    )


def choose_blend(evaluator: RankingEvaluator, model: BlendedModel, settings: Eval) -> tuple[float, dict[str, float]]:
    """Return the best of the model's `blends` on validation, and the validation metrics with it."""
    candidates = evaluator.timed(BlendCandidates(*model.scorers(), model.blends))
    evaluations = evaluator.ranking_evaluations(candidates, "valid", settings)
    metrics = {blend: evaluation.metrics for blend, evaluation in zip(model.blends, evaluations, strict=True)}
    monitor = evaluator.monitor(settings)
    best = max(metrics, key=lambda blend: metrics[blend][monitor])
    tried = ", ".join(f"{blend:g}: {values[monitor]:.4f}" for blend, values in metrics.items())
    log.detail(f"Chose model.blend={best:g}, by validation {monitor} ({tried})")
    return best, metrics[best]
