"""The file of a saved graph: safetensors with the edges, the sizes, a format version and a checksum."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

FORMAT = 1


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in ("src", "dst", "sizes"):
        digest.update(tensors[name].numpy().data)
    return digest.hexdigest()


def write(path: Path, tensors: dict[str, Tensor]) -> None:
    """A file that is already there is replaced only by a whole new one."""
    content = safetensors.torch.save(tensors, {"ops_ascend.Graph": str(FORMAT), "sha256": _checksum(tensors)})
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise FileNotFoundError(f"path {path} is not a file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  # not a dict
        version = int(metadata["ops_ascend.Graph"])
        intact = version > FORMAT or metadata["sha256"] == _checksum(tensors)
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise ValueError(f"path {path} is damaged or is not a saved graph: {error}") from None
    if version > FORMAT:
        raise ValueError(f"path {path} has format {version}, but this version reads up to {FORMAT}; upgrade gnn-ascend")
    if not intact:
        raise ValueError(f"path {path} is damaged: its checksum does not match")
    return tensors
