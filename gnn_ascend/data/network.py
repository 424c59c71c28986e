"""Interactions within a heterogeneous network, which adds nodes and relations such as genres, cities and friends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.checks import checked_ids, checked_pairs
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.metapaths import require_round_trip
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.errors import InputError


@dataclass
class Network(Interactions):
    """User-item interactions together with relations between node types: a heterogeneous information network.

    Each node type numbers its nodes from 0. A node that is not in `user_ids` or `item_ids` is auxiliary: it only passes
    messages. That holds for every genre or city, and for any "user" or "item" whose index is past those lists.

    Attributes:
        relations: the (n, 2) index pairs of each relation. A name such as "item-genre" gives the columns' node types.
        sizes: the number of nodes of each type.
        metapaths: the node types that each meta-path visits, such as ["item", "genre", "item"].
        other_ids: the ids of the auxiliary nodes of each type. A warm start finds their weights by these ids,
            or else by their indices.
        held_relations: for a relation between users and items, the pairs that were removed from it because they are
            validation or test pairs.
    """

    relations: dict[str, np.ndarray] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    metapaths: list[list[str]] = field(default_factory=list)
    other_ids: dict[str, list[str]] = field(default_factory=dict, kw_only=True)
    held_relations: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)

    def checked(self) -> Self:
        """Return a copy with sorted splits, after validating the interactions, the relations and the meta-paths.

        Raises InputError for an unknown node type, an index past its type's number of nodes, an id that is listed
        twice, or a meta-path that is not a round trip from users or items along the relations.
        """
        data = super().checked()
        data.sizes = {"user": data.num_users, "item": data.num_items}
        data.sizes |= {node_type: int(size) for node_type, size in self.sizes.items()}
        if data.sizes["user"] < data.num_users or data.sizes["item"] < data.num_items:
            raise InputError(f"the dataset's sizes {data.sizes} must count all of its user_ids and item_ids")

        data.relations = {}
        for name, pairs in self.relations.items():
            node_types = name.split("-")
            if len(node_types) != 2 or not set(node_types) <= set(data.sizes):
                raise InputError(f"the dataset's relation {name} must join two of the types in its sizes, as in a-b")
            limits = [data.sizes[node_type] for node_type in node_types]
            data.relations[name] = checked_pairs(f"relation {name}", pairs, limits)

        data.other_ids = {node_type: checked_ids("other_ids", ids) for node_type, ids in self.other_ids.items()}
        auxiliary = data._auxiliary_indices()
        for node_type, ids in data.other_ids.items():
            if len(ids) != len(auxiliary.get(node_type, ())):
                raise InputError(
                    f"the dataset's other_ids must have an id for each {node_type} that only relations name"
                )

        data.metapaths = [list(path) for path in self.metapaths]
        type_pairs = [name.split("-") for name in ("user-item", *data.relations)]
        for path in data.metapaths:
            require_round_trip(path, type_pairs)
        return data

    def _move_to_train(self, splits: Sequence[str], scratch: Path | None) -> Self:
        """Move the splits to training, and give the relations back the pairs that are no longer held out."""
        data = super()._move_to_train(splits, scratch)
        data.relations = dict(self.relations)
        data.held_relations = {}
        for name, pairs in self.held_relations.items():
            user_item_pairs = pairs if name == "user-item" else pairs[:, ::-1]
            is_still_held = contains(data.test, user_item_pairs)
            data.relations[name] = distinct_pairs(self.relations[name], pairs[~is_still_held])
            data.held_relations[name] = pairs[is_still_held]
        return data

    def whole(self, scratch: Path | None = None) -> Self:
        """Return a copy in which all user-item pairs are in the training split, to train again on all data.

        A relation between users and items gets back the validation and test pairs that were removed from it.

        Args:
            scratch: a folder in which to keep the new split as a memory-mapped file. None keeps it in memory.
        """
        data = super().whole(scratch)
        data.sizes = dict(data.sizes)
        data.sizes["user"] += len(self.later_user_ids)
        data.sizes["item"] += len(self.later_item_ids)
        return data

    def edges(self, start: str, end: str) -> np.ndarray:
        """Return the (n, 2) index pairs that lead from the node type `start` to the node type `end`.

        These are the edges of one step of a meta-path. They come from the training interactions and the relations,
        in either direction, and never from held-out pairs.
        """
        relations = [("user-item", self.train), *self.relations.items()]
        forward = [pairs for name, pairs in relations if name == f"{start}-{end}"]
        backward = [pairs[:, ::-1] for name, pairs in relations if name == f"{end}-{start}"]
        return np.concatenate(forward + backward)

    def _auxiliary_indices(self) -> dict[str, range]:
        """Return, for each node type, the indices of the nodes that are not in `user_ids` or `item_ids`."""
        first_indices = {"user": self.num_users, "item": self.num_items}
        return {node_type: range(first_indices.get(node_type, 0), size) for node_type, size in self.sizes.items()}

    def others(self) -> list[str]:
        """Return a name "TYPE-ID", such as "genre-Comedy", for each node that is not in `user_ids` or `item_ids`."""
        names = []
        for node_type, indices in self._auxiliary_indices().items():
            names += [f"{node_type}-{node}" for node in self.other_ids.get(node_type, indices)]
        return names

    def relation_edges(self) -> np.ndarray:
        """Return all relations, such as item-genre, as the undirected edges of one graph, without self-loops.

        That graph numbers the users first, then the items, then all other nodes, such as genres, type after type. The
        user-item interactions are not included.

        Returns:
            Sorted, distinct (n, 2) pairs of node indices, the lower index first.
        """
        global_indices = {}
        next_index = self.num_users + self.num_items
        for node_type, auxiliary in self._auxiliary_indices().items():
            offset = self.num_users if node_type == "item" else 0
            main_nodes = offset + np.arange(auxiliary.start)  # empty, except for users and items
            auxiliary_nodes = next_index + np.arange(len(auxiliary))
            global_indices[node_type] = np.concatenate([main_nodes, auxiliary_nodes])
            next_index += len(auxiliary)

        edges_by_relation = []
        for name, pairs in self.relations.items():
            first_type, second_type = name.split("-")
            ends = np.stack([global_indices[first_type][pairs[:, 0]], global_indices[second_type][pairs[:, 1]]], 1)
            ends.sort(axis=1)
            edges_by_relation.append(ends)
        edges = distinct_pairs(self.train[:0], *edges_by_relation)  # the empty part is for data without relations
        return edges[edges[:, 0] != edges[:, 1]]
