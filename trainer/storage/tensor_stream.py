"""The files of `tensor_file`, for tables that no process holds: written in blocks, and read by mapping."""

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
from trainer.storage.tensor_file import summed_heading

_TYPES = {
    "F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "I64": torch.int64,
    "I32": torch.int32, "I16": torch.int16, "I8": torch.int8, "U8": torch.uint8, "BOOL": torch.bool,
}  # fmt: skip


class Streamed(NamedTuple):
    shape: tuple[int, ...]
    blocks: Iterable[Tensor]  # contiguous, on the host
    dtype: torch.dtype = torch.float32

    @classmethod
    def of(cls, tensor: Tensor) -> Streamed:
        return cls(tuple(tensor.shape), [tensor.detach().cpu().contiguous()], tensor.dtype)


def save_streamed(path: Path, tables: dict[str, Streamed], note: Any = None) -> None:
    """It takes the tables in the order of their names."""
    text, places, end = json.dumps(note), {}, 0
    codes = {dtype: code for code, dtype in _TYPES.items()}
    for name, (shape, _, dtype) in sorted(tables.items()):
        offsets = [end, end := end + dtype.itemsize * math.prod(shape)]
        places[name] = {"dtype": codes[dtype], "shape": shape, "data_offsets": offsets}

    def header(checksum: int) -> bytes:
        return json.dumps({"__metadata__": {"note": text, "crc32": str(checksum)}, **places}).encode()

    length, total = -(-len(header(2**32)) // 64) * 64 + 56, zlib.crc32(text.encode())
    with replacing(path) as partial, partial.open("wb") as file:
        file.seek(8 + length)
        for name, (shape, blocks, dtype) in sorted(tables.items()):
            total = summed_heading(name, dtype, shape, total)
            for values in (block.reshape(-1).view(torch.uint8).numpy().data for block in blocks if block.numel()):
                total = zlib.crc32(values, total)
                file.write(values)
        file.seek(0)
        file.write(length.to_bytes(8, "little") + header(total).ljust(length))


def map_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """As `load_tensors`. Only the rows that are used come into memory."""
    try:
        safetensors.safe_open(path, "np")  # it checks the header against the file's length
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    content = disk.mapped(path, dtype=np.uint8)
    start = 8 + int(content[:8].view("<u8")[0])
    places = json.loads(content[8:start].tobytes())
    metadata, tensors = places.pop("__metadata__", {}), {}
    total = zlib.crc32(metadata.get("note", "").encode())
    for name, place in sorted(places.items()):
        values, dtype = content[start:][slice(*place["data_offsets"])], _TYPES[place["dtype"]]
        total = summed_heading(name, dtype, place["shape"], total)
        for block in disk.blocks(values):
            total = zlib.crc32(block.data, total)
        flat = torch.from_numpy(values).view(dtype) if len(values) else torch.empty(0, dtype=dtype)
        tensors[name] = flat.view(place["shape"])
    if metadata.get("crc32") != str(total):
        raise InputError(f"{path} is damaged: its checksum does not match")
    return tensors, json.loads(metadata["note"])
