"""The base of ranking models that propagate one table of embeddings, which ranks may shard."""

from __future__ import annotations

from typing import ClassVar, cast

from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.errors import InputError
from gnn_ascend.models.core.recommenders import RankingModel
from gnn_ascend.models.layers.propagation import Propagation, WholeGraph


class GraphEmbeddingModel(RankingModel):
    """A ranking model with an embedding for each node of the graph of interactions and relations.

    The nodes are the users, then the items, then any others that relations name. Under several ranks each rank has
    only a shard of the embeddings, and `loss` gets a part of the batch. A subclass that reads vectors only through
    `self.propagation` needs to know nothing of that.

    Attributes:
        shards: the values of `train.shard` that the class supports: "width" splits the embeddings by columns, and
            "rows" by nodes. Set ("width",) if its loss needs the whole `graph`, and () if it reads `embedding`.
        propagation: what propagates the embeddings over the graph, on one rank or several.
        has_relations: whether relations add edges to the graph.
    """

    shards: ClassVar[tuple[str, ...]] = ("width", "rows")

    def __init__(self, num_users: int, num_items: int, users: Tensor, items: Tensor, dim: int, init_std: float) -> None:
        """Build the graph, and draw the (nodes, dim) embeddings from N(0, init_std²)."""
        super().__init__()
        self.num_users = num_users
        self.num_items = num_items
        self.dim = dim
        propagation = self.model_data.propagation or WholeGraph(num_users, num_items, users, items)
        table = propagation.new_table(dim, init_std)

        network = self.model_data.network
        self.has_relations = network is not None and len(network.relations) > 0
        self.num_nodes = num_users + num_items
        if network is not None and self.has_relations:
            table = propagation.add_relations(network, table, init_std)
            self.num_nodes += network.others
        self.set_shard(propagation, table)

    def set_shard(self, propagation: Propagation, table: Tensor) -> None:
        """Replace the model's embeddings by this rank's shard of them, as a new trainable parameter.

        Args:
            propagation: the object that propagates such a shard over the graph, with any exchanges between ranks.
            table: this rank's shard of the (nodes, dim) embeddings. On one rank it is the whole table.
        """
        self.propagation = propagation
        # The weights are stored under the name "embedding", which the property of that name would refuse to set.
        self._parameters["embedding"] = nn.Parameter(table)
        self.first_user = propagation.users.start

    @property
    def local_embedding(self) -> Tensor:
        """This rank's shard of the embeddings, to pass to `propagation`. On one rank it is the whole table."""
        return cast(Tensor, self._parameters["embedding"])

    @property
    def embedding(self) -> Tensor:
        """The whole (nodes, dim) table of embeddings. Raises InputError if ranks shard it."""
        if self.propagation.splits_table:
            raise InputError(
                f"{type(self).__name__} reads self.embedding, of which each rank has only a part. "
                "Use self.lookup, or set shards = () in the class"
            )
        return self.local_embedding

    @property
    def graph(self) -> ops.Graph:
        """The whole graph, with each edge in both directions. Raises InputError if ranks shard it."""
        return self._whole_graph().graph

    @graph.setter
    def graph(self, graph: ops.Graph) -> None:
        """Replace the graph that the embeddings are propagated over. Raises InputError if ranks shard it."""
        self._whole_graph().graph = graph

    def _whole_graph(self) -> WholeGraph:
        if not isinstance(self.propagation, WholeGraph):
            raise InputError(f'{type(self).__name__} needs the whole graph; set shards = ("width",) in the class')
        return self.propagation

    def rows(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        """Turn a batch's user and item indices into node ids of the graph, in which the items follow the users.

        Args:
            users, items: (batch,) the indices of user-item pairs.
            negatives: (batch,) a negative item for each pair, or None.

        Returns:
            (batch, 2) node ids of each user and item, or (batch, 3) with the negative item last.
        """
        columns = [users, items] if negatives is None else [users, items, negatives]
        first_nodes = [0, self.num_users, self.num_users]
        return self.propagation.nodes_of(columns, first_nodes[: len(columns)])

    def users_and_items(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Split the nodes' vectors into this rank's user vectors (users, dim) and all item vectors (num_items, dim).

        Args:
            vectors: (nodes, dim) propagated vectors of this rank's users, then of all items, then of this rank's other
                nodes.
        """
        num_users = len(self.propagation.users)
        return vectors[:num_users], vectors[num_users : num_users + self.num_items]

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        """Say that the rows of the parameter "embedding" are the users, the items and any other nodes.

        Returns:
            A dict from a parameter's name to the types of id along its first axis, in order, such as ("user", "item");
            () means that its rows are no ids. A warm refit (training on new data from old weights) matches rows by
            these ids.
        """
        return {"embedding": ("user", "item", "other") if self.has_relations else ("user", "item")}
