"""Choose the weight of a model's filter on validation, in one pass: each batch is scored once and ranked for each."""

from __future__ import annotations

import math

import numpy as np
import torch

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.models.base import BlendedModel
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.reporting.progress import tracking
from trainer.tasks.ranking.from_histories import FromHistories
from trainer.tasks.ranking.lists import Tally, share_of
from trainer.tasks.ranking.top_k import score_batches, top_k, users_per_batch


@torch.no_grad()
def metrics_by_blend(
    model: BlendedModel, data: Interactions, settings: Eval, world: World
) -> dict[float, dict[str, float]]:
    size, count = settings.batch_size or users_per_batch(data.num_items, True), data.num_items
    users, tallies = (
        share_of(np.unique(data.valid[:, 0]), size, world),
        {x: Tally(data.valid, count) for x in model.blends},
    )
    filtered = FromHistories(model.filter_scores, data.train, count, world.device)(users, size)
    both = zip(score_batches(model.factors(), users, data.train, size), filtered, strict=True)
    with tracking(both, math.ceil(len(users) / size), "choosing model.blend") as batches:
        for number, (plain, added) in enumerate(batches):
            added = torch.nn.functional.pad(added, (0, plain.shape[1] - count)).contiguous()
            lists = [top_k(plain + added * blend, min(max(settings.ks), count)) for blend in tallies]
            found = torch.stack([torch.where(scores > -math.inf, items, -1) for scores, items in lists]).cpu().numpy()
            for tally, items in zip(tallies.values(), found, strict=True):
                tally.add(users[number * size : (number + 1) * size], items)
    return world.decide({blend: tally.metrics(settings.ks, world) for blend, tally in tallies.items()})
