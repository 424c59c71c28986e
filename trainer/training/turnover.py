"""Compare a refit's data with the old run's, so that a truncated export does not replace a good model."""

from __future__ import annotations

from pathlib import Path

from gnn_ascend.data.source import Data
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

SMALLEST_SHARE = 0.5  # of the old run's rows, users and items


def check_turnover(old: Data, new: Data, old_run: Path, force: bool) -> None:
    """Log how many ids a refit's data has lost and gained, and check that the data has not shrunk by over half.

    Only the numbers of rows and ids count. The ids themselves may all change, as with news or anonymous visitors.

    Args:
        old_run: the folder of the run that was trained on `old`, for the message.
        force: whether shrunken data gets a warning instead of an InputError.
    """
    old_ids = old.all_ids()
    new_ids = new.all_ids()
    for id_type, ids in old_ids.items():
        kept = len(set(ids).intersection(new_ids[id_type]))
        lost = len(ids) - kept
        gained = len(new_ids[id_type]) - kept
        log.info(f"Of its {id_type}s, the data has lost {lost:,} and gained {gained:,}")

    old_rows = old.row_counts()
    new_rows = new.row_counts()
    unit = next(unit for unit in old_rows if unit in new_rows)  # the first count that both have
    sizes = {unit: (old_rows[unit], new_rows[unit])}
    sizes |= {f"{id_type}s": (len(old_ids[id_type]), len(new_ids[id_type])) for id_type in old_ids}
    for what, (old_size, new_size) in sizes.items():
        if new_size < SMALLEST_SHARE * old_size:
            problem = f"the new data has {new_size:,} {what}, under half of the {old_size:,} of {old_run}"
            if not force:
                raise InputError(f"{problem}. Check that the export is whole, or set force=true to refit on it")
            log.warning(problem)
