"""The vectors that a run with `train.shard=rows` saves. They stand in for its model, which needs the whole graph."""

from __future__ import annotations

from pathlib import Path

import torch

from gnn_ascend.models.base import Model, Ranker
from gnn_ascend.models.scorers import DotProduct, Folding
from gnn_ascend.models.signals.transitions import TransitionTable
from trainer.parallel.rows import RowShards
from trainer.storage.tensor_stream import Streamed, map_tensors


def save_vectors(path: Path, model: Ranker, shards: RowShards) -> None:
    """All ranks call it. A model whose scores are more than its vectors' saves none, and is built when it is loaded."""
    scorer = model.scorer()
    if not (scorer.is_dot_product and (factors := scorer.factors())):
        return
    folding, of_users, whole = model.folding(), {"users": factors[0]}, {"items": factors[1], "bias": factors[2]}
    if (links := model.links()) is not None:
        whole |= dict(zip(("linked_items", "link_weights"), map(torch.from_numpy, links), strict=True))
    if folding:
        whole["folded"] = folding.items
        of_users |= {} if folding.own is None else {"own": folding.own}
        of_users |= dict(zip(("other_sums", "other_counts"), folding.others or (), strict=False))
    tables = {name: Streamed.of(x) for name, x in whole.items()} | {
        name: shards.streamed([(x, shards.owned[0])]) for name, x in of_users.items()
    }
    shards.save_streamed(path, tables, folding and {"power": folding.power, "normalised": folding.normalised})


class StoredVectors(Ranker):
    """Users' vectors stay in the file until they are asked for."""

    def __init__(self, path: Path, model: type[Model], device: torch.device) -> None:
        super().__init__()
        (self.tables, self.note), self.name = map_tensors(path), model.__name__
        self.uses = model.uses
        self.items, self.bias = (self.tables[name].to(device, copy=True) for name in ("items", "bias"))

    def scorer(self) -> DotProduct:
        return DotProduct((self.tables["users"], self.items, self.bias), self.folding, self.name)

    def links(self) -> TransitionTable | None:
        tables = self.tables
        return (
            TransitionTable(tables["linked_items"].numpy(), tables["link_weights"].numpy())
            if "linked_items" in tables
            else None
        )

    def folding(self) -> Folding | None:
        tables = self.tables
        others = (tables["other_sums"], tables["other_counts"]) if "other_sums" in tables else None
        return self.note and Folding(tables["folded"], **self.note, own=tables.get("own"), others=others)
