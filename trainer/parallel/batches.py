"""Each rank holds the whole model and takes a part of each batch. Their gradients are averaged."""

from __future__ import annotations

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from gnn_ascend.errors import InputError
from ops_ascend import npu
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import World


class BatchShares(Sharing):
    splits_loss = True

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.seed_offset = world.rank

    def synchronised(self, module: nn.Module) -> nn.Module:
        if self.world.size == 1:
            return module
        if npu.is_simulated(self.world.device):
            raise InputError("simulated ranks cannot average gradients; check this model on npu_sim without torchrun")
        idle = any(isinstance(part, nn.LSTM) for part in module.modules())  # in a block with no edges
        return DistributedDataParallel(module, find_unused_parameters=idle, broadcast_buffers=False)

    def end_epoch(self, model: nn.Module) -> None:
        """Running statistics become their mean over the ranks. Any other buffer becomes the first rank's."""
        for name, x in model.named_buffers() if self.world.size > 1 else ():
            if name.endswith(("running_mean", "running_var")):
                x.copy_(self.world.sum(x.clone()) / self.world.size)
            else:
                x.copy_(self.world.decide(x.cpu()))
