"""Node classification and regression: predict a class, several labels or a number for each node."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Request, Source
from gnn_ascend.log import log
from gnn_ascend.models.base import NodeModel
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluation
from trainer.problems.nodes.evaluator import NodeEvaluator
from trainer.problems.nodes.features_alone import features_alone
from trainer.problems.nodes.predictor import NodePredictor
from trainer.problems.nodes.targets import CLASS, POSITIVE_PROBABILITY, BinaryTarget, target_of
from trainer.problems.nodes.task import NodeTask
from trainer.problems.problem import Choice
from trainer.problems.shared.graphs.inputs import GraphInputs
from trainer.problems.shared.graphs.memory import require_step_fits
from trainer.problems.shared.graphs.problem import GraphProblem
from trainer.problems.shared.graphs.task import SAMPLED_BATCH
from trainer.reporting.report import Baseline

if TYPE_CHECKING:
    from trainer.reporting.board import TensorBoardWriter

CONFUSION_CLASSES = 50  # the confusion matrix in TensorBoard shows this many of the most frequent classes
GRAPH_DID_NOT_HELP = (
    "the graph did not help: a model on the features alone has a test {metric} of {theirs}, against {ours}"
)


class NodeProblem(GraphProblem):
    """Node prediction: trains a node model on a graph's labelled nodes, to predict a class, labels or a number."""

    stored_types = {"nodes": Nodes}
    evaluator = NodeEvaluator

    def prepare(self, data: Nodes, source: Source, request: Request) -> Nodes:
        """Return the graph unchanged, or raise InputError if it has several node types and the model takes one.

        Args:
            source: not used.
            request: what the run asked the source for. `valid_links` and `test_links` are recorded on it as unused
                settings, for a warning.
        """
        request.note_unused(["valid_links", "test_links"], "without model.objective=links")
        return super().prepare(data, source, request)

    def _evaluator(self, model: NodeModel, data: Nodes, world: World) -> NodeEvaluator:
        inputs = GraphInputs(model, data, world, self.config.train.on_device)
        return NodeEvaluator(inputs, target_of(data, self.spec.options.label_threshold))

    def new_task(self, model: NodeModel, data: Nodes, world: World) -> NodeTask:
        """Return the task that trains the model on labelled nodes. Raises InputError if a step would not fit."""
        self.require_suitable(model, data)
        require_step_fits(model, data, self.config.train.batch_size or SAMPLED_BATCH, world)
        return NodeTask(self._evaluator(model, data, world), self.config.train)

    def choose(self, task: NodeTask) -> Choice | None:
        """Choose the threshold with the best validation F1 for a rare class of two, and apply it to the task.

        A class is rare if it has under 30% of the training nodes.

        Returns:
            The chosen `model.label_threshold`, with the validation metrics at it. None if no class is rare, the user
            has set the threshold, or validation lacks one of the classes.
        """
        target = task.evaluator.target
        valid = task.data.valid
        if not (isinstance(target, BinaryTarget) and target.is_rare):
            return None
        if target.threshold is not None or not len(valid):
            return None
        predicted = task.evaluator.evaluate("valid", self.config.eval).details
        threshold = task.world.broadcast(target.best_threshold(task.data.labels[valid], predicted))
        if threshold is None:
            return None
        log.detail(f"Validation chose the threshold {threshold:.3g} for the class {target.classes[target.positive]!r}")
        task.evaluator = NodeEvaluator(task.evaluator.inputs, target_of(task.data, threshold))
        metrics = task.evaluator.metrics("valid", self.config.eval)
        return Choice({"label_threshold": threshold}, metrics, shown={"label_threshold": f"{threshold:.3g}"})

    def baselines(self, evaluator: NodeEvaluator, settings: Eval, with_slow: bool) -> list[Baseline]:
        """Return the names and test metrics of the simple models that a node model is compared with.

        The first predicts a constant: the majority class, the commonest label or the mean.

        Args:
            with_slow: whether to add a scikit-learn model that is trained on the nodes' features, without the graph.
        """
        baselines = super().baselines(evaluator, settings, with_slow)
        if with_slow:
            world = evaluator.world
            metrics = features_alone(evaluator.data, evaluator.target) if world.is_main else {}
            metrics = world.broadcast(metrics)
            if metrics:
                baselines.append(Baseline("features_baseline", "features alone", metrics, GRAPH_DID_NOT_HELP))
        return baselines

    def illustrate(self, task: NodeTask, test: Evaluation, board: TensorBoardWriter, epoch: int) -> None:
        """Write to TensorBoard the embeddings, the test confusion matrix, and for two classes a PR curve.

        Args:
            task: holds the trained model and its data.
            test: the test metrics, with the test nodes' predictions as `details`.
            epoch: the step at which TensorBoard shows the matrix and the curve.
        """
        from sklearn.metrics import confusion_matrix

        super().illustrate(task, test, board, epoch)
        data = task.data
        if not test.metrics or data.target != "class":
            return
        truth = data.labels[data.test]
        target = task.evaluator.target
        if isinstance(target, BinaryTarget):
            probabilities = test.details[:, POSITIVE_PROBABILITY]
            board.precision_recall("test/precision_recall", truth == target.positive, probabilities, epoch)
        counts = np.bincount(truth, minlength=len(data.classes))
        shown = np.sort(np.argsort(-counts, kind="stable")[:CONFUSION_CLASSES])
        names = [data.classes[index] for index in shown]
        predicted = test.details[:, CLASS].astype(np.int64)
        if len(shown) > 1:
            matrix = confusion_matrix(truth, predicted, labels=shown)
        else:  # scikit-learn warns about a single class
            matrix = [[len(truth)]]
        rows = [[name, *row] for name, row in zip(names, matrix, strict=True)]
        board.table("test/confusion_matrix", [["true / predicted", *names], *rows], epoch)

    def new_predictor(self, model: NodeModel, data: Nodes, world: World) -> NodePredictor:
        """Return the predictor that gives nodes' classes, labels or values with the trained model."""
        return NodePredictor(self._evaluator(model, data, world), self.config)
