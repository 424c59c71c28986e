"""A task's tensors, to a file and from one. They are stored whole, so any number of ranks can load them."""

from __future__ import annotations

from collections import deque
from pathlib import Path
from typing import Any

from torch import Tensor

from gnn_ascend.data import disk
from gnn_ascend.errors import InputError
from trainer.parallel.rows import RowShards
from trainer.parallel.sharing import Sharing
from trainer.storage.run_folder import RunFolder
from trainer.storage.tensor_file import load_tensors, save_tensors
from trainer.storage.tensor_stream import Streamed, map_tensors, save_streamed
from trainer.tasks.base import Task
from trainer.tasks.rows.task import Rows


def _streamed(shards: RowShards, users: Tensor | None, items: Tensor | None) -> Streamed:
    sides = [(n, x) for n, x in ((shards.num_users, users), (shards.num_items, items)) if x is not None]
    return Streamed((sum(n for n, _ in sides), sides[0][1].shape[1]), shards.blocks(users, items))


def _as_it_is(tensor: Tensor) -> Streamed:
    return Streamed(tuple(tensor.shape), [tensor.detach().cpu().contiguous()])


def _through_the_first(shards: RowShards, path: Path, tables: dict[str, Streamed], note: Any) -> None:
    if shards.world.leads:
        save_streamed(path, tables, note)
    else:
        deque((block for _, table in sorted(tables.items()) for block in table.blocks), 0)


def save(sharing: Sharing, path: Path, tensors: dict[str, Tensor], note: Any = None) -> None:
    """A key is a name in the model, perhaps after a group and a slash. All ranks call it."""
    if isinstance(sharing, RowShards):
        tables = {key: _streamed(sharing, *sharing.sides(x)) if x.dim() else _as_it_is(x) for key, x in tensors.items()}
        _through_the_first(sharing, path, tables, note)
        return
    wholes = ((key, sharing.whole(x, key.split("/", 1)[-1] if note else key)) for key, x in sorted(tensors.items()))
    kept = {key: x.cpu() for key, x in wholes if sharing.world.leads}  # one at a time on the device
    if sharing.world.leads:
        save_tensors(path, kept, note)


def load(sharing: Sharing, path: Path) -> tuple[dict[str, Tensor], Any]:
    """This rank's part of each tensor of a checkpoint, on its device."""
    tensors, note = map_tensors(path) if isinstance(sharing, RowShards) else load_tensors(path)
    for key, tensor in tensors.items():
        if isinstance(sharing, RowShards) and tensor.dim() and len(tensor) != sharing.num_users + sharing.num_items:
            raise InputError(f"{path} does not fit the run's data: {key} has {len(tensor):,} rows")
        part = sharing.part(tensor, key.partition("/")[2])
        tensors[key] = part.to(sharing.world.device, copy=part is tensor)
        disk.release()
    return tensors, note


def save_model(task: Task, folder: RunFolder) -> None:
    """With rows also its vectors, since a loaded run could only compute them by holding the graph."""
    if task.world.leads:
        folder.vectors.unlink(missing_ok=True)
    save(task.sharing, folder.weights, task.model.state_dict())
    if not isinstance(task, Rows):
        return
    shards, (users, items, bias), folding = task.sharing, task.model.factors(), task.model.folding()
    tables = {"users": _streamed(shards, users, None), "items": _as_it_is(items), "bias": _as_it_is(bias)}
    if folding:
        tables["folded"] = _streamed(shards, None, folding.items)
        tables |= {} if folding.own is None else {"own": _streamed(shards, folding.own, None)}
    note = folding and {"power": folding.power, "normalised": folding.normalised}
    _through_the_first(shards, folder.vectors, tables, note)
