"""Safetensors files with a checksum and a note in JSON."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from gnn_ascend.errors import InputError
from trainer.storage.files import replacing


def summed_heading(name: str, dtype: torch.dtype, shape: Sequence[int], total: int) -> int:
    return zlib.crc32(f"{name} {str(dtype)} {list(shape)}".encode(), total)


def _checksum(tensors: dict[str, Tensor], note: str) -> str:
    total = zlib.crc32(note.encode())
    for name, tensor in sorted(tensors.items()):
        total = summed_heading(name, tensor.dtype, tensor.shape, total)
        total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total) if tensor.numel() else total
    return str(total)


def save_tensors(path: Path, tensors: dict[str, Tensor], note: Any = None) -> None:
    tensors, text = {name: x.detach().cpu().contiguous() for name, x in tensors.items()}, json.dumps(note)
    # safetensors refuses tensors that share memory, as tied weights do.
    owners = {x.untyped_storage().data_ptr(): name for name, x in tensors.items()}
    tensors = {name: x if name in owners.values() else x.clone() for name, x in tensors.items()}
    with replacing(path) as partial:
        mode = partial.stat().st_mode
        try:
            safetensors.torch.save_file(tensors, partial, {"note": text, "crc32": _checksum(tensors, text)})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from None
        partial.chmod(mode)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  # not a dict
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if metadata.get("crc32") != _checksum(tensors, metadata.get("note", "")):
        raise InputError(f"{path} is damaged: its checksum does not match")
    return tensors, json.loads(metadata["note"])


def read_note(path: Path) -> Any:
    """Unchecked; loading the tensors checks it too."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return json.loads((file.metadata() or {})["note"])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def load_weights(model: torch.nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    """`weights` came from `path`."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the run's config: {' '.join(str(error).split())}") from None
