"""What the problems on one graph of nodes have in common."""

from __future__ import annotations

from typing import Any

from gnn_ascend.data.building.graphs.node_features import kinds_only
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Request, Source
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import ModelData, NodeArguments, NodeModel, NodeTypes
from trainer.problems.problem import Problem
from trainer.problems.shared.graphs.task import NodeOptions
from trainer.run_folder import RunFolder


class GraphProblem(Problem):
    """A problem that a `NodeModel` solves on one graph."""

    model_base = NodeModel
    data_type = Nodes
    file_keys = ("edges", "nodes", "features", "relations.*", "node_tables.*", "node_features.*")
    options = NodeOptions

    def prepare(self, data: Nodes, source: Source, request: Request) -> Nodes:
        if data.other_ids and "types" not in (request.uses or ()):
            raise InputError("this model takes one kind of node, and the dataset has several; use model=rgcn")
        return data

    def arguments(self, data: Nodes) -> NodeArguments:
        return NodeArguments(len(data.node_ids), data.num_features, data.outputs)

    def model_data(self, data: Nodes) -> ModelData:
        if "types" not in self.spec.cls.uses:
            return ModelData()
        other_nodes = data.num_nodes - len(data.node_ids)
        types = NodeTypes(len(data.relations) or 1, other_nodes, len(data.others()), data.features is not None)
        return ModelData(node_types=types)

    def require_suitable(self, model: NodeModel, data: Nodes) -> None:
        """Refuse a model that has no layers, or that cannot predict this data's target."""
        name = type(model).__name__
        if not model.layers and model.is_layerwise():
            raise InputError(f"{name} must fill self.layers in its constructor")
        if not data.has_classes and "any target" not in model.uses:
            raise InputError(f"{name} predicts only classes; graphsage, gcn and gat can do this")

    def refit_fields(self, before: Nodes, warm: bool) -> dict[str, Any]:
        """Keep the target's kind and how the columns are read. Old weights need the old features' statistics too."""
        kept = before.recipe if warm else kinds_only(before.recipe)
        return {"recipe": {"target": before.target} | kept}

    def check_warm_start(self, before: Nodes, data: Nodes, old_run: RunFolder) -> None:
        if data.outputs and before.classes != data.classes:
            raise InputError(f"warm=true needs the classes that {old_run.path} has; refit without it")
        if before.relations != data.relations:
            raise InputError(f"warm=true needs the types of edge that {old_run.path} has; refit without it")
        if data.features is None:  # otherwise no weight belongs to a node
            super().check_warm_start(before, data, old_run)
