"""How a CPU kernel is fitted to the processor: ranges for threads, tiles for registers, and the use of caches.

A *tile* is the part of a feature row that a kernel holds in registers at a time. If the tiles do not divide the row,
the last one is moved back to end at the row's end. It then recomputes some elements of the one before, and needs no
mask. That is the meaning of `min(tile_start, width - lanes)` in the kernels.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.cpu.processor import cache_bytes, registers
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.runtime.host_memory import CACHE_LINE

MIN_RANGE_WORK = 2**16  # elements below which a range is not worth a thread
MAX_RANGES = 256
ROW_COST = 4  # writing a row costs about as much as gathering this many

PREFETCH_AHEAD = 16  # edges or nodes, in the kernels that do not use `prefetch_distance`
LINES_IN_FLIGHT = 80  # cache lines that `prefetch_distance` aims to have requested, to cover a miss
# An output of this size is streamed however large the last cache is, since a large one is shared among many cores.
STREAMED_BYTES = 2**23


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def floor_power_of_two(n: int) -> int:
    """Return the largest power of two that is at most n, for n >= 1."""
    return 1 << (n.bit_length() - 1)


def _num_ranges(work: int) -> int:
    """Return how many ranges to cut `work` elements into. It is a power of two, so that a graph caches few cuts."""
    return min(MAX_RANGES, floor_power_of_two(max(1, work // MIN_RANGE_WORK)))


def even_ranges(n: int, work: int, most: int = MAX_RANGES) -> np.ndarray:
    """Cut `range(n)` into equal ranges for threads, and return their (ranges + 1,) int64 bounds.

    Args:
        work: how many elements the whole kernel touches. Less work gets fewer ranges.
        most: the most ranges.
    """
    num_ranges = min(_num_ranges(work), most)
    return np.arange(num_ranges + 1, dtype=np.int64) * n // num_ranges


def row_ranges(adjacency: Adjacency, width: int) -> np.ndarray:
    """Cut the rows into ranges of about equal cost, and return their (ranges + 1,) int64 bounds.

    A row costs its edges plus `ROW_COST`, and is never split. `width` is the elements that each edge gathers.
    """
    num_ranges = _num_ranges((adjacency.num_edges + ROW_COST * adjacency.num_rows) * width)

    def build() -> np.ndarray:
        cost_before_row = adjacency.indptr.numpy() + ROW_COST * np.arange(adjacency.num_rows + 1)
        cost_before_range = np.arange(num_ranges + 1) * cost_before_row[-1] // num_ranges
        return np.searchsorted(cost_before_row, cost_before_range).astype(np.int64)

    return adjacency.derived(("cpu ranges", num_ranges), build)


def tile_lanes(width: int, dtype: torch.dtype) -> int:
    """Return the lanes of a tile that is a single `Vector`, for rows of `width` elements.

    That is the whole row if it fits one AVX2 register, and else a power of two, up to eight such registers. LLVM
    carries a longer vector of any other length through a loop as scalars, which is up to four times slower.
    """
    register_lanes = 4 if dtype == torch.float64 else 8
    if width <= register_lanes:
        return width
    return min(8 * register_lanes, floor_power_of_two(width))


def operand_lanes(operand: Tensor | None, lanes: int) -> int:
    """Return how many lanes an operand loads for a tile of `lanes`: only one if it is None or has a scalar per head."""
    return 1 if operand is None or operand.shape[2] == 1 else lanes


class RowTile(NamedTuple):
    """The part of a (heads, width) result row that a `RowSum` holds at a time."""

    heads: int
    width: int
    register_lanes: int  # elements in one vector register


def row_tile(heads: int, width: int, dtype: torch.dtype) -> RowTile:
    """Return the whole row if it leaves two registers free for operands, and else the fewest equal parts that do."""
    register_bytes, num_registers = registers()
    register_lanes = register_bytes // (8 if dtype == torch.float64 else 4)
    usable_registers = num_registers - 2
    vector_lanes = min(register_lanes, floor_power_of_two(width))
    registers_per_head = ceil_div(width, vector_lanes)
    if registers_per_head > usable_registers:
        tiles_per_head = ceil_div(registers_per_head, usable_registers)
        registers_per_tile = ceil_div(registers_per_head, tiles_per_head)
        return RowTile(1, registers_per_tile * vector_lanes, register_lanes)
    num_tiles = ceil_div(heads, usable_registers // registers_per_head)
    return RowTile(ceil_div(heads, num_tiles), width, register_lanes)


def prefetch_distance(table: Tensor | None, gathered: int) -> int:
    """Return how many edges ahead to prefetch, if each edge reads `gathered` elements from a random row of `table`.

    It is 0, for no prefetching, if the table is None or fits the L2 cache.
    """
    if table is None or table.nbytes <= cache_bytes(2):
        return 0
    edges_in_flight = LINES_IN_FLIGHT * CACHE_LINE // (gathered * table.itemsize)
    return max(8, min(32, edges_in_flight))


def should_stream(out: Tensor) -> bool:
    """Return whether to write `out` past the caches, where it would only evict the rows that are being gathered.

    Such stores must be aligned, so each row has to consist of whole cache lines. Half types are never streamed.
    """
    has_whole_lines = out.data_ptr() % CACHE_LINE == 0 and out.shape[-1] * out.itemsize % CACHE_LINE == 0
    return has_whole_lines and out.itemsize >= 4 and out.nbytes >= min(cache_bytes(3) // 4, STREAMED_BYTES)
