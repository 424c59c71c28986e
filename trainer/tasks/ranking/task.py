"""Batches of pairs, with a negative each where the model wants one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import BlendedModel, RankingModel
from gnn_ascend.models.lightgcn import LightGCN
from ops_ascend.runtime import npu
from trainer.config.settings import Eval, Train
from trainer.parallel.width import WidthShards, obstacle
from trainer.parallel.world import World
from trainer.reporting.progress import log
from trainer.tasks.base import Step, Task, batch_size
from trainer.tasks.evaluator import Evaluator
from trainer.tasks.ranking.blend import metrics_by_blend
from trainer.tasks.ranking.evaluator import RankingEvaluator
from trainer.tasks.ranking.filtering import fit_alike
from trainer.tasks.ranking.negatives import TripleSampler, every_pair_once

UNIFORMITY_SAMPLE = 512
Batch = tuple[Tensor, Tensor, Tensor | None]  # users, their items, and negatives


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


class Ranking(Task[RankingModel, Interactions, Batch]):
    evaluated_by = RankingEvaluator

    def __init__(self, model: RankingModel, data: Interactions, settings: Train, world: World) -> None:
        super().__init__(model, data, settings, world)
        self._loss, self.sizes = model.loss, step_sizes(settings, len(data.train), model.needs_negatives)
        if world.size > 1:
            self._share()
        self.evaluator = RankingEvaluator(model, data, world)  # type: ignore[assignment]
        self.sampler = TripleSampler(data.train, data.num_users, data.num_items) if model.needs_negatives else None
        self.steps = len(self.sizes)

    def _share(self) -> None:
        why = obstacle(self.model) if isinstance(self.model, LightGCN) else "it is no LightGCN"
        if why is None and isinstance(self.model, LightGCN):
            self.sharing = shards = WidthShards(self.model, self.world)
            self._loss = shards.loss
        else:
            log.warning(
                f"this model cannot gain from several ranks, as {why}: each repeats the training, "
                "and they share the evaluation"
            )

    def idle(self) -> dict[str, str]:
        idle = super().idle()
        return {key: x for key, x in idle.items() if key != "train.shard" or not isinstance(self.sharing, WidthShards)}

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        """The host samples a whole epoch, and one copy takes it to the device."""
        train, count = self.data.train, len(self.data.train)
        if self.sampler:
            samples = self.sampler.draw(count, random)
        else:
            samples = train.take(every_pair_once(count, random)(0, count)[0], 0).T
        for users, items, *negatives in self.evaluator.on_device(samples).split(self.sizes, 1):
            yield users, items, negatives[0] if negatives else None

    def loss(self, batch: Batch) -> Step:
        return Step(self._loss(*batch), len(batch[0]), len(batch[0]), self.model.edges_per_step)

    def first_epoch_edges(self) -> int:
        return (2 * self.steps + 3) * self.model.edges_per_step

    def prepare(self, seed: int) -> dict[str, float]:
        if isinstance(self.model, BlendedModel):
            fit_alike(self.model, self.world)
        return {}

    def frozen(self, name: str) -> bool:
        return isinstance(self.model, BlendedModel) and name.startswith("filter.")

    def choose(self, settings: Eval) -> tuple[dict[str, float], dict[str, float]] | None:
        model, monitor = self.model, self.evaluator.monitor(settings)
        if not (isinstance(model, BlendedModel) and model.open):
            return None
        metrics = metrics_by_blend(model.eval(), self.data, settings, self.world)
        best = max(metrics, key=lambda blend: metrics[blend][monitor])
        tried = ", ".join(f"{blend:g}: {values[monitor]:.4f}" for blend, values in metrics.items())
        log.info(f"Chose model.blend={best:g}, by validation {monitor} ({tried})")
        model.blend.fill_(best)
        return {"blend": best}, metrics[best]

    def curves(self) -> dict[str, dict[str, float]]:
        return {"uniformity": uniformity(self.evaluator)}
