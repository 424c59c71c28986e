"""Read a split of links, and the negatives to test them against, that come with a user's tables."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.building.graphs.edges import ENDS, node_indices
from gnn_ascend.data.building.graphs.node_table import NO_SPLIT, TEST, TRAIN, VALID, read_node_splits
from gnn_ascend.data.links import Links
from gnn_ascend.data.nodes import Nodes, undirected_pairs
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.errors import InputError
from gnn_ascend.log import log


def link_split_column(heading_or_position: str | int | None) -> Column:
    """Describe the column of an edge table that says train, valid or test. Unless it is chosen, it may be absent."""
    return Column("split", "text", heading_or_position, "dataset.link_split", required=False, own_name_only=True)


def split_as_given(data: Nodes, edge_table: Table) -> Links:
    """Split a graph's links as the column "split" of its edge table says. A row with an empty cell trains.

    Directions are ignored. A pair that is in several splits counts only in the last of train, valid and test, so that
    no held-out link passes messages.

    Args:
        data: the graph, already validated by its `checked()`.
    """
    rows = node_indices(edge_table, data.node_ids, "the graph")
    splits = read_node_splits(edge_table)
    assert splits is not None
    valid = undirected_pairs(rows[splits == VALID])
    test = undirected_pairs(rows[splits == TEST])
    held_out = distinct_pairs(valid, test)
    marked_for_training = undirected_pairs(rows[np.isin(splits, (TRAIN, NO_SPLIT))])
    num_repeated = contains(held_out, marked_for_training).sum() + contains(test, valid).sum()
    if num_repeated:
        log.warning(f"{num_repeated:,} links are in several splits; each counts in the last of train, valid and test")

    all_links = data.linked_pairs()
    train = all_links[~contains(held_out, all_links)]
    if not len(train):
        raise InputError(f"{edge_table.path}: the column {edge_table.names['split']!r} leaves no link to train on")
    return Links.of(data, train, valid[~contains(test, valid)], test)


def read_negatives(source: str | InMemory, links: Links, text_format: TextFormat) -> dict[str, np.ndarray]:
    """Read a table of unlinked pairs, and return the (n, 2) node indices of the "valid" and of the "test" negatives.

    The table has a source and a destination, and may have a column "split". Without it, both splits get all pairs.
    """
    columns = [Column(role, setting=f"the heading {role}") for role in ENDS] + [link_split_column(None)]
    table = read_table(source, columns, text_format, by_order=True, ids=frozenset(links.node_ids))
    pairs = node_indices(table, links.node_ids, "the graph")
    is_link = contains(links.linked_pairs(), np.sort(pairs))
    if is_link.any():
        log.warning(f"{table.where(int(is_link.argmax()))}: {is_link.sum():,} negatives are links of the graph too")
    splits = read_node_splits(table)
    if splits is None:
        return {"valid": pairs, "test": pairs}

    num_unused = np.isin(splits, (TRAIN, NO_SPLIT)).sum()
    if num_unused:
        log.warning(f"{source}: {num_unused:,} negatives are not for valid or test, and are left out")
    negatives = {"valid": pairs[splits == VALID], "test": pairs[splits == TEST]}
    for split, split_pairs in negatives.items():
        if len(getattr(links, split)) and not len(split_pairs):
            raise InputError(f"{source} has no negative for the split {split}")
    return negatives
