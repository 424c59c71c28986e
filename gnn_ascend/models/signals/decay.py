"""Half-lives, and the decay that gives older interactions less weight."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from gnn_ascend.errors import InputError
from gnn_ascend.models.core.histories import Histories

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400, "millisecond": 1e-3}
HISTORY_UNITS = ("item", "basket")  # these count a user's later interactions, or later times of interaction
COUNTED_UNITS = (*HISTORY_UNITS, "step")  # "step" is the unit of a log whose times are plain numbers, only an order
LATEST_EVENTS = 32  # where each event is costly, only this many of a user's latest ones count
UNIT_ABBREVIATIONS = {
    "ms": "millisecond",
    "msec": "millisecond",
    "s": "second",
    "sec": "second",
    "m": "minute",
    "min": "minute",
    "h": "hour",
    "hr": "hour",
    "d": "day",
    "w": "week",
    "wk": "week",
    "i": "item",
}
NUMBER_AND_UNIT = re.compile(r"(?P<number>\d+\.?\d*(?:e[-+]?\d+)?|inf)[ _]*(?P<unit>[a-z]+)")


class HalfLife(NamedTuple):
    """The age at which an interaction's weight has halved.

    Attributes:
        length: the age, as a count of items, baskets or steps. A time is always in seconds: "1day" is (86400, "day").
        unit: "item" counts the user's later interactions, and "basket" their later baskets. "step" is for times that
            are plain numbers. Otherwise it is the unit of time that the user wrote, such as "day".
    """

    length: float
    unit: str

    @classmethod
    def parse(cls, text: str, key: str = "a half-life") -> HalfLife:
        """Read a half-life such as "4items" or "7days", or raise an InputError that names the setting `key`."""
        match = NUMBER_AND_UNIT.fullmatch(text.strip().lower())
        is_in_months = text.endswith("M")  # pandas writes months so, and they must not be read as minutes
        if match and float(match["number"]) > 0 and not is_in_months:
            unit = match["unit"]
            if len(unit) > 2:  # the s of "s" and "ms" is no plural
                unit = unit.removesuffix("s")
            unit = UNIT_ABBREVIATIONS.get(unit, unit)
            if unit in SECONDS or unit in COUNTED_UNITS:
                return cls(float(match["number"]) * SECONDS.get(unit, 1), unit)
        raise InputError(f"{key} must be auto, or such as 4items, 2baskets, 12hours, 7days or 3steps; got {text!r}")

    @property
    def follows_history(self) -> bool:
        """Whether an interaction's age is the number of its user's later items or baskets, and not a time."""
        return self.unit in HISTORY_UNITS

    def __str__(self) -> str:
        """Return text that `parse` reads, to 3 digits. A time is in days, hours or seconds, the largest that fits."""
        if self.unit not in SECONDS:
            unit = self.unit
        elif self.length >= SECONDS["day"]:
            unit = "day"
        elif self.length >= SECONDS["hour"]:
            unit = "hour"
        else:
            unit = "second"
        return f"{self.length / SECONDS.get(unit, 1):.3g}{unit}s"


NO_DECAY = HalfLife(np.inf, "basket")


def decayed_weights(histories: Histories, half_life: HalfLife) -> np.ndarray:
    """Return the (events,) weight of each interaction of a batch of users, halved for every `half_life` of its age.

    An event's age is counted back from its user's latest event. Events with the same user and time have the same age.
    """
    events = histories.events
    age_unit = half_life.unit if half_life.follows_history else "time"

    def compute_ages() -> np.ndarray:
        ends = histories.cached("ends", events.ends)
        if age_unit == "time":
            return events.times[ends - 1] - events.times
        baskets = events.basket_numbers()
        if age_unit == "basket":
            return baskets[ends - 1] - baskets
        return ends - baskets.searchsorted(baskets, "right")  # the number of the user's events in later baskets

    def compute_weights() -> np.ndarray:
        return events.weights * np.exp2(histories.cached(("ages", age_unit), compute_ages) / -half_life.length)

    return histories.cached(("decayed weights", half_life), compute_weights)


def latest_events(histories: Histories) -> np.ndarray:
    """Return the indices, in `histories.events`, of the latest 32 interactions of each user in the batch."""
    events = histories.events
    num_later_events = histories.cached("ends", events.ends) - 1 - np.arange(len(events.items))
    return np.flatnonzero(num_later_events < LATEST_EVENTS)


def shares_of_users(places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Scale the (events,) weights so that they add up to 1 for each user. `places` says whose each event is."""
    return weights / np.bincount(places, weights)[places]
