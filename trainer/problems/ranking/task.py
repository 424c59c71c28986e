"""Train a ranking model: by gradient descent on batches of pairs, or by a single call of its `fit`."""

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
from gnn_ascend.models.signals.settings import SignalSettings
from ops_ascend import npu
from ops_ascend.runtime.transfer import upload
from trainer.config.settings import Eval, Train
from trainer.parallel.sharing import Sharing
from trainer.parallel.width import ByWidth, ColumnShards
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluator
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.shared.logs.negatives import TripleSampler, WeightedPairSampler, every_pair_once
from trainer.problems.task import Step, Task, batch_size

UNIFORMITY_SAMPLE = 512  # vectors whose pairwise distances are measured
SIMULATED_UNIFORMITY_SAMPLE = 16  # the same on a simulated NPU, which is slow
R = TypeVar("R", bound=Ranker)


class RankingBatch(NamedTuple):
    """One rank's part of a training batch.

    Attributes:
        samples: the arguments of the model's `loss`, usually users, items, and negatives or None.
        size: the number of samples in the whole batch, over all ranks.
        loss_fraction: what this rank's mean loss is multiplied by, so that the ranks' losses sum to the batch's mean.
    """

    samples: Iterable[Tensor | None]
    size: int
    loss_fraction: float


def epoch_batch_sizes(settings: Train, num_pairs: int, needs_negatives: bool) -> list[int]:
    """Return the size of each batch in an epoch over `num_pairs` training pairs.

    Args:
        settings: the config's `train` section. Without its `batch_size`, a batch is 1% of the pairs, and at least 256.
        needs_negatives: whether negatives are sampled. If not, a batch's other pairs serve as negatives, so every
            batch needs two pairs. A last batch of one then joins the batch before it.

    Raises:
        InputError: if batches need two pairs, and cannot have them.
    """
    size = batch_size(settings, num_pairs)
    num_full, remainder = divmod(num_pairs, size)
    sizes = [size] * num_full
    if remainder:
        sizes.append(remainder)
    if not needs_negatives:
        if min(size, num_pairs) < 2:
            raise InputError("in-batch negatives need at least 2 training pairs, and train.batch_size of at least 2")
        if sizes[-1] == 1:
            sizes[-2:] = [size + 1]
    return sizes


@torch.no_grad()
def uniformity(evaluator: Evaluator) -> dict[str, float]:
    """Measure how evenly a sample of the user vectors, and of the item vectors, spreads over the unit sphere.

    The measure is log mean exp(-2 |a - b|²) over pairs of vectors (Wang and Isola, 2020). Lower is more even, and 0
    means that all vectors have collapsed to one direction.

    Args:
        evaluator: holds the model whose vectors are measured.

    Returns:
        The measure under "user" and under "item".
    """
    sample_size = SIMULATED_UNIFORMITY_SAMPLE if npu.is_simulated(evaluator.world.device) else UNIFORMITY_SAMPLE
    values = {}
    for kind, (ids, vectors) in evaluator.embeddings().items():
        if len(ids) > 1:
            stride = math.ceil(len(ids) / sample_size)
            sample = F.normalize(vectors[::stride].float(), dim=1)
            values[kind] = float(ops.pdist(sample).square().mul(-2).exp().mean().log())
    return values


class FitOnceTask(Task[R, Interactions, RankingBatch]):
    """Trains a ranking model that has no loss, such as a graph filter, by one call of its `fit`. It has no epochs.

    `RankingTask` adds epochs to this.
    """

    evaluator: RankingEvaluator  # type: ignore[assignment]
    steps = 0

    def prepare(self, seed: int) -> dict[str, float]:
        """Call the model's `fit`, which needs no gradients, and copy the first rank's buffers to all ranks.

        `seed` is not used. The result, the throughput of this stage by name, is always empty.
        """
        if not self.steps:
            log.info(f"{type(self.model).__name__} has no epochs. Its throughput is of ranking: a sample is a user")
        self.model.fit()
        # Accelerators may round differently, so all ranks take the first rank's result.
        for buffer in self.model.buffers():
            self.world.broadcast_tensor(buffer)
        return {}

    def batches(self, random: np.random.Generator) -> Iterator[RankingBatch]:
        """Return no batches, since the model has no epochs."""
        return iter(())

    def loss(self, batch: RankingBatch) -> Step:
        """Raise TypeError, since the model has no loss."""
        raise TypeError("this model has no loss")

    def first_epoch_edges(self) -> int:
        """Estimate how many edges the kernels visit to rank all users twice, for validation and for the test.

        An edge is one message of a graph operator. The count forecasts the time of a run on a simulated NPU.
        """
        num_batches = math.ceil(self.data.num_users / self.model.scorer().batch_size)
        return 2 * num_batches * self.model.edges_per_step

    def unused_settings(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason: all of `train`, and signals that cannot apply."""
        keys = [f"train.{field.name}" for field in dataclasses.fields(Train)]
        return (
            dict.fromkeys([*keys, "eval.every", "eval.sample"], "on a model that has no epochs")
            | self._unused_signal_settings()
        )

    def _unused_signal_settings(self) -> dict[str, str]:
        """Map each setting of a signal that is unavailable, or turned off, to the reason."""
        if self.evaluator.signal_settings == SignalSettings():  # nothing was set, so the model need not be run
            return {}
        with torch.no_grad():
            return self.evaluator.signals().unused_settings()

    def work_without_epochs(self, settings: Eval) -> dict[str, float]:
        """Count the work of ranking the validation and test users, for the throughput of a model that has no epochs.

        Args:
            settings: the config's `eval` section, for its batch size.

        Returns:
            The numbers of batches ("steps"), of users ("samples") and of messages over the graph ("edges").
        """
        users_per_batch = settings.batch_size or self.model.scorer().batch_size
        user_counts = [len(np.unique(pairs[:, 0])) for pairs in (self.data.valid, self.data.test)]
        steps = sum(math.ceil(count / users_per_batch) for count in user_counts)
        return {"steps": steps, "samples": sum(user_counts), "edges": steps * self.model.edges_per_step}


class RankingTask(FitOnceTask[RankingModel]):
    """Trains a ranking model by gradient descent.

    The batches are the model's own if it makes any. Otherwise they are training pairs, each with a sampled negative
    item if the model needs one.
    """

    def __init__(self, evaluator: RankingEvaluator, settings: Train) -> None:
        sharing = self._shard_model(evaluator.model, evaluator.world)  # before the model goes to its device
        super().__init__(evaluator)  # type: ignore[arg-type]
        self.sharing = sharing
        self.batch_size = batch_size(settings, len(self.data.train))
        self.batch_sizes = epoch_batch_sizes(settings, len(self.data.train), self.model.needs_negatives)
        self.steps = len(self.batch_sizes)

    def _shard_model(self, model: Ranker, world: World) -> Sharing:
        """Shard the model's embeddings column-wise, if it allows that. Return how the ranks share the job."""
        if world.size == 1:
            return Sharing(world)
        if isinstance(model, GraphEmbeddingModel) and "width" in model.shards:
            shards = ColumnShards(model.local_embedding.shape[1], world)
            model.set_shard(ByWidth(model.propagation, shards), shards.part(model.local_embedding.data))
            return shards
        log.warning(
            "this model cannot gain from several ranks: each repeats the training, and they share the evaluation"
        )
        return Sharing(world)

    def unused_settings(self) -> dict[str, str]:
        """Map each setting that has no effect on this model and data to the reason."""
        reasons = Task.unused_settings(self) | self._unused_signal_settings()
        del reasons["eval.sample"]
        if self.sharing.splits_loss:
            del reasons["train.shard"]
        return reasons

    def _local_slice(self, size: int) -> tuple[slice, float]:
        """Return this rank's slice of a batch of `size` samples, and that slice's fraction of the batch's loss."""
        if not self.sharing.splits_loss:
            return slice(0, size), 1.0
        # A loss may compare the samples within a group. Ranks take whole groups, so sharding does not change it.
        group_sizes = self.model.groups(size)
        local_groups = self.world.even_slice(len(group_sizes))
        start = sum(group_sizes[: local_groups.start])
        count = sum(group_sizes[local_groups])
        if count == 0:  # the rank must still join the exchanges, so it repeats two samples, which count for nothing
            return slice(0, min(2, size)), 0.0
        return slice(start, start + count), count / size

    @cached_property
    def _triple_sampler(self) -> TripleSampler:
        return TripleSampler(self.data.train, self.data.num_users, self.data.num_items)

    @cached_property
    def _weighted_sampler(self) -> WeightedPairSampler:
        return WeightedPairSampler(self.data, self.model.needs_negatives)

    def batches(self, random: np.random.Generator) -> Iterator[RankingBatch]:
        """Return this rank's part of each batch of an epoch, on the device: the model's batches, or sampled pairs."""
        model_batches = self.model.batches(random, self.batch_size)
        if model_batches is None:
            return self._batches_of_pairs(random)
        if not len(model_batches):
            raise InputError(f"{type(self.model).__name__}.batches gives no batch for this data")
        self.steps = len(model_batches)
        return map(self._upload_local_part, model_batches)

    def _upload_local_part(self, tensors: Sequence[Tensor]) -> RankingBatch:
        """Return this rank's part of one of the model's own batches, on the device."""
        size = len(tensors[0])
        local, loss_fraction = self._local_slice(size)
        return RankingBatch([upload(tensor[local], self.world.device) for tensor in tensors], size, loss_fraction)

    def _loss_arguments(self, columns: Iterable[Tensor]) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the users, the items, and the negatives or None, from two or three columns."""
        users, items, *negatives = columns
        return users, items, negatives[0] if negatives else None

    def _sample_epoch(self, random: np.random.Generator) -> np.ndarray:
        """Return an epoch's samples as (2 or 3, training pairs): users, items, and negatives if they are needed."""
        train = self.data.train
        count = len(train)
        if self.data.has_column("weights"):
            drawn = self._weighted_sampler.epoch(random)(0, count)
            users, items = train.take(drawn[0], 0).T
            columns = [users, items]
            if self.model.needs_negatives:
                columns.append(self._triple_sampler.negative_lookup.items(users, drawn[1]))
            return np.stack(columns)
        if self.model.needs_negatives:
            return self._triple_sampler.draw(count, random)
        order = every_pair_once(count, random)(0, count)[0]
        return train.take(order, 0).T

    def _batches_of_pairs(self, random: np.random.Generator) -> Iterator[RankingBatch]:
        """Yield batches of training pairs. The host samples a whole epoch, and one copy takes it to the device."""
        samples = self._sample_epoch(random)
        for batch in self.evaluator.on_device(samples).split(self.batch_sizes, 1):
            size = batch.shape[1]
            local, loss_fraction = self._local_slice(size)
            yield RankingBatch(self._loss_arguments(batch[:, local]), size, loss_fraction)

    def loss(self, batch: RankingBatch) -> Step:
        """Compute the model's loss on this rank's part of a batch, scaled by that part's fraction of the batch.

        Returns:
            A `Step`: the scalar loss, with the batch's numbers of samples and of edges for the throughput.
        """
        losses = self.model.loss(*batch.samples)  # type: ignore[arg-type]
        if batch.loss_fraction != 1:
            if isinstance(losses, dict):
                losses = {name: loss * batch.loss_fraction for name, loss in losses.items()}
            else:
                losses = losses * batch.loss_fraction
        return Step.of(losses, batch.size, self.model.edges_per_step)

    def first_epoch_edges(self) -> int:
        """Estimate how many edges the kernels visit in an epoch: two passes for each step, and three to evaluate.

        An edge is one message of a graph operator. The count forecasts the time of a run on a simulated NPU.
        """
        return (2 * self.steps + 3) * self.model.edges_per_step

    def frozen(self, name: str) -> bool:
        """Return whether no epoch changes the `state_dict` entry `name`, so that the best epoch needs no copy of it.

        That is so for the table of transitions between items, and for a graph filter's buffers.
        """
        if name in ("linked_items", "link_weights"):
            return True
        return isinstance(self.model, BlendedModel) and name.startswith("filter.")

    def curves(self) -> dict[str, dict[str, float]]:
        """Return the uniformity of the user and item vectors, for TensorBoard to plot after each epoch."""
        return {"uniformity": uniformity(self.evaluator)}
