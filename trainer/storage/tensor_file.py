"""Save and load tensors in safetensors files.

A file's metadata has two entries: "note", which is any JSON value that the caller wants to keep with the tensors, and
"crc32", a checksum of the note and of each tensor in the order of their names.
"""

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


def add_tensor_heading(name: str, dtype: torch.dtype, shape: Sequence[int], checksum: int) -> int:
    """Return the running CRC-32 `checksum`, continued over a tensor's name, type and shape."""
    return zlib.crc32(f"{name} {str(dtype)} {list(shape)}".encode(), checksum)


def tensor_bytes(tensor: Tensor) -> memoryview:
    """Return the raw bytes of a contiguous, non-empty CPU tensor, without a copy."""
    return tensor.reshape(-1).view(torch.uint8).numpy().data


def _checksum(tensors: dict[str, Tensor], note_json: str) -> str:
    checksum = zlib.crc32(note_json.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = add_tensor_heading(name, tensor.dtype, tensor.shape, checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor_bytes(tensor), checksum)
    return str(checksum)


def save_tensors(path: Path, tensors: dict[str, Tensor], note: Any = None) -> None:
    """Write named tensors, from any device, to a safetensors file with a checksum. The write is atomic.

    `note` is any JSON value to store with them, such as the progress of training.
    """
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    note_json = json.dumps(note)
    # safetensors refuses tensors that share memory, as tied weights do. So all but one of them are copied.
    owners = {tensor.untyped_storage().data_ptr(): name for name, tensor in tensors.items()}
    tensors = {name: tensor if name in owners.values() else tensor.clone() for name, tensor in tensors.items()}
    with replacing(path) as temporary:
        mode = temporary.stat().st_mode
        metadata = {"note": note_json, "crc32": _checksum(tensors, note_json)}
        try:
            safetensors.torch.save_file(tensors, temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from None  # which `replacing` reports with the file's name
        temporary.chmod(mode)  # safetensors may have made the file anew, with other permissions


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Read a file that `save_tensors` wrote. Return its tensors by name, on the CPU, and its JSON note.

    Raises:
        InputError: If the file is damaged or does not match its checksum.
    """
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
    """Return the JSON note of a file that `save_tensors` wrote, without loading the tensors or testing the checksum."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            return json.loads(metadata["note"])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def load_weights(model: torch.nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    """Load the state dict `weights` into `model`. If it does not fit, raise InputError, naming its file `path`."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        reason = " ".join(str(error).split())  # on one line
        raise InputError(f"{path} does not fit the run's config: {reason}") from None
