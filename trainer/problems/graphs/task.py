"""What tasks on a graph share: the whole graph or sampled blocks, on one rank or several."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.errors import no_effect
from gnn_ascend.log import log
from gnn_ascend.models.base import NodeModel
from trainer.config.settings import Train
from trainer.parallel.batches import BatchShares
from trainer.problems.graphs.evaluator import GraphEvaluator, N
from trainer.problems.graphs.layerwise import blocks_of, first_inputs, loader_of
from trainer.problems.task import IDLE_SHARD, Step, Task

SAMPLED_BATCH = 512  # for each rank
B = TypeVar("B")


class _WithInputs(torch.nn.Module):
    """The model with its embedding lookup inside `forward`, where DistributedDataParallel needs it."""

    def __init__(self, model: NodeModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, graphs: list[ops.Graph], features: Any, nodes: Tensor) -> Tensor:
        return self.model(graphs, first_inputs(self.model, features, nodes))


class GraphTask(Task[NodeModel, N, B]):
    evaluator: GraphEvaluator[N]

    def _set_up(self, graph: ops.Graph, settings: Train) -> None:
        """After the evaluator is made. `graph` is the one to train on."""
        model, world = self.model, self.world
        self.forward: torch.nn.Module = _WithInputs(model)
        self.graph, self.sampled, self.steps = graph, model.fanouts is not None, 1
        if model.fanouts is not None:
            self.steps = -(-len(self.data.train) // ((settings.batch_size or SAMPLED_BATCH) * world.size))
            features = self.evaluator.features
            self.loader = loader_of(graph, features, model.fanouts, world.device)
            self.sharing = shares = BatchShares(world)
            self.forward = shares.synchronised(self.forward)
        elif world.size > 1:
            log.warning(
                "training on the whole graph cannot gain from several ranks: each repeats it. See model.fanouts"
            )
        if self.data.weights is not None and not all(getattr(layer, "weighs", False) for layer in model.layers):
            no_effect(["dataset.weight"], "on this model's aggregation" + ", only on its samples" * self.sampled)
        self.ranks = world.size if self.sampled else 1  # whose gradients are averaged

    @cached_property
    def _everyone(self) -> Tensor:
        return torch.arange(self.graph.num_src, device=self.world.device)

    def _whole(self, graph: ops.Graph) -> ops.Batch:
        return ops.Batch([graph] * len(self.model.layers), self._everyone, self.evaluator.features, self._everyone)

    def _outputs(self, part: ops.Batch) -> Tensor:
        out: Tensor = self.forward(blocks_of(part), part.features, part.inputs)
        return out

    def _step(self, loss: Tensor, part: ops.Batch, samples: int) -> Step:
        return Step(loss, samples / self.ranks, samples, self.ranks * sum(g.num_edges for g in part.blocks))

    def idle(self) -> dict[str, str]:
        whole = {} if self.sampled else {"train.on_device": "without model.fanouts"}
        whole |= (
            {}
            if self.data.outputs == 2 and self.data.target == "class"
            else {"model.label_threshold": "unless there are two classes"}
        )
        return whole | IDLE_SHARD | dict.fromkeys(("eval.ks", "eval.batch_size"), "on a model that ranks nothing")

    def first_epoch_edges(self) -> int:
        return (2 * self.steps + 1) * len(self.model.layers) * (self.graph.num_edges + self.graph.num_dst)
