"""A log's column of weights: numbers, or events that each have a weight."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables import Column
from gnn_ascend.errors import InputError

EVENT_NAMES = ("event", "eventtype", "eventname", "action", "behavior", "behaviour", "behaviortype", "type")


def weight_column(given: str | int | None, events: Mapping[str, float], setting: str = "") -> Column:
    return Column("weight", "text" if events else "number", given, setting, aliases=EVENT_NAMES if events else ())


def weights_of(cells: Labels | np.ndarray, events: Mapping[str, float], where: object) -> np.ndarray:
    """For each cell. An event's letter case does not matter."""
    if isinstance(cells, Labels):
        known = {str(name).casefold(): weight for name, weight in events.items()}
        if unknown := [name for name in cells.names if name.casefold().removesuffix(".0") not in known]:
            raise InputError(
                f"{where} has the event {unknown[0]!r}, but dataset.events has only {', '.join(map(str, events))}; "
                "give it a weight, or 0 to leave its rows out"
            )
        cells = np.array([known[name.casefold().removesuffix(".0")] for name in cells.names], float)[cells.codes]
    if (cells < 0).any():
        raise InputError(
            f"{where} has the weight {cells.min():g}; a weight must be at least 0, which leaves its row out"
        )
    return cells
