"""A gather of rows from a table that is much larger than the caches, such as the features of a sampled batch."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import even_ranges, prefetch_distance, tile_lanes
from ops_ascend.backends.cpu.vector import at, load, prefetch, store, unpack
from ops_ascend.runtime.host_memory import empty

WORD = torch.int32  # rows are copied as these, so one kernel serves every dtype and changes no bit
MAX_PREFETCHED_WORDS = 256  # the processor's own prefetcher finds the rest of a longer row


def _gather_kernel(signature: str, width: int, lanes: int, ahead: int) -> Body:
    """Build the kernel of `gather`. Threads take ranges of the result's rows, and prefetch `ahead` rows ahead."""
    prefetched_words = min(width, MAX_PREFETCHED_WORDS)

    def body(packed: int, start: int, stop: int) -> None:
        table, rows, out = unpack(packed, signature)
        for index in range(start, stop):
            prefetch(table, at(rows, min(index + ahead, stop - 1)) * width, prefetched_words)
            for tile_start in range(0, width, lanes):
                word = min(tile_start, width - lanes)
                store(out, index * width + word, load(table, at(rows, index) * width + word, lanes))

    return body


def can_gather(table: Tensor) -> bool:
    """Return whether `gather` takes this CPU tensor: a contiguous matrix whose rows are whole, aligned words."""
    if table.dim() != 2 or table.numel() == 0 or not table.is_contiguous() or table.is_neg() or table.is_conj():
        return False
    return table.shape[1] * table.itemsize % WORD.itemsize == 0 and table.data_ptr() % WORD.itemsize == 0


def gather(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]` without a gradient, for contiguous int64 `rows` whose range the caller has checked."""
    out = empty((len(rows), table.shape[1]), table.dtype)
    words = table.view(WORD)
    width = words.shape[1]
    constants = (width, tile_lanes(width, WORD), prefetch_distance(words, width))
    launch(_gather_kernel, constants, even_ranges(len(rows), len(rows) * width), words, rows, out.view(WORD))
    return out
