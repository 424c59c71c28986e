"""Start a model from an earlier run's weights, matched by id."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data import disk
from gnn_ascend.data.labels import index_of
from gnn_ascend.data.source import Data
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from gnn_ascend.models.base import Model
from trainer.parallel.sharing import Sharing, is_table
from trainer.storage.tensor_stream import map_tensors


class WarmStart:
    """Copies an earlier run's weights into a new model, matching the rows of its tables by id.

    Args:
        file: the earlier run's weights.
        before: the data that it was trained on.
        data: the new model's.
    """

    def __init__(self, file: Path, before: Data, data: Data) -> None:
        self.file = file
        self.old_ids = before.ids()
        old_others = {name: row for row, name in enumerate(before.others())}
        self.others = np.array([old_others.get(name, -1) for name in data.others()], int)
        self.sources = {}  # for each kind of id, each new id's old row, or -1
        for kind, names in data.ids().items():
            old_index = index_of(self.old_ids[kind])
            self.sources[kind] = np.array([old_index.get(name, -1) for name in names])
            kept = np.count_nonzero(self.sources[kind] >= 0)
            log.info(f"Warm start: {kept:,} {kind}s keep their weights, and {len(names) - kept:,} are new")

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        return map_tensors(self.file)[0]

    def _old_rows(self, kinds: tuple[str, ...]) -> Tensor:
        """For each row of a table of those kinds, its row in the old one, or -1."""
        starts = np.cumsum([0, *(len(self.old_ids[kind]) for kind in kinds[:-1])])
        sources = self.sources | {"other": self.others}
        rows = [
            np.where(sources[kind] < 0, -1, sources[kind] + start) for kind, start in zip(kinds, starts, strict=False)
        ]
        return torch.from_numpy(np.concatenate(rows))

    def _axis_of(self, name: str, new: Tensor, model: Model) -> tuple[str, ...]:
        """Whose rows a parameter holds, by how many it had and has."""
        old = self.weights[name]
        layouts = [(kind,) for kind in self.sources] + [("user", "item")] * ("user" in self.sources)
        fitting = [
            kinds
            for kinds in layouts
            if (old.shape[:1], new.shape[:1])
            == tuple((sum(len(x[kind]) for kind in kinds),) for x in (self.old_ids, self.sources))
        ]
        if any(not torch.equal(self._old_rows(kinds), self._old_rows(fitting[0])) for kinds in fitting[1:]):
            raise InputError(
                f"warm=true cannot tell whose rows {name} holds; say it in {type(model).__name__}.id_axes()"
            )
        return fitting[0] if fitting else ()

    def matched(self, name: str, kinds: tuple[str, ...]) -> tuple[Tensor, Tensor]:
        """The new rows that have an old one, and what the old tensor `name` held for them."""
        rows = self._old_rows(kinds)
        return (rows >= 0).nonzero().squeeze(1), self.weights[name][rows[rows >= 0]]

    @torch.no_grad()
    def apply(self, model: Model, sharing: Sharing) -> None:
        """Only parameters are taken over. Buffers follow from the new data."""
        stated = model.id_axes()
        for name, new in model.named_parameters():
            old = self.weights.get(name)
            kinds = () if old is None else stated[name] if name in stated else self._axis_of(name, new, model)
            split = sharing.splits_table and is_table(name, new)
            kinds = kinds or ("user", "item") * split
            if old is None or old.shape[bool(kinds) :] != new.shape[bool(kinds) :]:
                raise InputError(
                    f"warm=true cannot match {name} to the old weights: its shape has changed; refit without it"
                )
            if not kinds:
                new.copy_(old)
                continue
            sources = self._old_rows(kinds)
            sources = sharing.part(sources.unsqueeze(1) + 1).squeeze(1) - 1 if split else sources
            for rows, theirs in zip(new.split(2**14), sources.split(2**14), strict=True):
                rows[theirs >= 0] = old[theirs[theirs >= 0]]
                disk.release()
