"""The signal that favours the items that have followed a user's latest items in the log."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import Scorer
from gnn_ascend.models.signals.boosts import Boosted, Cells, batch_graph
from gnn_ascend.models.signals.timing import HalfLife, decayed
from ops_ascend.backends import backend_for
from ops_ascend.runtime.transfer import upload

LATEST = 32  # rows of a history whose links count


class TransitionTable(NamedTuple):
    """Each item's strongest transitions, on the host. Both are (items, links), and a weight of 0 is no link."""

    items: np.ndarray
    weights: np.ndarray


class Transitions(Boosted):
    """By the decayed mean, over the user's latest rows, of the link from that row's item. It is one SpMM a batch."""

    def __init__(self, base: Scorer, strength: float, half_life: HalfLife, links: TransitionTable) -> None:
        super().__init__(base, strength, half_life)
        self.links = links

    def _paths(self, histories: Histories) -> tuple[Cells, ops.Graph, Tensor, np.ndarray]:
        """The cells that the latest rows lead to, the graph from those rows to them, its weights, and the rows."""
        events = histories.events
        ages = events.ends() - 1 - np.arange(len(events.items))
        rows, ages = np.flatnonzero(ages < LATEST), ages[ages < LATEST]
        items, weights = (table[events.items[rows]] for table in self.links)
        links = np.flatnonzero(weights)
        numbers = (items + events.places[rows, None] * histories.num_items).ravel()[links]
        order = np.argsort(numbers * LATEST + ages[links // weights.shape[1]])  # so that each sum has one order
        numbers, links = numbers[order], links[order]
        offsets = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1 if len(numbers) else 0))
        graph = batch_graph(offsets, links // weights.shape[1], len(rows), histories.device)
        on_edges = upload(torch.from_numpy(weights.reshape(-1, 1, 1)[links]), histories.device)
        return Cells(numbers[offsets[:-1]], histories), graph, on_edges, rows

    def boosts(self, histories: Histories) -> tuple[Cells, np.ndarray]:
        cells, graph, on_edges, rows = histories.derived("paths", lambda: self._paths(histories))
        places, weights = histories.events.places[rows], decayed(histories, self.half_life)[rows]
        shares = torch.from_numpy((weights / np.bincount(places, weights)[places]).astype(np.float32))
        shares = upload(shares.view(-1, 1, 1), histories.device)
        sums = backend_for(histories.device).spmm(graph._adjacency("dst"), "mul", shares, on_edges, False)
        return cells, sums.cpu().numpy().ravel()
