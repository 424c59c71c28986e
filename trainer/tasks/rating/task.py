"""Batches of ratings, after the meta-paths are embedded."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.models.base import (
    RatingModel,
)
from gnn_ascend.models.herec import HERec
from trainer.config.settings import Train
from trainer.parallel.world import World
from trainer.reporting.progress import log
from trainer.tasks.base import Earlier, Step, Task, batch_size
from trainer.tasks.rating.embedding_stages import embed_metapaths
from trainer.tasks.rating.evaluator import RatingEvaluator


class Rating(Task[RatingModel, Ratings, tuple[Tensor, Tensor]]):
    evaluated_by = RatingEvaluator

    def __init__(self, model: RatingModel, data: Ratings, settings: Train, world: World) -> None:
        super().__init__(model, data, settings, world)
        self.evaluator = RatingEvaluator(model, data, world)
        self.steps = -(-len(data.train) // batch_size(settings, len(data.train)))
        self.herec = model if isinstance(model, HERec) and model.starts else None
        if world.size > 1:
            log.info(
                "Ranks share the meta-paths and the evaluation. The rating model cannot gain from them: each repeats it"
            )

    def prepare(self, seed: int) -> dict[str, float]:
        return {} if self.herec is None else embed_metapaths(self.herec, self.data, seed, self.world)

    def align(self, earlier: Earlier) -> None:
        """Skip-gram's axes are arbitrary, so each new embedding is rotated onto the old one (orthogonal Procrustes)."""
        if self.herec is None:
            return
        for kind, side in (("user", self.herec.user), ("item", self.herec.item)):
            (rows, old), new = earlier(f"{kind}.embeddings", (kind,)), side.embeddings.cpu()
            left, _, right = torch.linalg.svd(torch.einsum("npa,npb->pab", new[rows], old))
            side.embeddings.copy_(torch.einsum("npa,pab->npb", new, left @ right))

    def frozen(self, name: str) -> bool:
        return self.herec is not None and name in ("user.embeddings", "item.embeddings")

    def first_epoch_edges(self) -> int:
        if self.herec is None:
            return 0
        embedder, nodes = self.herec.embedder, sum(self.data.sizes[kind] for kind in self.herec.starts)
        return (
            nodes * embedder.walks * embedder.length * embedder.epochs * 4 * (2 * embedder.window + embedder.negatives)
        )

    def batches(self, random: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        order = random.permutation(len(self.data.train))
        pairs, values = map(self.evaluator.on_device, (self.data.train[order].T, self.data.values["train"][order]))
        return zip(pairs.tensor_split(self.steps, 1), values.tensor_split(self.steps), strict=True)

    def loss(self, batch: tuple[Tensor, Tensor]) -> Step:
        (users, items), values = batch
        loss = self.model.losses(self.model(users, items) - values).mean() + self.model.penalty() / len(self.data.train)
        return Step(loss, len(values), len(values), len(values))

    @torch.no_grad()
    def curves(self) -> dict[str, dict[str, float]]:
        if self.herec is None:
            return {}
        weights = {}
        for path, types in enumerate(self.data.metapaths):
            side, slot = self.herec.slot(path)
            weights["-".join(types)] = float(side.path_weights()[slot])
        return {"metapath_weight": weights}
