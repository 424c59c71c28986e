"""Node classification and regression: predict a class, several labels or a number for each node."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.own_graphs import OwnGraphs
from gnn_ascend.data.source import Request, Source
from gnn_ascend.errors import warn_of_no_effect
from gnn_ascend.log import log
from gnn_ascend.models.base import NodeModel
from trainer.config.settings import Config, Eval
from trainer.config.typed import import_target
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluation
from trainer.problems.nodes.evaluator import NodeEvaluator
from trainer.problems.nodes.few_labels import choose_weights, label_propagation_metrics
from trainer.problems.nodes.predictor import NodePredictor
from trainer.problems.nodes.propagation import is_affordable, require_known_weights
from trainer.problems.nodes.task import NodeTask
from trainer.problems.problem import Choice
from trainer.problems.shared.graphs.inputs import GraphInputs
from trainer.problems.shared.graphs.memory import require_step_fits
from trainer.problems.shared.graphs.problem import GraphProblem
from trainer.problems.shared.targets.choosing import calibrate_on_validation
from trainer.problems.shared.targets.features_alone import features_baseline
from trainer.problems.shared.targets.kinds import target_of
from trainer.problems.shared.targets.plots import plot_test_predictions
from trainer.reporting.report import Baseline, Report, warnings_about

if TYPE_CHECKING:
    from trainer.reporting.board import TensorBoardWriter

PROPAGATION_WINS = (
    "label propagation, which uses no features and no training, has a test {metric} of {theirs}, against {ours}"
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

    def resolved(self, tables: dict[str, Any]) -> Config:
        """Return the config, with `model.objective=graphs` if its dataset is one of whole graphs."""
        source_class = import_target(self.config.dataset, "dataset")
        if not (isinstance(source_class, type) and issubclass(source_class, OwnGraphs)):
            return self.config
        model = self.config.model | {"objective": "graphs"}
        return replace(self.config, model=model)

    def validation_chooses(self) -> str | None:
        """Return "model.propagation_weights" if the user demands label propagation and has not given its weights."""
        options = self.spec.options
        if options.label_propagation is True and options.propagation_weights is None:
            return "model.propagation_weights"
        return None

    def _evaluator(self, model: NodeModel, data: Nodes, world: World) -> NodeEvaluator:
        """Return an evaluator of the model alone, with the threshold and the temperature that the config has."""
        options = self.spec.options
        inputs = GraphInputs(model, data, world, self.config.train.on_device)
        return NodeEvaluator(inputs, target_of(data, options.label_threshold, options.label_temperature))

    def new_task(self, model: NodeModel, data: Nodes, world: World) -> NodeTask:
        """Return the task that trains the model on labelled nodes. Raises InputError if a step would not fit."""
        self.require_suitable(model, data)
        require_known_weights(self.spec.options.propagation_weights or {})
        require_step_fits(model, data, self.examples_per_step(model, data), world)
        return NodeTask(self._evaluator(model, data, world), self.config.train)

    def choose(self, task: NodeTask) -> Choice | None:
        """Decide on validation whether the known labels are propagated, and then calibrate. Apply both to the task.

        Returns:
            The chosen settings, with the validation metrics under them. None without validation data.
        """
        evaluator = task.evaluator
        evaluator.is_trained = True
        options = self.spec.options
        evaluator.propagation_weights = options.weights_in_use()
        is_open = options.label_propagation is not False and options.propagation_weights is None
        fits_weights = is_open and len(task.data.valid) > 0
        if fits_weights:
            evaluator.propagation_weights = self._fit_propagation(evaluator, forced=options.label_propagation is True)
            if evaluator.propagation_weights is not None and options.label_temperature is not None:
                warn_of_no_effect(["model.label_temperature"], "where labels are propagated")
        if options.label_propagation is False and options.propagation_weights is not None:
            warn_of_no_effect(["model.propagation_weights"], "with model.label_propagation=false")
        choice = calibrate_on_validation(evaluator, self.config.eval)
        if choice is not None and fits_weights and evaluator.propagation_weights is not None:
            choice.settings |= {"label_propagation": True, "propagation_weights": evaluator.propagation_weights}
            choice.shown["label_propagation"] = "true"
        return choice

    @torch.no_grad()
    def _fit_propagation(self, evaluator: NodeEvaluator, forced: bool) -> dict[str, float] | None:
        """Return the weights of label propagation, or None if it does not help. All ranks must call this."""
        if not forced and not is_affordable(evaluator.data):
            log.info("Label propagation is not tried on a graph of this size; model.label_propagation=true turns it on")
            return None
        outputs = evaluator.plain_outputs(np.arange(len(evaluator.data.node_ids)))
        weights = None
        if evaluator.world.is_main:
            weights = choose_weights(evaluator.propagation, outputs, self.config.eval.monitor, forced)
        return evaluator.world.broadcast(weights)

    def baselines(self, evaluator: NodeEvaluator, settings: Eval, with_slow: bool) -> list[Baseline]:
        """Return the names and test metrics of the simple models that a node model is compared with.

        The first predicts a constant: the majority class, the commonest label or the mean.

        Args:
            with_slow: whether to add a scikit-learn model on the nodes' features alone, and label propagation.
        """
        baselines = super().baselines(evaluator, settings, with_slow)
        if not with_slow:
            return baselines
        baselines += features_baseline(evaluator, evaluator.data.features)
        if is_affordable(evaluator.data) or evaluator.propagation_weights is not None:
            world = evaluator.world
            metrics = world.broadcast(label_propagation_metrics(evaluator.propagation) if world.is_main else {})
            baselines.append(Baseline("propagation_baseline", "label propagation", metrics, PROPAGATION_WINS))
        return baselines

    def report(self, task: NodeTask, test: Evaluation, with_slow: bool) -> Report:
        """Return the test metrics beside the baselines', with a warning whenever label propagation is as good."""
        report = super().report(task, test, with_slow)
        # A report warns of only the first baseline that wins, and label propagation is the last.
        propagation = [baseline for baseline in report.baselines if baseline.warning == PROPAGATION_WINS]
        already_given = warnings_about(report, None)
        for warning in warnings_about(Report(report.test, propagation), None):
            if warning not in already_given:
                report.warnings.append(warning)
        return report

    def illustrate(self, task: NodeTask, test: Evaluation, board: TensorBoardWriter, epoch: int) -> None:
        """Write to TensorBoard the embeddings, the test confusion matrix, and for two classes a PR curve.

        Args:
            task: holds the trained model and its data.
            test: the test metrics, with the test nodes' predictions as `details`.
            epoch: the step at which TensorBoard shows the matrix and the curve.
        """
        super().illustrate(task, test, board, epoch)
        plot_test_predictions(task.evaluator, test, board, epoch)

    def new_predictor(self, model: NodeModel, data: Nodes, world: World) -> NodePredictor:
        """Return the predictor that gives nodes' classes, labels or values with the trained model."""
        evaluator = self._evaluator(model, data, world)
        evaluator.propagation_weights = self.spec.options.weights_in_use()
        return NodePredictor(evaluator, self.config)
