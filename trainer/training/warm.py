"""Start a model from an earlier run's weights, matched by id (a warm start)."""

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

COPY_BLOCK_ROWS = 2**14  # the old weights are mapped from their file, and only a block of them is in memory at a time
# The types of id along a tensor's rows, such as ("user", "item") for all users and then all items. () is none.
IdTypes = tuple[str, ...]


def warm_epochs(epochs: int) -> int:
    """Return how many epochs to train from the weights of a model that took `epochs`: a third, and at least one."""
    return max(1, epochs // 3)


class WarmStart:
    """Copies an earlier run's weights into a new model, matching the rows of embedding tables by id.

    Args:
        file: the earlier run's weights.
        before: the data that the earlier run was trained on.
        data: the new model's data.
    """

    def __init__(self, file: Path, before: Data, data: Data) -> None:
        self.file = file
        self.old_ids = before.ids()
        # For each type of id, and for the other nodes that relations name: each new id's old index, or -1.
        self.old_indices = {}
        old_others = {name: index for index, name in enumerate(before.others())}
        self.old_other_indices = np.array([old_others.get(name, -1) for name in data.others()], int)
        for id_type, ids in data.ids().items():
            old_index = index_of(self.old_ids[id_type])
            self.old_indices[id_type] = np.array([old_index.get(name, -1) for name in ids])
            kept = np.count_nonzero(self.old_indices[id_type] >= 0)
            log.info(f"Warm start: {kept:,} {id_type}s keep their weights, and {len(ids) - kept:,} are new")

    @cached_property
    def old_weights(self) -> dict[str, Tensor]:
        """The earlier run's tensors by name, memory-mapped from its weights file."""
        return map_tensors(self.file)[0]

    def _old_rows(self, id_types: IdTypes) -> Tensor:
        """Return, for each row of a new table of those id types, its row in the old table, or -1."""
        old_indices = self.old_indices | {"other": self.old_other_indices}
        old_starts = np.cumsum([0, *(len(self.old_ids[id_type]) for id_type in id_types[:-1])])
        sections = []
        for id_type, old_start in zip(id_types, old_starts, strict=False):
            indices = old_indices[id_type]
            sections.append(np.where(indices < 0, -1, indices + old_start))
        return torch.from_numpy(np.concatenate(sections))

    def _infer_id_types(self, name: str, new: Tensor, model: Model) -> IdTypes:
        """Return the id types along a parameter's rows, judged by its old and new numbers of rows."""
        old = self.old_weights[name]
        candidates: list[IdTypes] = [(id_type,) for id_type in self.old_indices]
        if "user" in self.old_indices:
            candidates.append(("user", "item"))
        fitting = []
        for id_types in candidates:
            old_count = sum(len(self.old_ids[id_type]) for id_type in id_types)
            new_count = sum(len(self.old_indices[id_type]) for id_type in id_types)
            if old.shape[:1] == (old_count,) and new.shape[:1] == (new_count,):
                fitting.append(id_types)
        if not fitting:
            return ()
        # Several may fit, as with equally many users and items. That matters only if they match rows differently.
        for id_types in fitting[1:]:
            if not torch.equal(self._old_rows(id_types), self._old_rows(fitting[0])):
                raise InputError(
                    f"warm=true cannot tell whose rows {name} holds; say it in {type(model).__name__}.id_axes()"
                )
        return fitting[0]

    def matched_rows(self, name: str, id_types: IdTypes) -> tuple[Tensor, Tensor]:
        """Return the indices of a new table's rows whose ids the earlier run had, and those rows' old values.

        Args:
            name: the tensor's name in the earlier run's weights.
            id_types: the types of id along its rows, such as ("user", "item").
        """
        old_rows = self._old_rows(id_types)
        is_known = old_rows >= 0
        return is_known.nonzero().squeeze(1), self.old_weights[name][old_rows[is_known]]

    @torch.no_grad()
    def apply(self, model: Model, sharing: Sharing) -> None:
        """Overwrite the model's parameters with the earlier run's. Rows of new ids keep their initial values.

        Buffers are left alone, since they follow from the new data. `sharing` says which rows this rank holds.

        Raises:
            InputError: if a parameter is new, or has changed its shape other than by rows of ids.
        """
        declared_id_types = model.id_axes()
        for name, new in model.named_parameters():
            old = self.old_weights.get(name)
            if old is None:
                raise _shape_error(name)
            if name in declared_id_types:
                id_types = declared_id_types[name]
            else:
                id_types = self._infer_id_types(name, new, model)
            is_sharded = sharing.splits_table and is_table(name, new)
            if is_sharded and not id_types:  # a shard's number of rows says nothing of its ids
                id_types = ("user", "item")

            if not id_types:
                if old.shape != new.shape:
                    raise _shape_error(name)
                new.copy_(old)
                continue
            if old.shape[1:] != new.shape[1:]:
                raise _shape_error(name)
            old_rows = self._old_rows(id_types)
            if is_sharded:  # `part` pads with 0, which the shift by 1 turns into -1
                old_rows = sharing.part(old_rows.unsqueeze(1) + 1).squeeze(1) - 1
            _copy_known_rows(new, old, old_rows)


def _shape_error(name: str) -> InputError:
    return InputError(f"warm=true cannot match {name} to the old weights: its shape has changed; refit without it")


def _copy_known_rows(new: Tensor, old: Tensor, old_rows: Tensor) -> None:
    """Set `new[i] = old[old_rows[i]]` wherever `old_rows[i]` is not -1."""
    for block, block_old_rows in zip(new.split(COPY_BLOCK_ROWS), old_rows.split(COPY_BLOCK_ROWS), strict=True):
        is_known = block_old_rows >= 0
        block[is_known] = old[block_old_rows[is_known]]
        disk.release()
