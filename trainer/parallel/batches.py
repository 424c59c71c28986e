"""Data parallelism: each rank holds the whole model and takes a part of each batch. The gradients are averaged."""

from __future__ import annotations

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from gnn_ascend.errors import InputError
from ops_ascend import npu
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import World


class DataParallelSharing(Sharing):
    """Data-parallel training: every rank holds the whole model, and computes the loss of its part of each batch."""

    splits_loss = True

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.seed_offset = world.rank

    def synchronised(self, module: nn.Module) -> nn.Module:
        """Wrap the module in DistributedDataParallel, which averages its gradients. One rank needs no wrapper."""
        if self.world.size == 1:
            return module
        if npu.is_simulated(self.world.device):
            raise InputError("simulated ranks cannot average gradients; check this model on npu_sim without torchrun")
        # An LSTM aggregator gets no gradient from a block that has no edges.
        has_lstm = any(isinstance(submodule, nn.LSTM) for submodule in module.modules())
        return DistributedDataParallel(module, find_unused_parameters=has_lstm, broadcast_buffers=False)

    def end_epoch(self, model: nn.Module) -> None:
        """Make the model's buffers equal on all ranks: average the norms' statistics, and take the rest from rank 0."""
        if self.world.size == 1:
            return
        for name, buffer in model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                buffer.copy_(self.world.all_reduce(buffer.clone()) / self.world.size)
            else:
                buffer.copy_(self.world.broadcast(buffer.cpu()))
