"""Write and read the files of `tensor_file` for tensors that are too large for any one process's memory.

They are written a block at a time, and read by memory-mapping. The safetensors library can do neither, so this module
follows the format itself: the header's length as a little-endian integer, the JSON header, and the tensors' bytes.
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import torch
from torch import Tensor

from gnn_ascend.data import disk
from gnn_ascend.errors import InputError
from trainer.storage.files import replacing
from trainer.storage.tensor_file import add_tensor_heading, tensor_bytes

_DTYPES_BY_CODE = {
    "F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "I64": torch.int64,
    "I32": torch.int32, "I16": torch.int16, "I8": torch.int8, "U8": torch.uint8, "BOOL": torch.bool,
}  # fmt: skip
_CODES_BY_DTYPE = {dtype: code for code, dtype in _DTYPES_BY_CODE.items()}
_LENGTH_BYTES = 8  # the size of the integer that gives the header's length
_ALIGNMENT = 64  # the tensors' bytes start at a multiple of this, so that mapped tensors are aligned


class StreamedTensor(NamedTuple):
    """A tensor that is given as consecutive blocks of rows, so that it can be saved without being in memory at once.

    Attributes:
        shape: The shape of the whole tensor.
        blocks: The blocks in order, each contiguous and on the CPU. They are iterated once.
        dtype: The type of the blocks.
    """

    shape: tuple[int, ...]
    blocks: Iterable[Tensor]
    dtype: torch.dtype = torch.float32

    @classmethod
    def of(cls, tensor: Tensor) -> StreamedTensor:
        """Wrap a tensor that is already in memory as a stream of one block."""
        return cls(tuple(tensor.shape), [tensor.detach().cpu().contiguous()], tensor.dtype)


def _header_entries(tensors: dict[str, StreamedTensor]) -> dict[str, Any]:
    """Return each tensor's entry in the safetensors header: its type, its shape and its range of bytes."""
    entries = {}
    start = 0
    for name, (shape, _, dtype) in sorted(tensors.items()):
        end = start + dtype.itemsize * math.prod(shape)
        entries[name] = {"dtype": _CODES_BY_DTYPE[dtype], "shape": shape, "data_offsets": [start, end]}
        start = end
    return entries


def save_streamed(path: Path, tables: dict[str, StreamedTensor], note: Any = None) -> None:
    """Write tensors to a safetensors file a block at a time, with a checksum. The write is atomic.

    Args:
        path: The file, which `load_tensors` and `map_tensors` can read.
        tables: The tensors by name. Their blocks are consumed one tensor after another, in the order of the names.
        note: Any JSON value to store with the tensors.
    """
    note_json = json.dumps(note)
    entries = _header_entries(tables)

    def header(checksum: int) -> bytes:
        return json.dumps({"__metadata__": {"note": note_json, "crc32": str(checksum)}, **entries}).encode()

    # The checksum is known only at the end. So the header is written last, into room for the longest checksum.
    longest_header = len(header(2**32))
    header_length = math.ceil(longest_header / _ALIGNMENT) * _ALIGNMENT + (_ALIGNMENT - _LENGTH_BYTES)
    checksum = zlib.crc32(note_json.encode())
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.seek(_LENGTH_BYTES + header_length)
        for name, (shape, blocks, dtype) in sorted(tables.items()):
            checksum = add_tensor_heading(name, dtype, shape, checksum)
            for block_bytes in (tensor_bytes(block) for block in blocks if block.numel()):
                checksum = zlib.crc32(block_bytes, checksum)
                file.write(block_bytes)
        file.seek(0)
        file.write(header_length.to_bytes(_LENGTH_BYTES, "little") + header(checksum).ljust(header_length))


def map_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Memory-map a file that `save_streamed` or `save_tensors` wrote. Return its tensors by name, and its JSON note.

    Only the rows that the caller then uses stay in memory.

    Raises:
        InputError: If the file is damaged or does not match its checksum.
    """
    try:
        safetensors.safe_open(path, "np")  # checks the header against the file's length
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    content = disk.map_file(path, dtype=np.uint8)
    header_length = int(content[:_LENGTH_BYTES].view("<u8")[0])
    data_start = _LENGTH_BYTES + header_length
    entries = json.loads(content[_LENGTH_BYTES:data_start].tobytes())
    metadata = entries.pop("__metadata__", {})

    tensors = {}
    checksum = zlib.crc32(metadata.get("note", "").encode())
    for name, entry in sorted(entries.items()):
        start, end = entry["data_offsets"]
        raw_bytes = content[data_start:][start:end]
        dtype = _DTYPES_BY_CODE[entry["dtype"]]
        checksum = add_tensor_heading(name, dtype, entry["shape"], checksum)
        for block in disk.blocks(raw_bytes):
            checksum = zlib.crc32(block.data, checksum)
        if len(raw_bytes):
            flat = torch.from_numpy(raw_bytes).view(dtype)
        else:
            flat = torch.empty(0, dtype=dtype)
        tensors[name] = flat.view(entry["shape"])
    if metadata.get("crc32") != str(checksum):
        raise InputError(f"{path} is damaged: its checksum does not match")
    return tensors, json.loads(metadata["note"])
