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
from trainer.tasks.ranking.blend import metrics_by_blend
from trainer.tasks.ranking.evaluator import RankingEvaluator
from trainer.tasks.ranking.filtering import fit_alike
from trainer.tasks.ranking.negatives import TripleSampler

UNIFORMITY_SAMPLE = 512
Batch = tuple[Tensor, Tensor, Tensor | None]  # users, their items, and negatives


class Ranking(Task[RankingModel, Interactions, Batch]):
    evaluated_by = RankingEvaluator

    def __init__(self, model: RankingModel, data: Interactions, settings: Train, world: World) -> None:
        super().__init__(model, data, settings, world)
        self._loss = model.loss
        if world.size > 1:
            self._share()
        self.evaluator = RankingEvaluator(model, data, world)  # type: ignore[assignment]
        size = batch_size(settings, count := len(data.train))
        self.sizes = [size] * (count // size) + [count % size] * bool(count % size)
        self.sampler = None
        if model.needs_negatives:
            self.sampler = TripleSampler(data.train, data.num_users, data.num_items)
        elif min(size, count) < 2:
            raise InputError("in-batch negatives need at least 2 training pairs, and train.batch_size of at least 2")
        elif self.sizes[-1] == 1:
            self.sizes[-2:] = [size + 1]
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

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        """The host samples a whole epoch, and one copy takes it to the device."""
        train = self.data.train
        samples = self.sampler.draw(len(train), random) if self.sampler else train[random.permutation(len(train))].T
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

    @torch.no_grad()
    def curves(self) -> dict[str, dict[str, float]]:
        """Uniformity (Wang and Isola, 2020): log mean exp(-2 |a - b|²) on the sphere. A collapse takes it to 0."""
        size, values = 16 if npu.is_simulated(self.world.device) else UNIFORMITY_SAMPLE, {}
        self.model.eval()
        for kind, (ids, vectors) in self.evaluator.embeddings().items():
            if len(ids) > 1:
                sample = F.normalize(vectors[:: -(-len(ids) // size)].float(), dim=1)
                values[kind] = float(ops.pdist(sample).square().mul(-2).exp().mean().log())
        return {"uniformity": values}
