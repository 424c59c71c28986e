"""Train a ranking model: on batches of pairs, with a negative each where it wants one, or by one fit."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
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
from gnn_ascend.models.base import BlendedModel, GraphEmbeddingModel, Ranker, RankingModel
from gnn_ascend.models.signals.timing import KEYS as TIMING_KEYS
from ops_ascend import npu
from ops_ascend.runtime.transfer import upload
from trainer.config.settings import Eval, Train
from trainer.parallel.sharing import Sharing
from trainer.parallel.width import ByWidth, WidthShards
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluator
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.shared.logs.negatives import ByWeight, TripleSampler, every_pair_once
from trainer.problems.task import Step, Task, batch_size

UNIFORMITY_SAMPLE = 512
R = TypeVar("R", bound=Ranker)


class Batch(NamedTuple):
    samples: Iterable[Tensor | None]  # this rank's arguments of the model's `loss`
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
    for kind, (ids, vectors) in evaluator.embeddings().items():
        if len(ids) > 1:
            sample = F.normalize(vectors[:: -(-len(ids) // size)].float(), dim=1)
            values[kind] = float(ops.pdist(sample).square().mul(-2).exp().mean().log())
    return values


class Fitting(Task[R, Interactions, Batch]):
    """A model that has no loss is fitted once, and has no batches."""

    evaluator: RankingEvaluator  # type: ignore[assignment]
    steps = 0

    def prepare(self, seed: int) -> dict[str, float]:
        """Each rank fits it, and all take the first one's result, which an accelerator might round differently."""
        if not self.steps:
            log.info(f"{type(self.model).__name__} has no epochs. Its throughput is of ranking: a sample is a user")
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

    def unused_settings(self) -> dict[str, str]:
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

    def work_without_epochs(self, settings: Eval) -> dict[str, float]:
        size = settings.batch_size or self.model.scorer().batch_size
        users = [len(np.unique(pairs[:, 0])) for pairs in (self.data.valid, self.data.test)]
        steps = sum(math.ceil(count / size) for count in users)
        return {"steps": steps, "samples": sum(users), "edges": steps * self.model.edges_per_step}


class Ranking(Fitting[RankingModel]):
    """Trains a model on batches: its own, or training pairs with a sampled negative each if it needs one."""

    def __init__(self, evaluator: RankingEvaluator, settings: Train) -> None:
        sharing = self._shard(evaluator.model, evaluator.world)  # before the model goes to its device
        super().__init__(evaluator)  # type: ignore[arg-type]
        self.sharing = sharing
        self.batch_size = batch_size(settings, len(self.data.train))
        self.sizes = step_sizes(settings, len(self.data.train), self.model.needs_negatives)
        self.steps = len(self.sizes)

    def _shard(self, model: Ranker, world: World) -> Sharing:
        """Leave each rank with some of the model's columns, if it allows that. Return how the ranks share the job."""
        if world.size == 1:
            return Sharing(world)
        if isinstance(model, GraphEmbeddingModel) and "width" in model.shards:
            shards = WidthShards(model.local_embedding.shape[1], world)
            model.set_shard(ByWidth(model.propagation, shards), shards.part(model.local_embedding.data))
            return shards
        log.warning(
            "this model cannot gain from several ranks: each repeats the training, and they share the evaluation"
        )
        return Sharing(world)

    def unused_settings(self) -> dict[str, str]:
        reasons = Task.unused_settings(self) | self._idle_timing()
        if self.sharing.splits_loss:
            del reasons["train.shard"]
        return reasons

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
        own_batches = self.model.batches(random, self.batch_size)
        if own_batches is None:
            return self._batches_of_pairs(random)
        if not len(own_batches):
            raise InputError(f"{type(self.model).__name__}.batches gives no batch for this data")
        self.steps = len(own_batches)
        return map(self._placed, own_batches)

    def _placed(self, tensors: Sequence[Tensor]) -> Batch:
        """Return this rank's part of one of the model's own batches, on the device."""
        size = len(tensors[0])
        part, share = self._own(size)
        return Batch([upload(tensor[part], self.world.device) for tensor in tensors], size, share)

    def _loss_arguments(self, columns: Iterable[Tensor]) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the users, the items, and the negatives or None, from two or three columns."""
        users, items, *negatives = columns
        return users, items, negatives[0] if negatives else None

    def _batches_of_pairs(self, random: np.random.Generator) -> Iterator[Batch]:
        """Yield the trainer's batches. The host samples a whole epoch, and one copy takes it to the device."""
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
            yield Batch(self._loss_arguments(whole[:, own]), whole.shape[1], share)

    def loss(self, batch: Batch) -> Step:
        losses = self.model.loss(*batch.samples)  # type: ignore[arg-type]
        if batch.share != 1:
            if isinstance(losses, dict):
                losses = {name: loss * batch.share for name, loss in losses.items()}
            else:
                losses = losses * batch.share
        return Step.of(losses, batch.size, self.model.edges_per_step)

    def first_epoch_edges(self) -> int:
        return (2 * self.steps + 3) * self.model.edges_per_step

    def frozen(self, name: str) -> bool:
        return (isinstance(self.model, BlendedModel) and name.startswith("filter.")) or name in (
            "linked_items",
            "link_weights",
        )

    def curves(self) -> dict[str, dict[str, float]]:
        return {"uniformity": uniformity(self.evaluator)}
