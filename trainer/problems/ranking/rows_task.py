"""Train and evaluate a LightGCN that is sharded row-wise (`train.shard=rows`).

Each rank owns a range of users. It reads only their training pairs, and has only their vectors.
"""

from __future__ import annotations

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
from trainer.problems.ranking.task import RankingBatch, RankingTask
from trainer.problems.shared.logs.negatives import Epoch, NegativeLookup, UniformUserSampler, every_pair_once
from trainer.run_folder import RunFolder


def _evenly_spaced(count: int, limit: int) -> np.ndarray:
    """Return at most `limit` indices, spread evenly over `range(count)`."""
    return np.linspace(0, count - 1, min(count, limit)).astype(np.int64)


class RowShardedEvaluator(RankingEvaluator):
    """Evaluates a row-sharded LightGCN. Each rank ranks items for the users whose vectors it holds."""

    model: LightGCN

    def served_users(self) -> range:
        """Return the users that this rank owns. The last rank also serves the users whom training never saw."""
        owned = self.model.propagation.users
        if self.world.rank == self.world.size - 1:
            return range(owned.start, super().served_users().stop)
        return owned

    def _local_users(self, users: np.ndarray) -> np.ndarray:
        return users  # `served_users` has already divided them among the ranks

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Return the ids and vectors of an evenly spaced sample of users and of items, as many as TensorBoard shows.

        All ranks must call it, since the users' vectors are gathered from their owners.

        Returns:
            For "user" and for "item", the sampled ids and their (ids, dim) vectors.
        """
        from trainer.reporting.board import MAX_PROJECTED_VECTORS

        data = self.data
        local_vectors, item_vectors, _ = self.model.factors()
        users = _evenly_spaced(data.num_users, MAX_PROJECTED_VECTORS)
        items = _evenly_spaced(data.num_items, MAX_PROJECTED_VECTORS)
        owned = self.model.propagation.users
        local_rows = users[(users >= owned.start) & (users < owned.stop)] - owned.start
        local_sample = local_vectors.index_select(0, self.on_device(local_rows)).cpu().numpy()
        user_sample = torch.from_numpy(np.concatenate(self.world.all_gather(local_sample))).to(item_vectors.device)
        item_sample = item_vectors.index_select(0, self.on_device(items))
        return {
            "user": ([data.user_ids[user] for user in users], user_sample),
            "item": ([data.item_ids[item] for item in items], item_sample),
        }


class RankingByRows(RankingTask):
    """Trains a LightGCN that is sharded row-wise, where each rank reads only the pairs of the users that it owns.

    Attributes:
        local_pairs: (pairs, 2) the training pairs of this rank's users.
        pair_ends: (ranks,) where each rank's pairs end, among all training pairs.
    """

    sharing: RowShards

    def __init__(self, evaluator: RowShardedEvaluator, settings: Train, shards: RowShards) -> None:
        self._shards = shards  # the base constructor asks for them
        super().__init__(evaluator, settings)
        self.local_pairs = self.data.of_users(shards.users).train
        self.pair_ends = np.cumsum(shards.world.all_gather(len(self.local_pairs)))

    def _shard_model(self, model: Ranker, world: World) -> RowShards:
        return self._shards  # the model was built sharded

    @cached_property
    def _user_sampler(self) -> UniformUserSampler:
        """A sampler over the users of all ranks. Building it is an exchange among the ranks."""
        local_counts = np.diff(row_offsets(self.local_pairs, self.sharing.users))
        return UniformUserSampler(np.concatenate(self.world.all_gather(local_counts)), self.data.num_items)

    @cached_property
    def _negative_lookup(self) -> NegativeLookup:
        return NegativeLookup(self.local_pairs, self.sharing.users.stop)

    def _draw_epoch(self, random: np.random.Generator) -> Epoch:
        """Return the epoch's pair indices, with negative numbers if the model needs them. All ranks get the same."""
        count = len(self.data.train)
        if self.data.has_column("weights"):
            return self._weighted_sampler.epoch(random)
        if self.model.needs_negatives:
            return self._user_sampler.epoch(count, random)
        return every_pair_once(count, random)

    def _fetch_samples(self, drawn: np.ndarray) -> np.ndarray:
        """Have the ranks that own the drawn pairs look them up, and do the same for the other ranks.

        Args:
            drawn: (1 or 2, samples) this rank's indices into the training pairs, and perhaps negative numbers.

        Returns:
            (2 or 3, samples) int32: users, items, and perhaps negative items.
        """
        world = self.world
        owners = self.pair_ends.searchsorted(drawn[0], "right").astype(np.uint16)  # NumPy radix-sorts 16-bit integers
        by_owner = owners.argsort(kind="stable")
        send_counts = np.bincount(owners, minlength=world.size).tolist()
        receive_counts = world.exchange_counts(send_counts)
        requests = world.all_to_all(torch.from_numpy(drawn.T[by_owner]), send_counts, receive_counts).numpy()

        replies = self.data.train.take(requests[:, 0], 0)
        if self.model.needs_negatives:
            replies = np.column_stack([replies, self._negative_lookup.items(replies[:, 0], requests[:, 1])])
        samples = np.empty((replies.shape[1], len(by_owner)), np.int32)
        samples[:, by_owner] = world.all_to_all(torch.from_numpy(replies), receive_counts, send_counts).numpy().T
        return samples

    def _batches_of_pairs(self, random: np.random.Generator) -> Iterator[RankingBatch]:
        """Yield this rank's part of each batch. It is drawn batch by batch, so no rank holds a long epoch whole."""
        epoch = self._draw_epoch(random)
        batch_start = 0
        for size in self.batch_sizes:
            local, loss_fraction = self._local_slice(size)
            samples = self._fetch_samples(epoch(batch_start + local.start, batch_start + local.stop))
            # The host's copy lets the model route these indices to their owners without waiting for the device.
            columns = map(with_host_copy, self.evaluator.on_device(samples), torch.from_numpy(samples))
            yield RankingBatch(self._loss_arguments(columns), size, loss_fraction)
            batch_start += size
        disk.release(self.data.train)
        trim()

    def first_epoch_edges(self) -> int:
        """Estimate how many edges this rank's kernels visit in an epoch."""
        return super().first_epoch_edges() // self.world.size

    @torch.no_grad()
    def save(self, folder: RunFolder, note: Any) -> None:
        """Write the weights, and the final vectors too, so that a loaded run needs no graph. All ranks must call it.

        Args:
            note: a JSON value that is stored as the weight file's metadata, such as the settings that validation chose.
        """
        super().save(folder, note)
        save_vectors(folder.vectors, self.model, self.sharing)
