"""The interface by which the training loop and the checkpoint use any way of dividing a job among ranks.

Files always hold whole tensors, so a run can be resumed on another number of ranks.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trainer.parallel.world import World
from trainer.storage.tensor_file import load_tensors, save_tensors

TABLE = "embedding"  # the name of the only parameter that may be sharded


def is_table(key: str, tensor: Tensor) -> bool:
    """Return whether a checkpoint's entry is the embedding table, or has its shape, as Adam's moments for it do.

    `key` is a name in the model, perhaps after a group and a slash, as in "exp_avg/embedding".
    """
    name = key.split("/", 1)[-1]
    return name == TABLE and tensor.dim() == 2  # "step/embedding" is a scalar


class Sharing:
    """A way to divide training among ranks. This base class divides nothing: each rank repeats the whole training.

    Attributes:
        splits_loss: whether the ranks compute different parts of the loss.
        splits_table: whether each rank holds only a shard of the embedding table.
        seed_offset: is added to each epoch's seed, where ranks need different dropout masks.
    """

    splits_loss = False
    splits_table = False
    seed_offset = 0

    def __init__(self, world: World) -> None:
        self.world = world

    def whole(self, part: Tensor) -> Tensor:
        """Gather all ranks' shards of a tensor that is laid out like the embedding table. All ranks must call this."""
        return part

    def part(self, whole: Tensor) -> Tensor:
        """Return this rank's shard of a (nodes, dim) tensor that is laid out like the whole embedding table."""
        return whole

    def total(self, loss: float) -> float:
        """Return the whole job's loss from this rank's: the sum if ranks split the loss, and otherwise rank 0's."""
        if self.splits_loss:
            return sum(self.world.all_gather(loss))
        return self.world.broadcast(loss)

    def sum_gradients(self, parameters: dict[str, Tensor]) -> None:
        """If the embedding table is sharded, all-reduce the gradients of the other parameters.

        Every rank holds those parameters whole, but has only the gradient of its own samples.
        """
        if not self.splits_table or self.world.size == 1:
            return
        for name, parameter in parameters.items():
            if name != TABLE:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad = self.world.all_reduce(gradient)

    def end_epoch(self, model: torch.nn.Module) -> None:
        """Make the model's buffers, such as a norm's statistics, equal on all ranks after an epoch."""

    def save(self, path: Path, tensors: dict[str, Tensor], note: Any = None) -> None:
        """Write the tensors, with their shards joined, and the JSON `note` to a file. All ranks must call this."""
        on_host = {}
        for key, tensor in sorted(tensors.items()):  # one whole table at a time is on the device
            if is_table(key, tensor):
                tensor = self.whole(tensor)
            if self.world.is_main:
                on_host[key] = tensor.cpu()
        if self.world.is_main:
            save_tensors(path, on_host, note)

    def read(self, path: Path) -> tuple[dict[str, Tensor], Any]:
        """Return the whole tensors in a file that `save` wrote, on the host, and the file's JSON note."""
        return load_tensors(path)

    def load(self, path: Path) -> tuple[dict[str, Tensor], Any]:
        """Return this rank's shard of each tensor in a file that `save` wrote, on the device, and the JSON note."""
        tensors, note = self.read(path)
        for key, whole in tensors.items():
            part = self.part(whole) if is_table(key, whole) else whole
            # A shard is already a copy. A whole tensor may still be mapped from the file.
            tensors[key] = part.to(self.world.device, copy=part is whole)
        return tensors, note
