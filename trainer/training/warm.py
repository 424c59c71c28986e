"""Start a model from an earlier run's weights, matched by id."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data import disk
from gnn_ascend.data.labels import index_of
from gnn_ascend.data.network import Network
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Data
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from gnn_ascend.models.base import Model
from trainer.parallel.sharing import Sharing, is_table
from trainer.run_folder import RunFolder
from trainer.storage.tensor_stream import map_tensors


def _ids(data: Data) -> dict[str, list[str]]:
    return {"node": data.node_ids} if isinstance(data, Nodes) else {"user": data.user_ids, "item": data.item_ids}


class WarmStart:
    def __init__(self, folder: RunFolder, data: Data) -> None:
        before = folder.data()
        if isinstance(before, Nodes) and isinstance(data, Nodes) and data.outputs and before.classes != data.classes:
            raise InputError(f"warm=true needs the classes that {folder.path} has; refit without it")
        if isinstance(before, Nodes) and isinstance(data, Nodes) and before.relations != data.relations:
            raise InputError(f"warm=true needs the types of edge that {folder.path} has; refit without it")
        self.file, self.old_ids, self.sources = folder.weights, _ids(before), {}
        others = {
            name: number for number, name in enumerate(before.others() if isinstance(before, Network | Nodes) else ())
        }
        self.others = np.array(
            [others.get(x, -1) for x in (data.others() if isinstance(data, Network | Nodes) else ())], int
        )
        for kind, names in _ids(data).items():
            index = index_of(self.old_ids[kind])
            self.sources[kind] = found = np.array([index.get(name, -1) for name in names])
            log.info(
                f"Warm start: {(found >= 0).sum():,} {kind}s keep their weights, and {(found < 0).sum():,} are new"
            )
        has_features = isinstance(data, Nodes) and data.features is not None
        if not has_features and all(rows.max() < 0 for rows in self.sources.values()):
            kind, names = next(iter(_ids(data).items()))
            raise InputError(
                f"warm=true finds no {' and no '.join(self.sources)} in common: the data has the {kind} {names[0]!r}, "
                f"and {folder.path} has {self.old_ids[kind][0]!r}. Refit without it"
            )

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
