"""One rank's batches and loss, shared out. A rank scores whole groups of a batch, whoever owns their users."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.models.base import RankingArguments
from gnn_ascend.models.lightgcn import LightGCN
from gnn_ascend.models.losses import bpr, sampled_softmax, suited_temperature
from ops_ascend import backend_name
from ops_ascend.runtime import devices
from ops_ascend.runtime.host_memory import empty_like, trim
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import Train
from trainer.parallel.row_graph import RowGraph, both_directions
from trainer.parallel.rows import RowShards
from trainer.parallel.world import World
from trainer.storage.cache import WORTH_KEEPING, cached_arrays, content_key, found_arrays
from trainer.tasks.base import Step, Task
from trainer.tasks.ranking.negatives import Lacking, Picks, every_pair_once
from trainer.tasks.ranking.task import step_sizes, uniformity
from trainer.tasks.rows.evaluator import RowsEvaluator
from trainer.tasks.rows.model import LightGCNRows
from trainer.tasks.rows.start import first_weights

SCORED_VALUES = 2**20  # of the users' vectors, whose loss is worked out at a time
LAYOUT = 1  # of what this module keeps in the cache


class Batch(NamedTuple):
    samples: int  # on all ranks
    groups: list[int]  # the sizes of this rank's
    items: Tensor  # (1 or 2, this rank's samples): their items, and their negatives
    places: Tensor  # where each one's user is among the vectors that arrive
    received: list[int]  # how many of those each rank owns
    users: Tensor  # this rank's users whose vectors the ranks need, in turn
    sent: list[int]


class Rows(Task[LightGCNRows, Interactions, Batch]):
    evaluated_by = RowsEvaluator
    sharing: RowShards

    def __init__(self, spec: ModelSpec, data: Interactions, settings: Train, world: World) -> None:
        recipe = spec.build(RankingArguments(1, 1, *torch.zeros(2, 1, dtype=torch.int64)))
        assert isinstance(recipe, LightGCN)
        count, shards = len(data.train), RowShards(data, world)
        recipe.temperature = spec.settings.get("temperature") or suited_temperature(
            data.num_users, data.num_items, count
        )
        self.recipe, self.sizes = recipe, step_sizes(settings, count, recipe.needs_negatives)
        self.pairs, everyone = data.of_users(shards.users).train, shards.padded * world.size
        self.ends = np.cumsum(world.gather(len(self.pairs)))
        self._key = None
        if count >= WORTH_KEEPING:
            self._key = LAYOUT, world.gather((content_key(self.pairs), shards.users)), data.num_items, world.rank

        def build() -> disk.Columns:
            return both_directions(self.pairs, shards.users, everyone)

        graph = RowGraph(shards, cached_arrays(self._key, build) if self._key else build())
        super().__init__(LightGCNRows(recipe, shards, graph), data, settings, world)
        self.sharing, self.steps, self.picks = shards, len(self.sizes), None
        self.evaluator = RowsEvaluator(self.model, data, world)  # type: ignore[assignment]
        if recipe.needs_negatives:
            self.picks = Picks(np.concatenate(world.gather(graph.user_counts)), data.num_items)
            self.lacking = Lacking(self.pairs, shards.users.stop)

    @torch.no_grad()
    def initialise(self, seed: int) -> None:
        """Smoothing costs many passes over the graph, so its result is kept. Ranks compute it all together or none."""
        recipe, world, model = self.recipe, self.world, self.model
        if not (self._key and recipe.smoothing):
            model.embedding.copy_(first_weights(model, seed))
            return
        rounding = devices.describe(world.device), backend_name(world.device), torch.get_num_threads()
        key = self._key, seed, model.embedding.shape, recipe.init_std, recipe.smoothing, rounding
        kept = found_arrays(key)
        if all(world.gather(kept is not None)) and kept:
            model.embedding.copy_(torch.from_numpy(kept["weights"]))
        else:
            model.embedding.copy_(weights := first_weights(model, seed))
            cached_arrays(key, lambda: {"weights": weights.numpy()})
        disk.release()
        trim()

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        """Ids go between the hosts, so no device is waited for."""
        count, world, on_device = len(self.data.train), self.world, self.evaluator.on_device
        epoch = self.picks.epoch(count, random) if self.picks else every_pair_once(count, random)
        for first, size in zip(itertools.accumulate([0, *self.sizes]), self.sizes, strict=False):
            groups = self.recipe.groups(size)
            start, groups = first + sum(groups[: world.share(len(groups)).start]), groups[world.share(len(groups))]
            drawn = epoch(start, start + sum(groups))
            owners = self.ends.searchsorted(drawn[0], "right").astype(np.uint16)
            order, received = owners.argsort(kind="stable"), np.bincount(owners, minlength=world.size).tolist()
            sent = world.swap(torch.tensor(received), [1] * world.size, [1] * world.size).tolist()
            asked = world.swap(torch.from_numpy(drawn.T[order]), received, sent).numpy()
            users, items = self.data.train.take(asked[:, 0], 0).T
            found = np.stack([items, *([self.lacking.items(users, asked[:, 1])] if self.picks else [])], 1)
            places = np.empty_like(order)
            places[order] = np.arange(len(order))
            items = world.swap(torch.from_numpy(found), sent, received).numpy()[places].T
            local = users - self.sharing.users.start
            yield Batch(size, groups, on_device(items), on_device(places), received, on_device(local), sent)
        disk.release(self.data.train)
        trim()

    def _score(self, batch: Batch, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """The summed loss of this rank's groups, and its gradient for all items. That for `users` takes their place."""
        recipe, total, d_items, start = self.recipe, items.new_zeros(()), empty_like(items).zero_(), 0
        if not recipe.needs_negatives:
            sharpness = self.world.swap(self.model.sharpness.index_select(0, batch.users), batch.sent, batch.received)
        step = max(1, SCORED_VALUES // (recipe.group * items.shape[1])) * (1 if items.device.type == "cpu" else 16)
        for groups in (batch.groups[first : first + step] for first in range(0, len(batch.groups), step)):
            part = slice(start, start := start + sum(groups))
            places, ids = batch.places[part], batch.items[:, part]
            rows = [users.index_select(0, places), *(items.index_select(0, x) for x in ids)]
            with torch.enable_grad():
                rows = [x.requires_grad_() for x in rows]
                if recipe.needs_negatives:
                    loss = bpr(*rows)
                else:
                    loss = sampled_softmax(
                        rows[0], rows[1], recipe.temperature, groups, sharpness.index_select(0, places)
                    )
            d_users, *d_rows = torch.autograd.grad(loss, rows)
            users.index_copy_(0, places, d_users)
            for x, grad in zip(ids, d_rows, strict=True):
                d_items.index_add_(0, x, grad)
            total += loss.detach()
        return total, d_items

    def _penalise(self, batch: Batch, grad: Tensor) -> Tensor:
        """This rank's rows' part of the penalty. Its gradient is added to `grad`."""
        e, model, items = self.model.embedding.detach(), self.model, batch.items.reshape(-1)
        of_items = torch.zeros_like(model.counts).index_add_(0, items, e.new_ones(len(items)))
        of_users = torch.zeros_like(model.sharpness).index_add_(0, batch.users, e.new_ones(len(batch.users)))
        weights = torch.cat([of_users, self.world.start_summing(of_items)()]).mul_(self.recipe.l2)
        grad.addcmul_(e, weights.unsqueeze(1))
        return (weights * torch.linalg.vector_norm(e, dim=1).square()).sum() / 2

    def loss(self, batch: Batch) -> Step:
        """The gradient is worked out with it, a few groups at a time, so a batch's size costs little memory."""
        model, world = self.model, self.world
        users, items = model.vectors()
        users = world.swap(users.index_select(0, batch.users), batch.sent, batch.received)
        total, items = self._score(batch, users, items)
        summed, grad = world.start_summing(items), empty_like(model.embedding).zero_()
        sides = self.sharing.sides(grad)
        sides[0].index_add_(0, batch.users, world.swap(users, batch.received, batch.sent))
        sides[1].copy_(summed())
        del users, items, summed
        model.propagated(sides, sides)
        if self.recipe.l2:
            total += self._penalise(batch, grad)
        loss = _WithGradient.apply(model.embedding, total, [grad], batch.samples)
        return Step(loss, batch.samples, batch.samples, model.edges_per_step)

    def idle(self) -> dict[str, str]:
        return {key: reason for key, reason in super().idle().items() if key != "train.shard"}

    def first_epoch_edges(self) -> int:
        return (2 * self.steps + 3) * self.model.edges_per_step // self.world.size

    def curves(self) -> dict[str, dict[str, float]]:
        return {"uniformity": uniformity(self.evaluator)}


class _WithGradient(torch.autograd.Function):
    """The mean of a sum whose gradient is known. That is handed over, not copied."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, total: Tensor, held: list[Tensor], count: int) -> Tensor:
        ctx.held, ctx.count = held, count
        return total / count

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.held.pop().mul_(grad / ctx.count), None, None, None
