"""The base classes that a model subclasses, and the types that they take. Import them from here."""

from gnn_ascend.models.core.graph_embedding import GraphEmbeddingModel
from gnn_ascend.models.core.model import Losses, Model
from gnn_ascend.models.core.model_data import ModelData, NetworkEdges, NodeTypes, Sequences
from gnn_ascend.models.core.node_model import NodeArguments, NodeModel
from gnn_ascend.models.core.recommenders import (
    BlendedModel,
    HistoryModel,
    Ranker,
    RankingArguments,
    RankingModel,
    RatingArguments,
    RatingModel,
)
from gnn_ascend.models.scorers import Folding

__all__ = [
    "BlendedModel",
    "Folding",
    "GraphEmbeddingModel",
    "HistoryModel",
    "Losses",
    "Model",
    "ModelData",
    "NetworkEdges",
    "NodeArguments",
    "NodeModel",
    "NodeTypes",
    "Ranker",
    "RankingArguments",
    "RankingModel",
    "RatingArguments",
    "RatingModel",
    "Sequences",
]
