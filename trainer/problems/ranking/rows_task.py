"""Ranking with `train.shard=rows`: a rank reads only its own users' pairs, and has only their vectors."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data import disk
from gnn_ascend.data.pairs import row_offsets
from gnn_ascend.models.base import Ranker
from gnn_ascend.models.lightgcn import LightGCN
from ops_ascend.runtime.host_memory import trim
from ops_ascend.runtime.transfer import with_host_copy
from trainer.config.settings import Train
from trainer.parallel.rows import RowShards
from trainer.parallel.world import World
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.ranking.stored_vectors import save_vectors
from trainer.problems.ranking.task import Batch, Ranking
from trainer.problems.shared.logs.negatives import Lacking, Picks, every_pair_once
from trainer.run_folder import RunFolder


class OwnUsersEvaluator(RankingEvaluator):
    """Ranks items for this rank's users alone, since it has only their vectors."""

    model: LightGCN

    def served_users(self) -> range:
        """The last rank also takes those whom the model lacks."""
        own, last = self.model.propagation.users, self.world.rank == self.world.size - 1
        return range(own.start, super().served_users().stop) if last else own

    def _share(self, users: np.ndarray) -> np.ndarray:
        return users

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Only an even sample, as large as TensorBoard shows."""
        from trainer.reporting.board import PROJECTED

        (users, items, _), data, own = self.model.factors(), self.data, self.model.propagation.users
        rows = [np.linspace(0, n - 1, min(n, PROJECTED)).astype(np.int64) for n in (data.num_users, data.num_items)]
        mine = users.index_select(0, self.on_device(rows[0][(rows[0] >= own.start) & (rows[0] < own.stop)] - own.start))
        users = torch.from_numpy(np.concatenate(self.world.gather(mine.cpu().numpy()))).to(items.device)
        return {
            "user": ([data.user_ids[row] for row in rows[0]], users),
            "item": ([data.item_ids[row] for row in rows[1]], items.index_select(0, self.on_device(rows[1]))),
        }


class RankingByRows(Ranking):
    sharing: RowShards

    def __init__(self, evaluator: OwnUsersEvaluator, settings: Train, shards: RowShards) -> None:
        self._shards = shards
        super().__init__(evaluator, settings)
        self.pairs = self.data.of_users(shards.users).train
        self.ends = np.cumsum(shards.world.gather(len(self.pairs)))

    def _shard(self, model: Ranker, world: World) -> RowShards:
        return self._shards

    @cached_property
    def _negatives(self) -> tuple[Picks, Lacking]:
        counts = np.concatenate(self.world.gather(np.diff(row_offsets(self.pairs, self.sharing.users))))
        return Picks(counts, self.data.num_items), Lacking(self.pairs, self.sharing.users.stop)

    def _batches_of_pairs(self, random: np.random.Generator) -> Iterator[Batch]:
        """A rank draws its part of a batch as row numbers, and the ranks that own those rows look them up."""
        count, world = len(self.data.train), self.world
        picks, lacking = self._negatives if self.model.needs_negatives else (None, None)
        if self.data.has("weights"):
            epoch = self._by_weight.epoch(random)
        else:
            epoch = picks.epoch(count, random) if picks else every_pair_once(count, random)
        for first, size in zip(itertools.accumulate([0, *self.sizes]), self.sizes, strict=False):
            own, share = self._own(size)
            drawn = epoch(first + own.start, first + own.stop)
            owners = self.ends.searchsorted(drawn[0], "right").astype(np.uint16)
            order, wanted = owners.argsort(kind="stable"), np.bincount(owners, minlength=world.size).tolist()
            owed = world.swap_counts(wanted)
            asked = world.swap(torch.from_numpy(drawn.T[order]), wanted, owed).numpy()
            found = self.data.train.take(asked[:, 0], 0)
            if lacking:
                found = np.column_stack([found, lacking.items(found[:, 0], asked[:, 1])])
            samples = np.empty((found.shape[1], len(order)), np.int32)
            samples[:, order] = world.swap(torch.from_numpy(found), owed, wanted).numpy().T
            on_device = self.evaluator.on_device(samples)
            yield Batch(self._loss_arguments(map(with_host_copy, on_device, torch.from_numpy(samples))), size, share)
        disk.release(self.data.train)
        trim()

    def first_epoch_edges(self) -> int:
        return super().first_epoch_edges() // self.world.size

    @torch.no_grad()
    def save(self, folder: RunFolder, note: Any) -> None:
        """Its vectors too, since a loaded run could only compute them by holding the graph."""
        super().save(folder, note)
        save_vectors(folder.vectors, self.model, self.sharing)
