"""How work is cut up on a CPU: into ranges for threads, and into tiles that fit the vector registers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from ops_ascend.backends.cpu.processor import cache_bytes, registers
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.runtime.host_memory import CACHE_LINE

PREFETCH = 16  # edges ahead
ROW_COST = 4  # writing a row costs about as much as gathering this many
GRAIN = 2**16  # elements below which a range is not worth a thread
MAX_RANGES = 256
STREAMED_BYTES = 2**23  # however large the last cache is, for a large one is shared among many cores


def _count(work: int) -> int:
    """A power of two, so that a graph keeps few plans."""
    return min(MAX_RANGES, 1 << max(0, (work // GRAIN).bit_length() - 1))


def even_ranges(n: int, work: int, most: int = MAX_RANGES) -> np.ndarray:
    """Bounds of equal ranges over n things that touch `work` elements in all."""
    count = min(_count(work), most)
    return np.arange(count + 1, dtype=np.int64) * n // count


def row_ranges(adjacency: Adjacency, width: int) -> np.ndarray:
    """Bounds of row ranges with about equal numbers of non-zeros."""
    count = _count((adjacency.num_edges + ROW_COST * adjacency.num_rows) * width)

    def build() -> np.ndarray:
        cost = adjacency.indptr.numpy() + ROW_COST * np.arange(adjacency.num_rows + 1)
        return np.searchsorted(cost, np.arange(count + 1) * cost[-1] // count).astype(np.int64)

    return adjacency.derived(("cpu ranges", count), build)


def tile(width: int, dtype: torch.dtype) -> int:
    """Lanes in a tile: a row that fits one AVX2 register, else a power of two up to 8 registers' worth.

    LLVM carries a longer vector of any other length through a loop as scalars, which is up to four times slower.
    The last tile of a row ends at the row's end, and so may recompute columns of the one before.
    """
    per_register = 4 if dtype == torch.float64 else 8
    return width if width <= per_register else min(8 * per_register, 1 << width.bit_length() - 1)


def operand_lanes(lanes: int, *operands: torch.Tensor | None) -> tuple[int, ...]:
    """`lanes`, then what each operand loads of a tile: one lane where it is a scalar per head."""
    return lanes, *(1 if x is None or x.shape[2] == 1 else lanes for x in operands)


class Tile(NamedTuple):
    """What a sum holds of a row at a time. The last tile of an axis ends at its end."""

    heads: int
    width: int
    lanes: int  # of a register


def row_tile(heads: int, width: int, dtype: torch.dtype) -> Tile:
    """The whole row, if it leaves two registers free; otherwise the fewest equal parts that do."""
    size, count = registers()
    lanes = size // (8 if dtype == torch.float64 else 4)
    step = min(lanes, 1 << width.bit_length() - 1)
    needed, room = -(-width // step), count - 2
    if needed > room:
        return Tile(1, -(-needed // -(-needed // room)) * step, lanes)
    return Tile(-(-heads // -(-heads // (room // needed))), width, lanes)


def prefetch_distance(table: torch.Tensor | None, gathered: int) -> int:
    """Edges ahead, for `gathered` elements an edge: enough lines in flight to cover a miss. 0 for a table in L2."""
    if table is None or table.nbytes <= cache_bytes(2):
        return 0
    return max(8, min(32, 80 * CACHE_LINE // (gathered * table.itemsize)))


def streams(out: torch.Tensor) -> bool:
    """Whether to write `out` past the caches, where it would only evict the rows being gathered."""
    whole_lines = out.data_ptr() % CACHE_LINE == 0 and out.shape[-1] * out.itemsize % CACHE_LINE == 0
    return whole_lines and out.itemsize >= 4 and out.nbytes >= min(cache_bytes(3) // 4, STREAMED_BYTES)
