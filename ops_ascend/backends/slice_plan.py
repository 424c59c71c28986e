"""A graph's rows in slices: one vector pass adds an edge to each row of a slice (Kreutzer et al., SELL-C, 2014).

The rows of a slice should be equally long. So the first level cuts hubs into pieces, sorts all rows and pieces by
length, and stores a partial result for each. The last level takes the rows in their own order and gathers those
results. Levels between them merge the pieces of hubs. A graph whose rows are even enough needs only the last level.

The plan is made on the host, from the degrees alone. No level scatters its results, since the 910B waits for each
scattered row to land before it stores the next.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ops_ascend.runtime.transfer import upload

HEIGHT = 128  # rows in a slice. A kernel takes as many of them at a time as fit its tile
MERGE_HEIGHT = 16  # in the levels that merge pieces, which have few rows to share among the cores
CUT_SHARE = 0.75  # of a core's steps: a longer row is cut into pieces
SHORTEST_CUT, LONGEST_CUT = 32, 1024  # bounds on the length of a piece
LAUNCH_STEPS = 12  # steps of a slice that cost about as much as one more launch
RAGGED_COST, TASK_COST = 2, 1  # in whole steps: a step that some rows sit out, and a task's start and end


@dataclass(frozen=True)
class Level:
    """Slot (s, k, r) holds the k-th entry of row r of slice s. A row's spare slots repeat a valid entry."""

    starts: np.ndarray  # (slices, height) the position of each row's first entry
    lengths: np.ndarray  # (slices, height)
    rows: int  # without those that fill up the last slice
    sources: np.ndarray | None  # position -> row of the partial results. None where the entries are the graph's edges

    @classmethod
    def of(cls, starts: np.ndarray, lengths: np.ndarray, height: int, sources: np.ndarray | None) -> Level:
        padded = (np.pad(x, (0, -len(x) % height)).reshape(-1, height) for x in (starts * (lengths > 0), lengths))
        return cls(next(padded), next(padded), len(lengths), sources)

    @property
    def height(self) -> int:
        return self.lengths.shape[1]

    def positions(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Of each slot's entry. The device computes them, since there is one for each edge."""
        steps = self.lengths.max(1)
        slices = np.repeat(np.arange(len(steps)), steps)
        step = np.arange(len(slices)) - (steps.cumsum() - steps)[slices]
        arrays = self.starts, self.starts + np.maximum(self.lengths - 1, 0), slices, step[:, None]
        first, last, owner, offset = (upload(torch.from_numpy(x).to(dtype), device) for x in arrays)
        return torch.minimum(first.index_select(0, owner).add_(offset), last.index_select(0, owner)).view(-1)

    def schedule(self, tile: int, most_programs: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Each program's range of tasks, as (programs + 1,) bounds, and the (tasks, 4) tasks.

        A task is `tile` rows of a slice: its first row, its first slot, the steps that all its rows take, and
        all its steps.
        """
        steps, first_rows = self.lengths.max(1), np.arange(0, self.rows, tile)
        first_slots = (steps.cumsum() - steps)[first_rows // self.height] * self.height + first_rows % self.height
        # Rows past the end are never read, so they need not sit a step out.
        whole, total = (f.reduceat(self.lengths.ravel()[: self.rows], first_rows) for f in (np.minimum, np.maximum))
        order, bounds = _deal(whole + RAGGED_COST * (total - whole) + TASK_COST, most_programs)
        tasks = np.stack([first_rows, first_slots, whole, total], 1)[order]
        on_device = (upload(torch.from_numpy(x.astype(np.int64)), device) for x in (bounds, tasks))
        return next(on_device), next(on_device)


def _deal(costs: np.ndarray, most_programs: int) -> tuple[np.ndarray, np.ndarray]:
    """The dearest task that is left goes to the least loaded program. Gives the tasks' order, and programs' bounds."""
    dearest_first = np.argsort(-costs, kind="stable")
    if len(costs) <= most_programs:
        return dearest_first, np.arange(len(costs) + 1)
    loads, owners = [(0, program) for program in range(most_programs)], []
    for cost in costs[dearest_first].tolist():
        load, program = loads[0]
        heapq.heapreplace(loads, (load + cost, program))
        owners.append(program)
    return dearest_first[np.argsort(owners, kind="stable")], np.append(0, np.bincount(owners).cumsum())


def _even_enough(lengths: np.ndarray, cut: int, cores: int) -> bool:
    """Whether the slowest core would be done with the rows as they lie about as soon as with one more level."""
    steps = np.maximum.reduceat(lengths, np.arange(0, len(lengths), HEIGHT))
    as_they_lie = max(steps.sum() / cores, steps.max())
    when_sorted = max((lengths.sum() + len(lengths)) / HEIGHT / cores, min(steps.max(), cut))
    return bool(as_they_lie <= when_sorted + LAUNCH_STEPS)


def make_plan(indptr: np.ndarray, cores: int) -> list[Level]:
    """The levels for rows with at least one edge in all, where `cores` slices are under way at a time.

    The partial results of a level lie after those of the levels before, a whole number of slices each.
    """
    starts, lengths = indptr[:-1].astype(np.int64), np.diff(indptr).astype(np.int64)
    cut = int(np.clip(CUT_SHARE * lengths.sum() / (HEIGHT * cores), SHORTEST_CUT, LONGEST_CUT))
    levels: list[Level] = []
    sources, stored = np.empty(0, np.int64), 0
    while not _even_enough(lengths, 1 if levels else cut, cores):
        rows = np.flatnonzero(lengths > 1) if levels else np.arange(len(lengths))
        pieces = np.maximum(-(-lengths[rows] // (SHORTEST_CUT if levels else cut)), 1)
        owners, firsts = np.repeat(np.arange(len(rows)), pieces), pieces.cumsum() - pieces
        number, length, count = np.arange(len(owners)) - firsts[owners], lengths[rows][owners], pieces[owners]
        begin, end = number * length // count, (number + 1) * length // count
        order = np.argsort((begin - end).astype(np.int16), kind="stable")
        height, entries = (MERGE_HEIGHT, sources) if levels else (HEIGHT, None)
        levels.append(Level.of((starts[rows][owners] + begin)[order], (end - begin)[order], height, entries))
        # From here on, each of those rows is the list of its pieces' results.
        results = np.empty_like(order)
        results[order] = stored + np.arange(len(order))
        starts[rows], lengths[rows] = len(sources) + firsts, pieces
        sources, stored = np.append(sources, results), stored + levels[-1].lengths.size
    return [*levels, Level.of(starts, lengths, HEIGHT, sources if levels else None)]
