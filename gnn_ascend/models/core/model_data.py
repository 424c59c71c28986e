"""What a model is given beyond its constructor's arguments."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.models.core.histories import UserEvents

if TYPE_CHECKING:
    from gnn_ascend.models.layers.propagation import Propagation


class NetworkEdges(NamedTuple):
    """User-item interactions and side relations as one graph. Its nodes are the users, the items, then all others.

    Attributes:
        others: the number of nodes that only relations name, such as genres.
        pairs: (pairs, 2) each training pair's user index and item index.
        relations: (related pairs, 2) the node ids of each related pair, listed once.
        starts: for each meta-path, the type that it starts from: "user" or "item".
    """

    num_users: int
    others: int
    pairs: Tensor
    relations: Tensor
    starts: list[str]

    @property
    def interactions(self) -> Tensor:
        """The training pairs as (pairs, 2) node ids, in which an item's id is `num_users` + its index."""
        return self.pairs + torch.tensor([0, self.num_users])


class NodeTypes(NamedTuple):
    """The sizes of a heterogeneous graph. Its nodes are those of the type to predict, then those of other types.

    Attributes:
        relations: the number of edge types, with the reversed ones.
        others: the number of nodes of other types.
        featureless: how many nodes of the other types have no features. Those nodes come last.
        has_features: whether the type to predict has features.
    """

    relations: int
    others: int
    featureless: int
    has_features: bool


class Sequences(Protocol):
    """The training interactions as a sequential model reads them: in order of time, and with repeats kept.

    `blocks()` yields them as `UserEvents`, which are arrays of each interaction's user, item, time and weight.
    `counts()` returns each item's number of interactions, (num_items,).
    """

    def blocks(self) -> Iterator[UserEvents]:
        """Yield all interactions, sorted by user and time, in blocks of whole users. `places` holds user indices."""

    def counts(self) -> np.ndarray:
        """Return each item's number of interactions, (num_items,), weighted if the log has weights."""


@dataclass(frozen=True)
class ModelData:
    """Everything that a model may need beyond its constructor's arguments. A model finds it in `self.model_data`.

    It is there from the constructor's first line on. A field is None where the data lacks it, where the model's
    `uses` does not ask for it, and in a model that was built without the trainer.

    Attributes:
        network: the log's relations, for a model that uses "relations" or "metapaths".
        item_weights: (num_items,) each item's weighted number of training interactions, if the log has weights.
        sequences: the interactions in order of time, for a model that uses "sequences".
        node_types: the sizes of the graph's types, for a node model that uses "types".
        propagation: for a `GraphEmbeddingModel`, this rank's part of the graph under `train.shard=rows`.
        num_edge_features: the width of the edges' features, for a node model that uses "edge features"; else 0.
    """

    network: NetworkEdges | None = None
    item_weights: Tensor | None = None
    sequences: Sequences | None = None
    node_types: NodeTypes | None = None
    propagation: Propagation | None = None
    num_edge_features: int = 0
