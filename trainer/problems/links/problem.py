"""Link prediction: learn node vectors from a graph's own edges."""

from __future__ import annotations

import shlex
from typing import Any

from gnn_ascend.data.folds import Folds
from gnn_ascend.data.links import Links, LinkShares
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Request, Source
from gnn_ascend.models.base import Model, NodeModel
from trainer.parallel.world import World
from trainer.problems.links.evaluator import LinkEvaluator
from trainer.problems.links.predictor import LinkPredictor
from trainer.problems.links.task import WHOLE_GRAPH_STEPS, LinkTask
from trainer.problems.shared.graphs.inputs import GraphInputs
from trainer.problems.shared.graphs.memory import require_step_fits
from trainer.problems.shared.graphs.problem import GraphProblem
from trainer.problems.shared.graphs.task import SAMPLED_BATCH
from trainer.run_folder import RunFolder


class LinkProblem(GraphProblem):
    """Link prediction: holds out some of a graph's edges, and trains a node model to find them again."""

    stored_types = {"links": Links}
    evaluator = LinkEvaluator

    @classmethod
    def serves(cls, model: type[Model], settings: dict[str, Any]) -> bool:
        """Return whether the model is a node model with `model.objective=links`."""
        return super().serves(model, settings) and settings.get("objective") == "links"

    def request_fields(self) -> dict[str, Any]:
        """Ask the source for a graph to predict links on, whose nodes need no labels."""
        return {"links": True}

    def prepare(self, data: Nodes, source: Source, request: Request) -> Links:
        """Return the graph with its links split into training, validation and test, unless the source has done that.

        Args:
            source: the dataset source. Its `valid_links` and `test_links`, if it has them, are the shares to hold out.
            request: gives the random generator, and says whether all links are to train, as in a refit.
        """
        graph = super().prepare(data, source, request)
        if isinstance(graph, Links):
            return graph
        folds = source if isinstance(source, Folds) else None
        if folds and folds.num_folds():
            request.note_unused(["test_links"], "beside dataset.folds")
        shares = source if isinstance(source, LinkShares) else LinkShares()
        return shares.hold_out(graph, request.random(), request.whole, folds)

    def _evaluator(self, model: NodeModel, data: Links, world: World) -> LinkEvaluator:
        return LinkEvaluator(GraphInputs(model, data, world, self.config.train.on_device, data.message_edge_mask()))

    def examples_per_step(self, model: NodeModel, data: Links) -> int:
        """Return the number of links in a training step."""
        default_batch = len(data.train) // WHOLE_GRAPH_STEPS if model.fanouts is None else SAMPLED_BATCH
        return min(self.config.train.batch_size or default_batch, len(data.train))

    def new_task(self, model: NodeModel, data: Links, world: World) -> LinkTask:
        """Return the task that trains the model on links. Raises InputError if a step would not fit in memory."""
        self.require_suitable(model, data)
        require_step_fits(model, data, self.examples_per_step(model, data), world)
        return LinkTask(self._evaluator(model, data, world), self.config.train)

    def next_command(self, folder: RunFolder) -> str:
        """Return the command that writes the links that the finished run suggests."""
        return f"python -m trainer.similar {shlex.quote(f'run={folder.path}')} out=links.csv"

    def new_predictor(self, model: NodeModel, data: Links, world: World) -> LinkPredictor:
        """Return the predictor that scores and suggests links with the trained model."""
        return LinkPredictor(self._evaluator(model, data, world), self.config)
