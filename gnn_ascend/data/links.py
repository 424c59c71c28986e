"""A graph with some edges held out: the data of `model.objective=links`."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError, require_share


@dataclass
class Links(Nodes):
    """Its splits are sorted (n, 2) pairs of nodes, the lower first. `edges` has them all, in their directions."""

    probe: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)  # the splits of the labelled nodes

    @property
    def outputs(self) -> int:
        return 0

    def checked(self) -> Self:
        """It was made from checked `Nodes`."""
        return self

    def visible(self) -> np.ndarray:
        """Which edges may pass messages: a held-out pair does in neither direction."""
        return ~contains(distinct_pairs(self.valid, self.test), np.sort(self.edges))

    def whole(self, scratch: Path | None = None) -> Self:
        data = copy.copy(self)
        data.train, data.valid, data.test = (
            distinct_pairs(self.train, self.valid, self.test),
            self.valid[:0],
            self.test[:0],
        )
        return data

    def describe(self) -> str:
        width = "no" if self.features is None else f"{self.features.shape[1]:,}"
        return (
            f"{len(self.node_ids):,} nodes, {width} features; "
            f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test links"
        )


@dataclass(kw_only=True)
class LinkShares:
    """The shares of the linked pairs that are held out."""

    valid_links: float = 0.05
    test_links: float = 0.1

    def hold_out(self, data: Nodes, random: np.random.Generator, whole: bool = False) -> Links:
        require_share({"dataset.valid_links": self.valid_links, "dataset.test_links": self.test_links})
        pairs = distinct_pairs(np.sort(data.edges[data.edges[:, 0] != data.edges[:, 1]]))
        if not len(pairs := pairs[pairs[:, 1] < len(data.node_ids)]) and data.other_ids:
            raise InputError("links are predicted between nodes of the kind dataset.node_type, and no edge joins two")
        counts = (round(len(pairs) * share * (not whole)) for share in (self.test_links, self.valid_links))
        test, valid, train = (pairs[np.sort(x)] for x in np.split(random.permutation(len(pairs)), np.cumsum([*counts])))
        if not len(train) or not (len(test) or whole):
            raise InputError(
                f"of {len(pairs):,} linked pairs, dataset.valid_links={self.valid_links} and "
                f"dataset.test_links={self.test_links} leave none to {'test' if len(train) else 'train'} on"
            )
        kept = {field.name: getattr(data, field.name) for field in fields(Nodes) if field.name not in SPLITS}
        return Links(**kept, train=train, valid=valid, test=test, probe={name: getattr(data, name) for name in SPLITS})
