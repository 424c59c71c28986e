"""Read the weights of interactions from a column of numbers, or of event names such as `view` and `buy`."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables import Column
from gnn_ascend.errors import InputError

# A column of events is found under these headings, if `dataset.weight` does not name it.
EVENT_HEADINGS = ("event", "eventtype", "eventname", "action", "behavior", "behaviour", "behaviortype", "type")


def weight_column(given: str | int | None, events: Mapping[str, float], setting: str = "") -> Column:
    """Describe the column of interaction weights to the table reader: event names with `events`, or else numbers.

    Args:
        given: the heading, or the position from 0, that the user chose. None finds the column by its usual headings.
        events: the weight of each event name, such as {"view": 1, "buy": 5}. Empty if the column holds numbers.
        setting: the setting that error messages tell the user to change, if that is not `dataset.weight`.
    """
    if events:
        return Column("weight", "text", given, setting, aliases=EVENT_HEADINGS)
    return Column("weight", "number", given, setting)


def interaction_weights(cells: Labels | np.ndarray, events: Mapping[str, float], where: object) -> np.ndarray:
    """Return the interaction weight of each cell of a column of numbers or of event names, (cells,).

    Args:
        cells: the column: an array of weights, which is returned as it is, or the event names as `Labels`.
        events: the weight of each event name, in any letter case.
        where: the table, for error messages.

    Raises:
        InputError: for a negative weight, or an event that `events` lacks.
    """
    if isinstance(cells, Labels):
        weights = _weights_of_events(cells.names, events, where)[cells.codes]
    else:
        weights = cells
    if (weights < 0).any():
        raise InputError(
            f"{where} has the weight {weights.min():g}; a weight must be at least 0, which leaves its row out"
        )
    return weights


def _weights_of_events(names: list[str], events: Mapping[str, float], where: object) -> np.ndarray:
    weight_by_event = {str(event).casefold(): weight for event, weight in events.items()}
    weights = []
    for name in names:
        event = name.casefold().removesuffix(".0")  # a column of floats writes the event code 1 as 1.0
        if event not in weight_by_event:
            raise InputError(
                f"{where} has the event {name!r}, but dataset.events has only {', '.join(map(str, events))}; "
                "give it a weight, or 0 to leave its rows out"
            )
        weights.append(weight_by_event[event])
    return np.array(weights, float)
