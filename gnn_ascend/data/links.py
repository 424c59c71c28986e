"""A graph with some edges held out for link prediction: the data of `model.objective=links`."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.folds import Folds
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError, require_fraction


@dataclass
class Links(Nodes):
    """A graph whose linked pairs of nodes are split into training, validation and test, for link prediction.

    Attributes:
        train, valid, test: sorted (n, 2) pairs of node indices, the lower index first.
        edges: (edges, 2) the directed edges of all three splits. A model must not pass messages along the validation
            and test links.
        probe: the indices of the labelled "train", "valid" and "test" nodes, for a linear probe of the embeddings.
        negatives: the (n, 2) unlinked pairs that came with the data, under "valid" and "test". If it is empty, they are
            drawn at random.
    """

    probe: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)
    negatives: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(cls, data: Nodes, train: np.ndarray, valid: np.ndarray, test: np.ndarray) -> Links:
        """Return a validated graph with these sorted (n, 2) links as its splits. Its nodes' split serves the probe."""
        graph = {entry.name: getattr(data, entry.name) for entry in fields(Nodes) if entry.name not in SPLITS}
        node_splits = {split: getattr(data, split) for split in SPLITS}
        return cls(**graph, train=train, valid=valid, test=test, probe=node_splits)

    @property
    def outputs(self) -> int:
        """The number of classes or values to predict for a node: 0, since a link model gives only embeddings."""
        return 0

    def checked(self) -> Self:
        """Return the data unchanged, since `Links.of` made it from a graph that was already validated."""
        return self

    def message_edge_mask(self) -> np.ndarray:
        """Return a (len(edges),) boolean mask that is True for the edges along which a model may pass messages.

        It is False for both directions of each validation and test link, so that the model cannot see those links.
        """
        return ~contains(distinct_pairs(self.valid, self.test), np.sort(self.edges))

    def whole(self, scratch: Path | None = None) -> Self:
        """Return a copy in which all links are in the training split, for a refit. `scratch` is not used."""
        data = copy.copy(self)
        data.train = distinct_pairs(self.train, self.valid, self.test)
        data.valid = self.valid[:0]
        data.test = self.test[:0]
        data.negatives = {}
        return data

    def describe(self) -> str:
        """Return the numbers of nodes, of features and of each split's links, as one line for the run's log."""
        num_features = "no" if self.features is None else f"{self.features.shape[1]:,}"
        return (
            f"{len(self.node_ids):,} nodes, {num_features} features; "
            f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test links"
        )


@dataclass(kw_only=True)
class LinkShares:
    """The settings that say how many of a graph's links are held out for link prediction.

    Attributes:
        valid_links: the share of the linked pairs of nodes that validates under `model.objective=links`,
            at least 0 and below 1.
        test_links: the share of the linked pairs of nodes that is tested under `model.objective=links`,
            above 0 and below 1. Held-out links pass no messages, in either direction.
    """

    valid_links: float = 0.05
    test_links: float = 0.1

    def hold_out(
        self, data: Nodes, random: np.random.Generator, whole: bool = False, folds: Folds | None = None
    ) -> Links:
        """Split a graph's linked pairs of nodes at random into training, validation and test links.

        Directions are ignored. Self-loops and edges to nodes of other node types are in no split.

        Args:
            data: the graph, already validated by its `checked()`.
            random: the generator that draws the split.
            whole: whether all links go to training, with none held out.
            folds: if it has a number of folds, the test links are those of its `fold`, and not the share `test_links`.

        Returns:
            The same graph, whose `train`, `valid` and `test` are (n, 2) node pairs. The last two have the fractions
            `valid_links` and `test_links` of all pairs.

        Raises:
            InputError: if no link is left to train on or, without `whole`, to test on.
        """
        require_fraction({"dataset.valid_links": self.valid_links, "dataset.test_links": self.test_links})
        pairs = data.linked_pairs()
        if not len(pairs) and data.other_ids:
            raise InputError("links are predicted between nodes of the kind dataset.node_type, and no edge joins two")

        if folds is not None and folds.num_folds() and not whole:
            train_rows, valid_rows, test_rows = folds.split_fold(np.zeros(len(pairs), int), self.valid_links, random)
        else:
            num_test = 0 if whole else round(len(pairs) * self.test_links)
            num_valid = 0 if whole else round(len(pairs) * self.valid_links)
            shuffled = random.permutation(len(pairs))
            test_rows, valid_rows, train_rows = np.split(shuffled, [num_test, num_test + num_valid])
        train = pairs[np.sort(train_rows)]
        valid = pairs[np.sort(valid_rows)]
        test = pairs[np.sort(test_rows)]
        if not len(train) or (not len(test) and not whole):
            empty_split = "test" if len(train) else "train"
            raise InputError(
                f"of {len(pairs):,} linked pairs, dataset.valid_links={self.valid_links} and "
                f"dataset.test_links={self.test_links} leave none to {empty_split} on"
            )
        return Links.of(data, train, valid, test)
