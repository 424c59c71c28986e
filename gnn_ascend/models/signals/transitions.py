"""The time signal that favours the items that have followed a user's latest items in the training log."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import Scorer
from gnn_ascend.models.signals.boosts import BoostedScorer, ScoreCells, batch_graph
from gnn_ascend.models.signals.timing import HalfLife, decayed_weights
from ops_ascend.backends import backend_for
from ops_ascend.runtime.transfer import upload

LATEST_EVENTS = 32  # only this many of a user's latest events count, which bounds the cost of a long history


class TransitionTable(NamedTuple):
    """For each item, its strongest links to the items that followed it in users' histories. It lies on the host.

    Attributes:
        items: (num_items, links) the item that each link leads to.
        weights: (num_items, links) each link's weight. 0 pads the row of an item with fewer links.
    """

    items: np.ndarray
    weights: np.ndarray


class _BatchLinks(NamedTuple):
    """The links that start from the latest events of a batch's users. They do not depend on the half-life.

    Attributes:
        latest_events: (latest,) the indices of those events in `histories.events`.
        cells: the user-item cells that the links lead to.
        graph: a graph with an edge for each link, from a latest event to a cell.
        weights: (links, 1, 1) the edges' weights, on the device.
    """

    latest_events: np.ndarray
    cells: ScoreCells
    graph: ops.Graph
    weights: Tensor


class Transitions(BoostedScorer):
    """A scorer that raises the scores of the items that, by the table `links`, tend to follow a user's latest items."""

    def __init__(self, base: Scorer, strength: float, half_life: HalfLife, links: TransitionTable) -> None:
        super().__init__(base, strength, half_life)
        self.links = links

    def _batch_links(self, histories: Histories) -> _BatchLinks:
        """Look up the links of each user's latest events, and group them by the cell that they lead to."""
        events = histories.events
        ages = events.ends() - 1 - np.arange(len(events.items))  # 0 for a user's last event
        latest_events = np.flatnonzero(ages < LATEST_EVENTS)
        ages = ages[latest_events]

        source_items = events.items[latest_events]
        target_items = self.links.items[source_items]  # (latest, links_per_item), as are the weights
        weights = self.links.weights[source_items]
        links_per_item = weights.shape[1]
        links = np.flatnonzero(weights)  # flat indices into those two tables, without the padding
        cell_keys = (target_items + events.places[latest_events, None] * histories.num_items).ravel()[links]

        # Within a cell the links are sorted by age, so that their sum is rounded the same way in every batch.
        order = np.argsort(cell_keys * LATEST_EVENTS + ages[links // links_per_item])
        cell_keys = cell_keys[order]
        links = links[order]
        # An offset stands wherever the key changes. The padding differs from its neighbour, which marks both ends.
        end_padding = -1 if len(cell_keys) else 0
        offsets = np.flatnonzero(np.diff(cell_keys, prepend=-1, append=end_padding))

        graph = batch_graph(offsets, links // links_per_item, len(latest_events), histories.device)
        edge_weights = upload(torch.from_numpy(weights.reshape(-1, 1, 1)[links]), histories.device)
        cells = ScoreCells(cell_keys[offsets[:-1]], histories)
        return _BatchLinks(latest_events, cells, graph, edge_weights)

    def boosts(self, histories: Histories) -> tuple[ScoreCells, np.ndarray]:
        """Compute how much to raise the scores of the items that tend to follow each user's latest 32 items.

        An item's boost is the mean, over those latest items, of the weight of the transition to it. Older items count
        less in that mean.

        Args:
            histories: a batch of users, with their training interactions and any interactions that the request added.

        Returns:
            The user-item pairs (cells) that any such transition leads to, and their (cells,) boosts.
        """
        links = histories.cached("links", lambda: self._batch_links(histories))
        places = histories.events.places[links.latest_events]
        weights = decayed_weights(histories, self.half_life)[links.latest_events]
        shares = (weights / np.bincount(places, weights)[places]).astype(np.float32)  # they add up to 1 for each user
        event_shares = upload(torch.from_numpy(shares).view(-1, 1, 1), histories.device)
        # One SpMM sums share * weight over each cell's links. Calling the back end skips the operator's checks.
        backend = backend_for(histories.device)
        boosts = backend.spmm(links.graph._adjacency("dst"), "mul", event_shares, links.weights, False)
        return links.cells, boosts.cpu().numpy().ravel()
