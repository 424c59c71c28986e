"""The plan by which the kernel `reduce_slices` reduces many rows of a graph at once.

A *slice* is a group of rows that are reduced together (Kreutzer et al., SELL-C, 2014). In step k, one vector pass adds
the k-th entry of each of its rows. A slice takes as many steps as its longest row has entries, so its rows should be
about equally long. A plan arranges that in *levels*, each of which is one launch:

1. The first level cuts long rows (hubs) into *pieces*, sorts all rows and pieces by length, and stores a partial result
   for each.
2. While some hub has too many partial results, a merge level reduces those to fewer in the same way.
3. The last level takes the rows in their own order. The entries of a row are now its partial results.

A graph whose rows are even enough needs only the last level, which then reads the graph's edges.

Every level stores its results in order, and the next one gathers them. No level scatters, since the 910B waits for each
scattered row to land before it stores the next. The plan is made on the host, from the degrees alone.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ops_ascend.runtime.transfer import upload

HEIGHT = 128  # rows in a slice. A kernel takes as many of them at a time as fit its tile
MERGE_HEIGHT = 16  # the same in merge levels, which have few rows to share among the cores

# A row is cut into pieces if it alone would take over this fraction of a core's steps, or the other cores would idle.
MAX_PIECE_FRACTION = 0.75
# That limit on a piece's length is kept within these bounds. Merge levels always use the lower one.
SHORTEST_PIECE_LIMIT = 32
LONGEST_PIECE_LIMIT = 1024

# Costs, in steps that every row of a slice takes part in.
LAUNCH_COST = 12  # one more level
RAGGED_STEP_COST = 2  # a step past the end of some rows, whose fetched values must be cleared
TASK_COST = 1  # the start and the end of a task


@dataclass(frozen=True)
class Level:
    """The rows of a sparse matrix that one kernel launch reduces, grouped into slices of `height` rows each.

    A slice's rows are reduced together: step k adds the k-th entry of each. A row is a range of positions (indices) in
    the launch's input, which is the graph's edges or the partial results of earlier launches.

    The kernel reads that input by *slot*, one for each step of each row: slice after slice, within a slice step after
    step, and within a step row after row. So the entries of one step lie side by side. A row that is shorter than its
    slice's longest row has spare slots. They repeat a valid position, so that the kernel can fetch every slot.

    Attributes:
        starts: (slices, height) the position of each row's first entry.
        lengths: (slices, height) each row's number of entries.
        num_rows: the number of rows, without the empty rows that fill up the last slice.
        sources: for each position, the index of a partial result. None where the entries are the graph's edges.
    """

    starts: np.ndarray
    lengths: np.ndarray
    num_rows: int
    sources: np.ndarray | None

    @classmethod
    def from_rows(cls, starts: np.ndarray, lengths: np.ndarray, height: int, sources: np.ndarray | None) -> Level:
        """Build the layout of one kernel launch, by grouping consecutive rows into slices that are reduced together.

        Args:
            starts: (num_rows,) the index of each row's first entry in the launch's input.
            lengths: (num_rows,) each row's number of entries.
            height: the rows in each slice. Empty rows fill up the last slice.
            sources: for each entry of the input, the index of an earlier launch's partial result. None if the entries
                are the graph's edges.
        """
        # An empty row may start past the last position, so its spare slots repeat position 0 instead.
        starts = np.where(lengths > 0, starts, 0)
        padding = (0, -len(lengths) % height)
        return cls(
            starts=np.pad(starts, padding).reshape(-1, height),
            lengths=np.pad(lengths, padding).reshape(-1, height),
            num_rows=len(lengths),
            sources=sources,
        )

    @property
    def height(self) -> int:
        """The number of rows in each slice."""
        return self.lengths.shape[1]

    def positions(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Return the indices of the input's entries in the order in which the kernel reads them, as a flat tensor.

        The order is slice after slice, where a slice is a group of rows that are reduced together. Within a slice come
        the first entries of all its rows, then their second entries, and so on. A row that has ended repeats its last
        index. The result is at least as long as the input, so it is expanded on `device`, in the integer `dtype`.
        """

        def to_device(array: np.ndarray) -> Tensor:
            return upload(torch.from_numpy(array).to(dtype), device)

        steps_per_slice = self.lengths.max(1)
        host_slice_of_step = np.repeat(np.arange(len(steps_per_slice)), steps_per_slice)
        host_step_in_slice = np.arange(len(host_slice_of_step)) - _sums_before(steps_per_slice)[host_slice_of_step]

        first_positions = to_device(self.starts)
        last_positions = to_device(self.starts + np.maximum(self.lengths - 1, 0))
        slice_of_step = to_device(host_slice_of_step)
        step_in_slice = to_device(host_step_in_slice[:, None])
        positions = first_positions.index_select(0, slice_of_step).add_(step_in_slice)  # (steps, height)
        return torch.minimum(positions, last_positions.index_select(0, slice_of_step)).view(-1)

    def schedule(self, tile: int, most_programs: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Cut this launch's rows into tasks, and balance the tasks among programs (parallel instances of the kernel).

        Args:
            tile: the consecutive rows in a task. It must divide `self.height`.
            most_programs: the most programs to use.
            device: where to put the results.

        Returns:
            bounds: (programs + 1,) int64. Program p runs `tasks[bounds[p]:bounds[p + 1]]`.
            tasks: (tasks, 4) int64. For each: its first row, its first slot (index into `self.positions`), and the
                lengths of its shortest and its longest row.
        """
        first_rows = np.arange(0, self.num_rows, tile)
        slices, rows_in_slice = np.divmod(first_rows, self.height)
        steps_before_slice = _sums_before(self.lengths.max(1))
        first_slots = steps_before_slice[slices] * self.height + rows_in_slice

        # Nobody reads the results of the rows that fill up the last slice, so they do not make a step ragged.
        lengths = self.lengths.ravel()[: self.num_rows]
        shortest = np.minimum.reduceat(lengths, first_rows)
        longest = np.maximum.reduceat(lengths, first_rows)
        costs = shortest + RAGGED_STEP_COST * (longest - shortest) + TASK_COST

        order, bounds = _balance(costs, most_programs)
        tasks = np.stack([first_rows, first_slots, shortest, longest], 1)[order]
        return (
            upload(torch.from_numpy(bounds.astype(np.int64)), device),
            upload(torch.from_numpy(tasks.astype(np.int64)), device),
        )


def make_plan(indptr: np.ndarray, cores: int) -> list[Level]:
    """Plan the kernel launches that reduce each row of a CSR matrix, so that the cores get about equal work.

    Rows are reduced in slices, which are groups of `HEIGHT` (128) rows that take as long as their longest row. Where it
    saves more than another launch costs, long rows are cut into pieces, the pieces are sorted by length, and later
    launches merge the partial results.

    Args:
        indptr: (num_rows + 1,) the offsets of the rows. The matrix has at least one entry.
        cores: how many slices the device works on at a time.

    Returns:
        A `Level` for each launch, in order. All but the last append to one buffer of partial results: a result for
        every row of their slices, including the empty rows that fill up the last slice.
    """
    # Each row's entries are a range of the graph's positions at first, and a range of `sources` after the first level.
    starts = indptr[:-1].astype(np.int64)
    lengths = np.diff(indptr).astype(np.int64)
    sources = np.empty(0, np.int64)

    # Every slice takes HEIGHT entries a step, so a core has about `lengths.sum() / (HEIGHT * cores)` steps.
    piece_limit = MAX_PIECE_FRACTION * lengths.sum() / (HEIGHT * cores)
    piece_limit = int(np.clip(piece_limit, SHORTEST_PIECE_LIMIT, LONGEST_PIECE_LIMIT))
    if _is_even_enough(lengths, piece_limit, cores):
        return [Level.from_rows(starts, lengths, HEIGHT, None)]

    levels: list[Level] = []
    num_partial_results = 0
    while True:
        if not levels:
            rows = np.arange(len(lengths))
            pieces = _cut_into_pieces(starts, lengths, piece_limit)
            level = Level.from_rows(pieces.starts, pieces.lengths, HEIGHT, None)
        else:
            rows = np.flatnonzero(lengths > 1)  # a row with a single partial result has nothing to merge
            pieces = _cut_into_pieces(starts[rows], lengths[rows], SHORTEST_PIECE_LIMIT)
            level = Level.from_rows(pieces.starts, pieces.lengths, MERGE_HEIGHT, sources)
        levels.append(level)

        # From here on, the entries of each of those rows are the partial results of its pieces.
        starts[rows] = len(sources) + _sums_before(pieces.per_row)
        lengths[rows] = pieces.per_row
        sources = np.append(sources, num_partial_results + pieces.ranks)
        num_partial_results += level.lengths.size

        # At best, a merge level would leave each row with one entry.
        if _is_even_enough(lengths, 1, cores):
            return [*levels, Level.from_rows(starts, lengths, HEIGHT, sources)]


class _Pieces(NamedTuple):
    """Rows cut into pieces, and the pieces sorted from longest to shortest."""

    starts: np.ndarray  # (pieces,) in sorted order
    lengths: np.ndarray  # (pieces,) in sorted order
    ranks: np.ndarray  # (pieces,) for each piece, row after row, its index in the sorted order
    per_row: np.ndarray  # (rows,) each row's number of pieces


def _cut_into_pieces(starts: np.ndarray, lengths: np.ndarray, limit: int) -> _Pieces:
    """Cut each row into the fewest nearly equal pieces of at most `limit` entries. An empty row is one empty piece."""
    per_row = np.maximum(-(-lengths // limit), 1)
    row_of_piece = np.repeat(np.arange(len(lengths)), per_row)
    index_in_row = np.arange(len(row_of_piece)) - _sums_before(per_row)[row_of_piece]
    row_length = lengths[row_of_piece]
    pieces_in_row = per_row[row_of_piece]
    begin = index_in_row * row_length // pieces_in_row
    end = (index_in_row + 1) * row_length // pieces_in_row
    piece_lengths = end - begin

    # The lengths fit int16, for which NumPy's stable sort is a radix sort.
    longest_first = np.argsort(-piece_lengths.astype(np.int16), kind="stable")
    ranks = np.empty_like(longest_first)
    ranks[longest_first] = np.arange(len(longest_first))
    piece_starts = starts[row_of_piece] + begin
    return _Pieces(piece_starts[longest_first], piece_lengths[longest_first], ranks, per_row)


def _is_even_enough(lengths: np.ndarray, piece_limit: int, cores: int) -> bool:
    """Return whether the rows, in their present order, would be done about as soon as with one more level.

    Either way, the slowest core takes the larger of an equal share of all steps and the steps of the longest slice.
    """
    steps_per_slice = np.maximum.reduceat(lengths, np.arange(0, len(lengths), HEIGHT))
    longest = steps_per_slice.max()
    steps_unsorted = max(steps_per_slice.sum() / cores, longest)

    # Sorted slices have next to no spare slots, but each row's partial result is one more entry to gather.
    entries_sorted = lengths.sum() + len(lengths)
    steps_sorted = max(entries_sorted / HEIGHT / cores, min(longest, piece_limit))
    return bool(steps_unsorted <= steps_sorted + LAUNCH_COST)


def _balance(costs: np.ndarray, most_programs: int) -> tuple[np.ndarray, np.ndarray]:
    """Assign tasks to programs greedily: the costliest task that is left goes to the least loaded program.

    Returns:
        The indices of the tasks, program after program, and the (programs + 1,) bounds of each program's part of them.
    """
    costliest_first = np.argsort(-costs, kind="stable")
    if len(costs) <= most_programs:
        return costliest_first, np.arange(len(costs) + 1)
    load_heap = [(0, program) for program in range(most_programs)]
    program_of_task = []
    for cost in costs[costliest_first].tolist():
        load, program = load_heap[0]
        heapq.heapreplace(load_heap, (load + cost, program))
        program_of_task.append(program)
    order = costliest_first[np.argsort(program_of_task, kind="stable")]
    bounds = np.append(0, np.bincount(program_of_task).cumsum())
    return order, bounds


def _sums_before(counts: np.ndarray) -> np.ndarray:
    """Return the exclusive prefix sum: for each count, the sum of those before it."""
    return counts.cumsum() - counts
