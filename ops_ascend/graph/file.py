"""The file format of a saved graph.

It is a safetensors file with the tensors "src", "dst" and "sizes". Its metadata has a format version and a checksum.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

FORMAT_VERSION = 1
_VERSION_KEY = "ops_ascend.Graph"


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in ("src", "dst", "sizes"):
        digest.update(tensors[name].numpy().data)
    return digest.hexdigest()


def write(path: Path, tensors: dict[str, Tensor]) -> None:
    """Write a graph to `path` as a safetensors file with a checksum. An old file stays until the new one is whole.

    Args:
        path: The file to write.
        tensors: CPU tensors under three keys: "src" and "dst", the (num_edges,) node ids at the ends of each edge,
            and "sizes", which is [num_src, num_dst].
    """
    metadata = {_VERSION_KEY: str(FORMAT_VERSION), "sha256": _checksum(tensors)}
    content = safetensors.torch.save(tensors, metadata)
    partial_path = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        partial_path.write_bytes(content)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def read(path: Path) -> dict[str, Tensor]:
    """Read a saved graph's tensors from the safetensors file `path`, and verify their checksum.

    Returns:
        CPU tensors under three keys: "src" and "dst", the (num_edges,) node ids at the ends of each edge, and
        "sizes", which is [num_src, num_dst].

    Raises:
        FileNotFoundError: If `path` is not a file.
        ValueError: If the file is damaged, is not a saved graph, or has a newer format.
    """
    if not path.is_file():
        raise FileNotFoundError(f"path {path} is not a file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  # not a dict
        version = int(metadata[_VERSION_KEY])
        # A newer format may have other tensors, so its checksum is not computed.
        checksum_matches = version <= FORMAT_VERSION and metadata["sha256"] == _checksum(tensors)
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise ValueError(f"path {path} is damaged or is not a saved graph: {error}") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"path {path} has format {version}, but this version reads up to {FORMAT_VERSION}; upgrade gnn-ascend"
        )
    if not checksum_matches:
        raise ValueError(f"path {path} is damaged: its checksum does not match")
    return tensors
