"""Ranking: which items will a user turn to next?"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.tables import Column, Table
from gnn_ascend.errors import InputError
from gnn_ascend.models.lightgcn import LightGCN
from ops_ascend.runtime import npu
from trainer.parallel.width import WidthShards
from trainer.reporting.progress import log
from trainer.tasks.base import Step, Task
from trainer.tasks.ranking.lists import best_items, rank_held_out, seen_before
from trainer.tasks.ranking.metrics import metric_names, metrics_from_ranks, most_popular, ranks_in_order
from trainer.tasks.ranking.negatives import TripleSampler

UNIFORMITY_SAMPLE = 512


class Ranking(Task):
    baseline_name = "most popular"
    given = 4
    input_columns = (Column("user", setting="columns.user"),)
    output_columns = {"user": "VARCHAR", "rank": "INTEGER", "item": "VARCHAR", "score": "FLOAT"}
    data: Interactions

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return metric_names(ks)

    def model_arguments(self) -> tuple:
        return self.data.num_users, self.data.num_items, *torch.tensor(self.data.train).long().unbind(1)

    def set_up(self) -> None:
        self.shards, count = None, len(self.data.train)
        if self.world.size > 1 and isinstance(self.model, LightGCN):
            self.shards, self.shares_loss = WidthShards(self.model, self.world), True
        elif self.world.size > 1:
            log.warning(
                "this model cannot gain from several ranks: each repeats the training, and they share the evaluation"
            )
        self.model.to(self.world.device)
        size = self.batch_size(count)
        self.sizes = [size] * (count // size) + [count % size] * bool(count % size)
        self.sampler = None
        if self.model.needs_negatives:
            self.sampler = TripleSampler(self.data.train, self.data.num_users, self.data.num_items)
        elif min(size, count) < 2:
            raise InputError("in-batch negatives need at least 2 training pairs, and train.batch_size of at least 2")
        elif self.sizes[-1] == 1:
            self.sizes[-2:] = [size + 1]
        self.steps = len(self.sizes)

    def batches(self, random: np.random.Generator) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
        """The host samples a whole epoch, and one copy takes it to the device."""
        train = self.data.train
        samples = self.sampler.draw(len(train), random) if self.sampler else train[random.permutation(len(train))].T
        for users, items, *negatives in self.on_device(samples).split(self.sizes, 1):
            yield users, items, negatives[0] if negatives else None

    def loss(self, batch: tuple[Tensor, Tensor, Tensor | None]) -> Step:
        return Step((self.shards or self.model).loss(*batch), len(batch[0]), len(batch[0]), self.model.edges_per_step)

    def whole(self, tensor: Tensor) -> Tensor:
        return self.shards.whole(tensor) if self.shards and tensor.dim() == 2 else tensor

    def part(self, tensor: Tensor) -> Tensor:
        return self.shards.part(tensor) if self.shards and tensor.dim() == 2 else tensor

    def first_epoch_edges(self) -> int:
        return (2 * self.steps + 3) * self.model.edges_per_step

    def evaluate(self, split: str) -> dict[str, float]:
        return rank_held_out(self.model.factors(), self.data, split, self.config.eval, self.world)

    def baseline(self) -> dict[str, float]:
        data = self.data
        ranks = ranks_in_order(data.test, seen_before(data, "test"), most_popular(data.train, data.num_items))
        return metrics_from_ranks(data.test[:, 0], ranks, self.config.eval.ks)

    @torch.no_grad()
    def curves(self) -> dict[str, dict[str, float]]:
        """Uniformity (Wang and Isola, 2020): log mean exp(-2 |a - b|²) on the sphere. A collapse takes it to 0."""
        size, values = 16 if npu.is_simulated(self.world.device) else UNIFORMITY_SAMPLE, {}
        self.model.eval()
        for kind, (ids, vectors) in self.embeddings().items():
            if len(ids) > 1:
                sample = F.normalize(vectors[:: -(-len(ids) // size)].float(), dim=1)
                values[kind] = float(ops.pdist(sample).square().mul(-2).exp().mean().log())
        return {"uniformity": values}

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        users, items, _ = self.model.factors()
        return {"user": (self.data.user_ids, users), "item": (self.data.item_ids, items)}

    def predict(self, table: Table | None, k: int) -> Iterator[Sequence[Sequence[Any]]]:
        data = self.data
        seen = data.had()
        names, users = data.user_ids, np.arange(data.num_users)
        if table is not None:
            asked = table.columns["user"]
            rows = np.sort(np.unique(asked.codes, return_index=True)[1])
            names, users = (
                list(map(asked.name_of, rows)),
                asked.codes_among(data.user_ids + data.filtered_user_ids)[rows],
            )
        known = np.isin(users, data.train[:, 0])
        if not known.all():
            first = names[int(known.argmin())]
            log.warning(
                f"{(~known).sum():,} unknown users, such as {first!r}, get the most popular items, with no score"
            )
        if sated := int((np.bincount(seen[:, 0])[users[known]] == data.num_items).sum()):
            log.warning(f"{sated:,} users already had every item, so they get no rows")
        lists = best_items(self.model.factors(), users[known], seen, k, self.config.eval.batch_size)
        ranked = (pair for _, scores, items in lists for pair in zip(scores, items, strict=True))
        popular, item_ids = most_popular(data.train, data.num_items), np.array(data.item_ids, object)
        starts, stops = (np.searchsorted(seen[:, 0], users, side) for side in ("left", "right"))
        columns: list[list[Any]] = [[], [], [], []]
        for name, is_known, start, stop in zip(names, known, starts, stops, strict=True):
            if is_known:
                scores, items = next(ranked)
                items = items[items >= 0]
            else:
                items = popular[: k + stop - start]
                items = items[~np.isin(items, seen[start:stop, 1])][:k]
            count = len(items)
            cells = scores[:count].tolist() if is_known else itertools.repeat(None, count)
            for column, values in zip(
                columns, ([name] * count, range(1, count + 1), item_ids[items], cells), strict=True
            ):
                column.extend(values)
            if len(columns[0]) >= 2**16:
                yield columns
                columns = [[], [], [], []]
        yield columns
