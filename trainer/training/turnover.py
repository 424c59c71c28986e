"""Compare a refit's data with the old run's, so that a truncated export does not replace a good model."""

from __future__ import annotations

from pathlib import Path

from gnn_ascend.data.source import Data
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

SMALLEST_SHARE = 0.5  # of the old run's rows, users and items


def check_turnover(old: Data, new: Data, old_run: Path, force: bool) -> None:
    """Log how many ids the new data has lost and gained. Refuse it if it is under half the old size, unless forced.

    Which ids it has plays no part in that, since they may all change, as with news or anonymous visitors.
    """
    old_ids = old.all_ids()
    new_ids = new.all_ids()
    for kind, names in old_ids.items():
        kept = len(set(names).intersection(new_ids[kind]))
        log.info(f"Of its {kind}s, the data has lost {len(names) - kept:,} and gained {len(new_ids[kind]) - kept:,}")

    old_rows = old.row_counts()
    new_rows = new.row_counts()
    unit = next(unit for unit in old_rows if unit in new_rows)
    sizes = {unit: (old_rows[unit], new_rows[unit])}
    sizes |= {f"{kind}s": (len(old_ids[kind]), len(new_ids[kind])) for kind in old_ids}
    for what, (old_size, new_size) in sizes.items():
        if new_size < SMALLEST_SHARE * old_size:
            problem = f"the new data has {new_size:,} {what}, under half of the {old_size:,} of {old_run}"
            if not force:
                raise InputError(f"{problem}. Check that the export is whole, or set force=true to refit on it")
            log.warning(problem)
