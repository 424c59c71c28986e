"""Save and load the final vectors of a run with `train.shard=rows`.

A loaded run serves from these vectors, since its model could only compute them by holding the whole graph.
"""

from __future__ import annotations

from pathlib import Path

import torch

from gnn_ascend.models.base import Model, Ranker
from gnn_ascend.models.scorers import DotProduct, Folding
from gnn_ascend.models.signals.inputs import TransitionTable
from trainer.parallel.rows import RowShards
from trainer.storage.tensor_stream import StreamedTensor, map_tensors


def save_vectors(path: Path, model: Ranker, shards: RowShards) -> None:
    """Write a row-sharded model's vectors, biases, transitions and fold-in tables to one file. All ranks must call it.

    Nothing is written if the model's scores are more than dot products. Such a model is rebuilt when it is loaded.

    Args:
        shards: says which users each rank owns, and joins the ranks' rows while it writes.
    """
    scorer = model.scorer()
    factors = scorer.factors() if scorer.is_dot_product else None
    if factors is None:
        return
    user_vectors, item_vectors, item_biases = factors
    folding = model.folding()
    transitions = model.links()

    replicated = {"items": item_vectors, "bias": item_biases}  # every rank has these whole
    sharded = {"users": user_vectors}  # each rank has only its own users' rows of these
    if transitions is not None:
        linked_items, link_weights = transitions
        replicated["linked_items"] = torch.from_numpy(linked_items)
        replicated["link_weights"] = torch.from_numpy(link_weights)
    folding_settings = None
    if folding is not None:
        folding_settings = {"power": folding.power, "normalised": folding.normalised}
        replicated["folded"] = folding.items
        if folding.own is not None:
            sharded["own"] = folding.own
        if folding.others is not None:
            sharded["other_sums"], sharded["other_counts"] = folding.others

    tables = {name: StreamedTensor.of(tensor) for name, tensor in replicated.items()}
    for name, tensor in sharded.items():
        tables[name] = shards.streamed([(tensor, shards.owned[0])])
    shards.save_streamed(path, tables, folding_settings)


class StoredVectors(Ranker):
    """Stands in for a trained ranking model in a loaded run, by serving from its saved user and item vectors.

    Item vectors are copied to the device. User vectors are memory-mapped, and read only when they are asked for.

    Args:
        model: the trained model's class.
        path: the file of vectors that a run with `train.shard=rows` wrote.
    """

    def __init__(self, path: Path, model: type[Model], device: torch.device) -> None:
        super().__init__()
        self.tables, self.folding_settings = map_tensors(path)
        self.name = model.__name__
        self.uses = model.uses
        self.items = self.tables["items"].to(device, copy=True)
        self.bias = self.tables["bias"].to(device, copy=True)

    def scorer(self) -> DotProduct:
        """Return a scorer that ranks by the dot products of the stored vectors, plus the item biases."""
        return DotProduct((self.tables["users"], self.items, self.bias), self.folding, self.name)

    def links(self) -> TransitionTable | None:
        """Return the stored table of which items follow which, or None if the trained model had none."""
        if "linked_items" not in self.tables:
            return None
        return TransitionTable(self.tables["linked_items"].numpy(), self.tables["link_weights"].numpy())

    def folding(self) -> Folding | None:
        """Return the stored rule that makes a user's vector from new interactions (fold-in), or None if none."""
        if self.folding_settings is None:
            return None
        tables = self.tables
        others = (tables["other_sums"], tables["other_counts"]) if "other_sums" in tables else None
        return Folding(tables["folded"], **self.folding_settings, own=tables.get("own"), others=others)
