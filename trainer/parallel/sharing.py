"""What the loop and the checkpoint ask of a way to share a job. Files hold whole tensors, whatever the ranks."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trainer.parallel.world import World
from trainer.storage.tensor_file import load_tensors, save_tensors

TABLE = "embedding"  # the one parameter that ranks may split


def is_table(key: str, tensor: Tensor) -> bool:
    """A key is a name in the model, perhaps after a group and a slash. The optimiser's count of steps has one too."""
    return key.split("/", 1)[-1] == TABLE and tensor.dim() == 2


class Sharing:
    """As it stands, nothing is shared: each rank holds the whole model and repeats the whole training."""

    splits_loss = False  # whether ranks compute different parts of the loss
    splits_table = False  # whether each has only a part of the `TABLE`
    seed_offset = 0  # for ranks that need different dropout

    def __init__(self, world: World) -> None:
        self.world = world

    def whole(self, part: Tensor) -> Tensor:
        """A tensor in the shape of the table, from all ranks' parts."""
        return part

    def part(self, whole: Tensor) -> Tensor:
        return whole

    def total(self, loss: float) -> float:
        """The job's loss, from this rank's."""
        return sum(self.world.gather(loss)) if self.splits_loss else self.world.decide(loss)

    def sum_gradients(self, parameters: dict[str, Tensor]) -> None:
        """Beside a split table, every rank has the other parameters whole, with the gradient of its own samples."""
        for x in (x for name, x in parameters.items() if self.splits_table and self.world.size > 1 and name != TABLE):
            x.grad = self.world.sum(torch.zeros_like(x) if x.grad is None else x.grad)

    def end_epoch(self, model: torch.nn.Module) -> None:
        """Make what the ranks learned beside the parameters the same on all."""

    def save(self, path: Path, tensors: dict[str, Tensor], note: Any = None) -> None:
        """All ranks call it."""
        wholes = ((key, self.whole(x) if is_table(key, x) else x) for key, x in sorted(tensors.items()))
        kept = {key: x.cpu() for key, x in wholes if self.world.is_main}  # one at a time on the device
        if self.world.is_main:
            save_tensors(path, kept, note)

    def read(self, path: Path) -> tuple[dict[str, Tensor], Any]:
        """A file's whole tensors, and its note."""
        return load_tensors(path)

    def load(self, path: Path) -> tuple[dict[str, Tensor], Any]:
        """This rank's part of each, on its device."""
        tensors, note = self.read(path)
        for key, whole in tensors.items():
            part = self.part(whole) if is_table(key, whole) else whole
            tensors[key] = part.to(self.world.device, copy=part is whole)
        return tensors, note
