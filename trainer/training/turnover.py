"""Compare a refit's data with the old run's, so that a truncated export does not replace a good model."""

from __future__ import annotations

from pathlib import Path

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Data
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

SMALLEST_SHARE = 0.5  # of the old run's rows, users and items


def _ids(data: Data) -> dict[str, list[str]]:
    if isinstance(data, Nodes):
        return {"nodes": data.node_ids}
    return {"users": data.user_ids + data.later_user_ids, "items": data.item_ids + data.later_item_ids}


def _sizes(data: Data, with_repeats: bool) -> dict[str, int]:
    """Return the number of rows or edges in all splits, and of each kind of id."""
    sizes = {kind: len(names) for kind, names in _ids(data).items()}
    if isinstance(data, Nodes):
        return {"edges": len(data.edges)} | sizes
    if with_repeats:
        return {"rows": sum(len(rows["pairs"]) for rows in data.rows.values())} | sizes
    return {"distinct rows": sum(len(getattr(data, split)) for split in SPLITS)} | sizes


def check_turnover(old: Data, new: Data, old_run: Path, force: bool) -> None:
    """Log how many ids the new data has lost and gained. Refuse it if it is under half the old size, unless forced.

    Which ids it has plays no part in that, since they may all change, as with news or anonymous visitors.
    """
    new_ids = _ids(new)
    for kind, names in _ids(old).items():
        kept = len(set(names).intersection(new_ids[kind]))
        log.info(f"Of its {kind}, the data has lost {len(names) - kept:,} and gained {len(new_ids[kind]) - kept:,}")

    with_repeats = all(getattr(data, "rows", None) for data in (old, new))
    new_sizes = _sizes(new, with_repeats)
    for what, old_size in _sizes(old, with_repeats).items():
        if new_sizes[what] < SMALLEST_SHARE * old_size:
            problem = f"the new data has {new_sizes[what]:,} {what}, under half of the {old_size:,} of {old_run}"
            if not force:
                raise InputError(f"{problem}. Check that the export is whole, or set force=true to refit on it")
            log.warning(problem)
