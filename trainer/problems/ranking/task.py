"""Train a ranking model: on batches of pairs, with a negative each where it wants one, or by one fit."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from gnn_ascend.models.base import BlendedModel, Ranker, RankingModel
from gnn_ascend.models.lightgcn import LightGCN
from gnn_ascend.models.scorers import BlendCandidates, Scorer
from gnn_ascend.models.timing import KEYS as TIMING_KEYS
from ops_ascend import npu
from trainer.config.settings import Eval, Train
from trainer.parallel.sharing import Sharing
from trainer.parallel.width import ByWidth, WidthShards
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluator
from trainer.problems.ranking.choosing import Search
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.ranking.negatives import ByWeight, TripleSampler, every_pair_once
from trainer.problems.ranking.timed import KEYS_OF
from trainer.problems.task import Choice, Step, Task, batch_size

UNIFORMITY_SAMPLE = 512
R = TypeVar("R", bound=Ranker)


class Batch(NamedTuple):
    samples: Iterable[Tensor]  # this rank's users, their items, and any negatives
    size: int  # on all ranks
    share: float  # of the loss


def step_sizes(settings: Train, count: int, needs_negatives: bool) -> list[int]:
    size = batch_size(settings, count)
    sizes = [size] * (count // size) + [count % size] * bool(count % size)
    if not needs_negatives and min(size, count) < 2:
        raise InputError("in-batch negatives need at least 2 training pairs, and train.batch_size of at least 2")
    if not needs_negatives and sizes[-1] == 1:
        sizes[-2:] = [size + 1]
    return sizes


@torch.no_grad()
def uniformity(evaluator: Evaluator) -> dict[str, float]:
    """log mean exp(-2 |a - b|²) on the sphere (Wang and Isola, 2020). A collapse takes it to 0."""
    size, values = 16 if npu.is_simulated(evaluator.world.device) else UNIFORMITY_SAMPLE, {}
    evaluator.model.eval()
    for kind, (ids, vectors) in evaluator.embeddings().items():
        if len(ids) > 1:
            sample = F.normalize(vectors[:: -(-len(ids) // size)].float(), dim=1)
            values[kind] = float(ops.pdist(sample).square().mul(-2).exp().mean().log())
    return values


class Fitting(Task[R, Interactions, Batch]):
    """A model that has no loss is fitted once, and has no batches."""

    evaluator: RankingEvaluator  # type: ignore[assignment]
    steps = 0

    def __init__(self, model: R, data: Interactions, settings: Train, world: World) -> None:
        super().__init__(model, data, settings, world)
        self.evaluator = RankingEvaluator(model, data, world)

    def prepare(self, seed: int) -> dict[str, float]:
        """Each rank fits it, and all take the first one's result, which an accelerator might round differently."""
        if not self.steps:
            log.info(f"{type(self.model).__name__} has no epochs. Its throughput is of ranking: a sample is a user")
        if "sequences" in self.model.uses:
            rows = self.evaluator.lists.log
            self.model.follow(rows.blocks(), rows.counts())
        self.model.fit()
        for buffer in self.model.buffers():
            self.world.copy_from_first(buffer)
        return {}

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        return iter(())

    def loss(self, batch: Batch) -> Step:
        raise TypeError("this model has no loss")

    def first_epoch_edges(self) -> int:
        return 2 * math.ceil(self.data.num_users / self.model.scorer().batch_size) * self.model.edges_per_step

    def idle(self) -> dict[str, str]:
        keys = [f"train.{field.name}" for field in dataclasses.fields(Train)]
        return dict.fromkeys([*keys, "eval.every"], "on a model that has no epochs") | self._idle_timing()

    def _idle_timing(self) -> dict[str, str]:
        timed = "on a model without vectors" if self.data.has("times") else "on data without times"
        reasons = {
            "repeat": "without dataset.repeats=true",
            "transitions": "on this model; lightgcn_sequential has them",
        }
        with_vectors = isinstance(self.model, RankingModel) and self.data.has("times")
        can = {"repeat": self.data.repeats, "transitions": "sequences" in self.model.uses}
        idle = {}
        for key in TIMING_KEYS:
            part = "trend" if key == "bias_share" else key.removesuffix("_half_life")
            if not can.get(part, with_vectors):
                idle[f"model.{key}"] = reasons.get(part, timed)
            elif key != part and getattr(self.evaluator.timing, part) == 0:
                idle[f"model.{key}"] = f"with model.{part}=0"
        return idle

    def _plain_scorer(self) -> Scorer:
        return self.model.scorer()

    @torch.no_grad()
    def choose(self, settings: Eval) -> Choice | None:
        if not self.data.rows:
            return None
        self.model.eval()
        evaluator, timer = self.evaluator, self.evaluator.timer(self._plain_scorer())
        keys = [key for part in timer.parts for key in KEYS_OF[part] if getattr(evaluator.timing, part) != 0]
        if not (keys := [key for key in keys if getattr(evaluator.timing, key) == "auto"]):
            return None
        if not len(self.data.valid):
            if len(self.data.test) and (left := [x for x in keys if x in ("trend", "recency")]):
                log.info(f"Nothing validates, so model.{' and model.'.join(left)} stay off unless they are set")
            return None
        start, users = time.perf_counter(), evaluator.held_out_users("valid")
        found = Search(timer, evaluator.timing, evaluator.served_users(), users, self.world).run()
        evaluator.timing = replace(found, **dict.fromkeys(timer.parts, 0))  # type: ignore[arg-type]
        without, evaluator.timing = evaluator.metrics("valid", settings), found
        valid, monitor = evaluator.metrics("valid", settings), evaluator.monitor(settings)
        shown = (key for part in timer.parts for key in KEYS_OF[part][: None if getattr(found, part) else 1])
        log.info(
            f"Chose {' '.join(f'model.{key}={getattr(found, key)}' for key in shown)} in "
            f"{time.perf_counter() - start:.1f} s: validation {monitor} {valid[monitor]:.4f}, "
            f"and {without[monitor]:.4f} without them"
        )
        return Choice({key: getattr(found, key) for key in keys}, valid, without)

    def work_without_epochs(self, settings: Eval) -> dict[str, float]:
        size = settings.batch_size or self.model.scorer().batch_size
        users = [len(np.unique(pairs[:, 0])) for pairs in (self.data.valid, self.data.test)]
        steps = sum(math.ceil(count / size) for count in users)
        return {"steps": steps, "samples": sum(users), "edges": steps * self.model.edges_per_step}


class Ranking(Fitting[RankingModel]):
    def __init__(self, model: RankingModel, data: Interactions, settings: Train, world: World) -> None:
        sharing = self._shared(model, world)  # before the model goes to its device
        super().__init__(model, data, settings, world)
        self.sharing, self.sizes = sharing, step_sizes(settings, len(data.train), model.needs_negatives)
        self.steps = len(self.sizes)

    def _shared(self, model: RankingModel, world: World) -> Sharing:
        if world.size == 1:
            return Sharing(world)
        if isinstance(model, LightGCN) and "width" in model.shards:
            shards = WidthShards(model.own_embedding.shape[1], world)
            model.set_propagation(ByWidth(model.propagation, shards), shards.part(model.own_embedding.data))
            return shards
        log.warning(
            "this model cannot gain from several ranks: each repeats the training, and they share the evaluation"
        )
        return Sharing(world)

    def idle(self) -> dict[str, str]:
        idle = Task.idle(self) | self._idle_timing()
        return {key: x for key, x in idle.items() if key != "train.shard" or not self.sharing.splits_loss}

    def _own(self, samples: int) -> tuple[slice, float]:
        """This rank's part of a batch, and that part's share of the loss.

        Ranks take whole groups, so their losses add up to one rank's. One that gets none still has to join the
        exchanges, so it repeats two samples, which count for nothing.
        """
        if not self.sharing.splits_loss:
            return slice(0, samples), 1.0
        groups = self.model.groups(samples)
        mine = self.world.share(len(groups))
        start, count = sum(groups[: mine.start]), sum(groups[mine])
        return slice(start, start + count) if count else slice(0, min(2, samples)), count / samples

    @cached_property
    def sampler(self) -> TripleSampler:
        return TripleSampler(self.data.train, self.data.num_users, self.data.num_items)

    @cached_property
    def _by_weight(self) -> ByWeight:
        return ByWeight(self.data, self.model.needs_negatives)

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        """The host samples a whole epoch, and one copy takes it to the device."""
        train, count = self.data.train, len(self.data.train)
        if self.data.has("weights"):
            rows, *lacking = self._by_weight.epoch(random)(0, count)
            samples = train.take(rows, 0).T
            samples = np.vstack([samples, *(self.sampler.lacking.items(samples[0], r) for r in lacking)])
        elif self.model.needs_negatives:
            samples = self.sampler.draw(count, random)
        else:
            samples = train.take(every_pair_once(count, random)(0, count)[0], 0).T
        for whole in self.evaluator.on_device(samples).split(self.sizes, 1):
            own, share = self._own(whole.shape[1])
            yield Batch(whole[:, own], whole.shape[1], share)

    def loss(self, batch: Batch) -> Step:
        users, items, *negatives = batch.samples
        loss = self.model.loss(users, items, negatives[0] if negatives else None)
        return Step(loss if batch.share == 1 else loss * batch.share, batch.size, batch.size, self.model.edges_per_step)

    def first_epoch_edges(self) -> int:
        return (2 * self.steps + 3) * self.model.edges_per_step

    def frozen(self, name: str) -> bool:
        return (isinstance(self.model, BlendedModel) and name.startswith("filter.")) or name in (
            "linked_items",
            "link_weights",
        )

    def _plain_scorer(self) -> Scorer:
        return self.model.scorers()[0] if isinstance(self.model, BlendedModel) else self.model.scorer()

    def choose(self, settings: Eval) -> Choice | None:
        """The blend comes last, since each of its candidates costs a pass of the filter."""
        model, monitor, choice = self.model, self.evaluator.monitor(settings), super().choose(settings)
        if not (isinstance(model, BlendedModel) and model.chooses_blend):
            return choice
        with torch.no_grad():
            candidates = self.evaluator.timed(BlendCandidates(*model.eval().scorers(), model.blends))
            metrics = dict(
                zip(model.blends, self.evaluator.ranking_metrics(candidates, "valid", settings), strict=True)
            )
        best = max(metrics, key=lambda blend: metrics[blend][monitor])
        tried = ", ".join(f"{blend:g}: {values[monitor]:.4f}" for blend, values in metrics.items())
        log.info(f"Chose model.blend={best:g}, by validation {monitor} ({tried})")
        model.blend.fill_(best)
        choice = choice or Choice({}, {}, {})
        return choice._replace(settings=choice.settings | {"blend": best}, valid=metrics[best])

    def curves(self) -> dict[str, dict[str, float]]:
        return {"uniformity": uniformity(self.evaluator)}
