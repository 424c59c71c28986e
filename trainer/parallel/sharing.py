"""What the loop and the checkpoint ask of a way to share a job."""

from __future__ import annotations

from torch import Tensor

from trainer.parallel.world import World


class Sharing:
    """As it stands, nothing is shared: each rank holds the whole model and repeats the whole training."""

    splits_loss = False  # whether ranks compute different parts of the loss
    seed_offset = 0  # for ranks that need different dropout

    def __init__(self, world: World) -> None:
        self.world = world

    def whole(self, tensor: Tensor, name: str) -> Tensor:
        """A tensor that the model or the optimiser has under that name, with the other ranks' parts."""
        return tensor

    def part(self, tensor: Tensor, name: str) -> Tensor:
        return tensor

    def total(self, loss: float) -> float:
        """The job's loss, from this rank's."""
        return sum(self.world.gather(loss)) if self.splits_loss else self.world.decide(loss)
