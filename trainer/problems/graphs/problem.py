"""Graph classification and regression: predict a class, several labels or a number for each whole graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from gnn_ascend.data.building.graphs.node_features import recipe_without_statistics
from gnn_ascend.data.graphs import Graphs
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Model, ModelData, NodeArguments, NodeModel
from gnn_ascend.models.core.graph_model import GraphModel, PooledNetwork
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluation
from trainer.problems.graphs.evaluator import WholeGraphEvaluator
from trainer.problems.graphs.inputs import input_width
from trainer.problems.graphs.predictor import WholeGraphPredictor
from trainer.problems.graphs.task import WholeGraphTask
from trainer.problems.problem import Choice, Problem
from trainer.problems.shared.graphs.options import NodeOptions
from trainer.problems.shared.targets.choosing import calibrate_on_validation
from trainer.problems.shared.targets.features_alone import features_baseline
from trainer.problems.shared.targets.kinds import target_of
from trainer.problems.shared.targets.plots import plot_test_predictions
from trainer.reporting.report import Baseline
from trainer.run_folder import RunFolder

if TYPE_CHECKING:
    from trainer.reporting.board import TensorBoardWriter

DEFAULT_WIDTH = 64  # of the nodes' vectors, for a model that has no setting `dim`


@dataclass(frozen=True)
class GraphOptions(NodeOptions):
    """The keys under `model` that the trainer applies to any node model that predicts for whole graphs.

    Attributes:
        objective: "graphs", for a model whose constructor does not take this key.
    """

    objective: str = "graphs"


def _pooled_features(data: Graphs) -> Any:
    """Return what the nodes alone say of each graph: its size, and the sum and the mean of their features."""
    relative_sizes = (data.sizes / data.sizes[data.train].mean()).astype(np.float32)[:, None]
    if data.features is None:
        return relative_sizes
    graph_of_node = data.graph_of_node()
    weights = (1 / data.sizes[graph_of_node]).astype(np.float32)
    means = scipy.sparse.csr_array((weights, (graph_of_node, np.arange(data.num_nodes)))) @ data.features
    if scipy.sparse.issparse(means):
        return scipy.sparse.csr_array(scipy.sparse.hstack([means * relative_sizes, means, relative_sizes]))
    return np.hstack([means * relative_sizes, means, relative_sizes])


class WholeGraphProblem(Problem):
    """Predictions for whole graphs: trains a node model, a readout and a perceptron on the labelled graphs."""

    model_base = NodeModel
    data_type = Graphs
    stored_types = {"graphs": Graphs}
    file_keys = ("graphs", "nodes", "edges")
    evaluator = WholeGraphEvaluator
    options = GraphOptions

    @classmethod
    def serves(cls, model: type[Model], settings: dict[str, Any]) -> bool:
        """Return whether the model is a node model with `model.objective=graphs`."""
        return super().serves(model, settings) and settings.get("objective") == "graphs"

    def arguments(self, data: Graphs) -> NodeArguments:
        """Return the numbers of nodes and of their features, and the width of the vectors that the readout pools."""
        width = self.spec.settings.get("dim", DEFAULT_WIDTH)
        return NodeArguments(data.num_nodes, input_width(data, self.spec.cls), width)

    def model_data(self, data: Graphs) -> ModelData:
        """Return a `ModelData` with the width of the edges' features, if the model uses them."""
        return ModelData(num_edge_features=data.num_edge_features if "edge features" in self.spec.cls.uses else 0)

    def _new_model(self, data: Any, world: World, copies: int) -> GraphModel:
        """Build the node model, and return it with a readout and a perceptron on top."""
        if "types" in self.spec.cls.uses:
            raise InputError(
                "whole graphs have one type of node and edge; model=gine takes an edge's type as a feature"
            )
        node_model = super()._new_model(data, world, copies + 1)  # the averaged weights are one more copy
        node_model.require_layers()
        if node_model.fanouts is not None:
            raise InputError("a batch holds whole graphs, so no neighbours are sampled; leave model.fanouts out")
        mean_size = float(data.sizes[data.train].mean())
        return GraphModel(PooledNetwork(node_model, data.outputs, self.spec.options.reducers(), mean_size))

    def _evaluator(self, model: GraphModel, data: Graphs, world: World) -> WholeGraphEvaluator:
        options = self.spec.options
        target = target_of(data, options.label_threshold, options.label_temperature)
        return WholeGraphEvaluator(model, data, world, target)

    def new_task(self, model: GraphModel, data: Graphs, world: World) -> WholeGraphTask:
        """Return the task that trains the model on batches of labelled graphs."""
        return WholeGraphTask(self._evaluator(model, data, world), self.config.train, self.spec.options.graph_l2)

    def choose(self, task: WholeGraphTask) -> Choice | None:
        """Calibrate the probabilities on validation, and choose the threshold for a rare class of two."""
        return calibrate_on_validation(task.evaluator, self.config.eval)

    def baselines(self, evaluator: WholeGraphEvaluator, settings: Eval, with_slow: bool) -> list[Baseline]:
        """Return the test metrics of a constant prediction, and `with_slow` of a model that sees no edges."""
        baselines = super().baselines(evaluator, settings, with_slow)
        if with_slow:
            baselines += features_baseline(evaluator, _pooled_features(evaluator.data))
        return baselines

    def illustrate(self, task: WholeGraphTask, test: Evaluation, board: TensorBoardWriter, epoch: int) -> None:
        """Write to TensorBoard the graphs' vectors, the test confusion matrix, and for two classes a PR curve."""
        super().illustrate(task, test, board, epoch)
        plot_test_predictions(task.evaluator, test, board, epoch)

    def refit_fields(self, before: Graphs, warm: bool) -> dict[str, Any]:
        """Return the recipe by which a refit reads columns as the old run did; if `warm`, with its statistics too."""
        kept = before.recipe if warm else recipe_without_statistics(before.recipe)
        return {"recipe": {"target": before.target} | kept}

    def check_warm_start(self, before: Graphs, data: Graphs, old_run: RunFolder) -> None:
        """Raise InputError unless the new graphs have the old run's classes. No weight belongs to a single graph."""
        if before.classes != data.classes:
            raise InputError(f"warm=true needs the classes that {old_run.path} has; refit without it")

    def new_predictor(self, model: GraphModel, data: Graphs, world: World) -> WholeGraphPredictor:
        """Return the predictor that gives graphs' classes, labels or values with the trained model."""
        return WholeGraphPredictor(self._evaluator(model, data, world), self.config)
