"""The base of node prediction and link prediction."""

from __future__ import annotations

from typing import Any

from gnn_ascend.data.building.graphs.node_features import recipe_without_statistics
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Request, Source
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import ModelData, NodeArguments, NodeModel, NodeTypes
from trainer.config.settings import Config
from trainer.parallel.world import World
from trainer.problems.problem import Problem
from trainer.problems.shared.graphs.large_graphs import whole_graph_limit, with_sampling
from trainer.problems.shared.graphs.memory import step_bytes
from trainer.problems.shared.graphs.options import NodeOptions
from trainer.problems.shared.graphs.task import SAMPLED_BATCH
from trainer.run_folder import RunFolder


class GraphProblem(Problem):
    """The base of the problems that train a `NodeModel` on one graph: node prediction and link prediction."""

    model_base = NodeModel
    data_type = Nodes
    file_keys = ("edges", "nodes", "features", "negatives", "graph", "relations.*", "node_tables.*", "node_features.*")
    options = NodeOptions

    def prepare(self, data: Nodes, source: Source, request: Request) -> Nodes:
        """Return the graph as it is. Raises InputError if it has several node types and the model takes only one.

        Args:
            source: not used.
            request: what the run asked the source for. Its `uses` says whether the model takes several node types.
        """
        if data.other_ids and "types" not in (request.uses or ()):
            raise InputError("this model takes one kind of node, and the dataset has several; use model=rgcn")
        return data

    def arguments(self, data: Nodes) -> NodeArguments:
        """Return the numbers of nodes, of features and of outputs, which the model's constructor takes first."""
        return NodeArguments(len(data.node_ids), data.num_features, data.outputs)

    def model_data(self, data: Nodes) -> ModelData:
        """Return a `ModelData` with the sizes of a heterogeneous graph, or an empty one if the model uses no types.

        Its `node_types` counts the edge types, the nodes of other types than the one to predict, and how many of those
        nodes have no features.
        """
        if "types" not in self.spec.cls.uses:
            return ModelData()
        other_nodes = data.num_nodes - len(data.node_ids)
        num_edge_types = max(len(data.relations), 1)  # a graph without edge types has one
        types = NodeTypes(num_edge_types, other_nodes, len(data.others()), data.features is not None)
        return ModelData(node_types=types)

    def require_suitable(self, model: NodeModel, data: Nodes) -> None:
        """Refuse a model that has no layers, or that cannot predict this data's target."""
        model.require_layers()
        if not data.has_classes and "any target" not in model.uses:
            raise InputError(f"{type(model).__name__} predicts only classes; graphsage, gcn and gat can do this")

    def examples_per_step(self, model: NodeModel, data: Any) -> int:
        """Return the number of labelled nodes, or of links, that the memory of a training step depends on."""
        return self.config.train.batch_size or SAMPLED_BATCH

    def suited_to(self, data: Nodes, world: World) -> Config:
        """Return the config, changed to sample with `model.large_graph_fanouts` if the whole graph is too large.

        Args:
            data: the graph.
            world: this process's device and its group of ranks.
        """
        fanouts = self.spec.options.large_graph_fanouts
        if fanouts is None or self.config.model.get("fanouts") is not None:
            return self.config
        model = self._new_model(data, world, self.training_copies())
        if model.fanouts is not None:  # the class has set them itself
            return self.config
        needed = step_bytes(model, data, self.examples_per_step(model, data), world)
        if needed <= whole_graph_limit(world):
            return self.config
        return with_sampling(self.config, fanouts, len(data.train), needed, world)

    def refit_fields(self, before: Nodes, warm: bool) -> dict[str, Any]:
        """Return what a refit (training again on new data) must ask its source, to read columns as the old run did.

        Args:
            before: the old run's data.
            warm: whether the old weights are kept. They need the features' old statistics too.

        Returns:
            {"recipe": ...}, a field of the source's `Request`. The recipe records the type of target, and how the old
            run turned tables into a graph.
        """
        kept = before.recipe if warm else recipe_without_statistics(before.recipe)
        return {"recipe": {"target": before.target} | kept}

    def check_warm_start(self, before: Nodes, data: Nodes, old_run: RunFolder) -> None:
        """Raise InputError if an old run's weights cannot start training on a new graph (a warm start).

        The graphs must have the same classes and edge types. Without features, they must also share a node id.

        Args:
            before: the old run's graph.
            data: the new graph.
            old_run: the old run's folder, which the error names.
        """
        if data.outputs and before.classes != data.classes:
            raise InputError(f"warm=true needs the classes that {old_run.path} has; refit without it")
        if before.relations != data.relations:
            raise InputError(f"warm=true needs the types of edge that {old_run.path} has; refit without it")
        if data.features is None:  # otherwise no weight belongs to a node
            super().check_warm_start(before, data, old_run)
