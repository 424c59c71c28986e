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
        n: the number of rows, edges or other things to share among the threads.
        work: how many tensor elements the whole kernel touches. There is a range for each `MIN_RANGE_WORK` (65,536)
            of them, rounded down to a power of two, from 1 to `MAX_RANGES` (256).
        most: a further limit on the number of ranges.
    """
    num_ranges = min(_num_ranges(work), most)
    return np.arange(num_ranges + 1, dtype=np.int64) * n // num_ranges


def row_ranges(adjacency: Adjacency, width: int) -> np.ndarray:
    """Cut a graph's rows into ranges for threads, of about equal work, and return their (ranges + 1,) int64 bounds.

    A row's work is its number of edges plus `ROW_COST` (4). A row is never split.

    Args:
        adjacency: the graph in CSR form, which caches the result.
        width: how many feature elements each edge reads. More work in all gives more ranges, up to `MAX_RANGES` (256).
    """
    num_ranges = _num_ranges((adjacency.num_edges + ROW_COST * adjacency.num_rows) * width)

    def build() -> np.ndarray:
        cost_before_row = adjacency.indptr.numpy() + ROW_COST * np.arange(adjacency.num_rows + 1)
        cost_before_range = np.arange(num_ranges + 1) * cost_before_row[-1] // num_ranges
        return np.searchsorted(cost_before_row, cost_before_range).astype(np.int64)

    return adjacency.derived(("cpu ranges", num_ranges), build)


def tile_lanes(width: int, dtype: torch.dtype) -> int:
    """Return how many elements of a `width`-element feature row a kernel should process at a time, as one SIMD vector.

    That is the whole row if it fits one AVX2 register: 4 elements if `dtype` is float64, and else 8. Otherwise it is
    the largest power of two within the row, up to eight such registers. LLVM carries a longer vector of any other
    length through a loop as scalars, which is up to four times slower.
    """
    register_lanes = 4 if dtype == torch.float64 else 8
    if width <= register_lanes:
        return width
    return min(8 * register_lanes, floor_power_of_two(width))


def operand_lanes(operand: Tensor | None, lanes: int) -> int:
    """Return how many elements a kernel loads from `operand` to compute `lanes` elements of a result.

    That is `lanes`, or 1 if the (rows, heads, width) operand is None or has a width of 1, which is broadcast.
    """
    return 1 if operand is None or operand.shape[2] == 1 else lanes


class RowTile(NamedTuple):
    """The shape of a tile: the part of a (heads, width) result row that a kernel sums in SIMD registers at a time.

    Attributes:
        heads: the number of heads in the tile.
        width: the number of elements of each head in the tile.
        register_lanes: how many elements fit in one register.
    """

    heads: int
    width: int
    register_lanes: int  # elements in one vector register


def row_tile(heads: int, width: int, dtype: torch.dtype) -> RowTile:
    """Choose how much of a result row a kernel sums in SIMD registers at a time.

    That is the whole row if it leaves two registers free for operands. Otherwise the row is cut into the fewest equal
    parts that do.

    Args:
        heads, width: the shape of one result row.
        dtype: the result's dtype. An element takes 8 bytes of a register for float64, and else 4.

    Returns:
        The heads and the width of one part, and the number of elements that fit in one register.
    """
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
    """Return how many edges ahead a kernel should prefetch the feature rows that it gathers.

    Args:
        table: the features, of which each edge reads a random row, or None.
        gathered: how many elements each edge reads.

    Returns:
        0, for no prefetching, if `table` is None or fits the L2 cache. Otherwise the number of edges that read
        `LINES_IN_FLIGHT` (80) cache lines, kept between 8 and 32.
    """
    if table is None or table.nbytes <= cache_bytes(2):
        return 0
    edges_in_flight = LINES_IN_FLIGHT * CACHE_LINE // (gathered * table.itemsize)
    return max(8, min(32, edges_in_flight))


def should_stream(out: Tensor) -> bool:
    """Return whether a kernel should write its output `out` with non-temporal stores, which bypass the CPU's caches.

    A large output would only evict the features that are being gathered. So the answer is yes if `out` has at least
    `STREAMED_BYTES` (8 MiB) or a quarter of the L3 cache, is not of a half type, and has rows of whole, aligned cache
    lines, which such stores need.
    """
    has_whole_lines = out.data_ptr() % CACHE_LINE == 0 and out.shape[-1] * out.itemsize % CACHE_LINE == 0
    return has_whole_lines and out.itemsize >= 4 and out.nbytes >= min(cache_bytes(3) // 4, STREAMED_BYTES)
