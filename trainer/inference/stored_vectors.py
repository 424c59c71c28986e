"""The vectors that a run with `train.shard=rows` saved. They stand in for its model, which needs the whole graph."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from gnn_ascend.models.base import Folding, Ranker
from trainer.storage.tensor_stream import map_tensors


class StoredVectors(Ranker):
    """Users' vectors stay in the file until they are asked for."""

    def __init__(self, path: Path, device: torch.device) -> None:
        super().__init__()
        self.tables, self.note = map_tensors(path)
        self.items, self.bias = (self.tables[name].to(device, copy=True) for name in ("items", "bias"))

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.tables["users"], self.items, self.bias

    def folding(self) -> Folding | None:
        return self.note and Folding(self.tables["folded"], **self.note, own=self.tables.get("own"))
