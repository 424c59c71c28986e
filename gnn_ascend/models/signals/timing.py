"""The settings of the time signals, and the decay that gives older interactions less weight."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, fields
from typing import Literal, NamedTuple

import numpy as np

from gnn_ascend.errors import InputError, require_at_least
from gnn_ascend.log import log
from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import Factors

Strength = float | Literal["auto"]
# Field metadata. A model class with a setting of the same name as a signal gets that setting, and the signal is off.
OFF_IF_MODEL_TAKES_IT = {"off": 0}
SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400, "millisecond": 1e-3}
# "item" counts a user's later interactions. "step" is the unit of a log whose times are plain numbers, only an order.
COUNTED_UNITS = ("item", "step")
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
        length: the age, as a count of items or steps, or in seconds for any unit of time.
        unit: "item" counts the user's later interactions, and "step" is for times that are plain numbers. Otherwise it
            is the unit of time that the user wrote, such as "day".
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
        raise InputError(f"{key} must be auto, or such as 4items, 12hours, 7days or 3steps; got {text!r}")

    @property
    def in_items(self) -> bool:
        """Whether an interaction's age is the number of its user's later interactions, and not a time."""
        return self.unit == "item"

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


@dataclass(frozen=True)
class Timing:
    """The settings of the four time signals that can add to any ranking model's score. They are keys under `model`.

    A signal has a strength and a half-life. After training, validation chooses every setting that is "auto", and
    leaves a signal off unless it clearly gains.

    Attributes:
        recency: how far a user's vector moves toward their latest items, in lengths of that vector. A number from 0
            (off), or "auto". It needs a log with times and a model that ranks by vectors.
        recency_half_life: the age at which an interaction counts half in `recency`. A number with a unit, or "auto":
            "4items" counts the user's later interactions, "12hours" or "7days" is a time, and "3steps" is for a log
            whose times are plain numbers.
        trend: the weight of log(an item's recent count + 0.1) in the item's bias. A number from 0 (off), or "auto".
            It needs a log with times and a model that ranks by vectors.
        trend_half_life: the age at which an interaction counts half in an item's recent count. A time such as "7days",
            a number of steps such as "3steps", or "auto". It cannot be in items.
        bias_share: the share of the model's own item bias that is kept while `trend` is on. A number from 0, or "auto".
        repeat: the weight of log(1 + the user's own recent count of an item) in the item's score. A number from 0
            (off), or "auto". It needs `dataset.repeats=true`.
        repeat_half_life: the age at which an interaction counts half in `repeat`, such as "4items", "7days" or
            "3steps"; or "auto".
        transitions: the weight, in an item's score, of how often that item has followed the user's latest 32 items
            in the training log. A number from 0 (off), or "auto". It needs `model=lightgcn_sequential`.
        transitions_half_life: the age at which one of those latest items counts half, such as "4items", "7days" or
            "3steps"; or "auto".
    """

    recency: Strength = field(default="auto", metadata=OFF_IF_MODEL_TAKES_IT)
    recency_half_life: str = "auto"
    trend: Strength = field(default="auto", metadata=OFF_IF_MODEL_TAKES_IT)
    trend_half_life: str = "auto"
    bias_share: Strength = "auto"
    repeat: Strength = field(default="auto", metadata=OFF_IF_MODEL_TAKES_IT)
    repeat_half_life: str = "auto"
    transitions: Strength = field(default="auto", metadata=OFF_IF_MODEL_TAKES_IT)
    transitions_half_life: str = "auto"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value == "auto":
                continue
            if name.endswith("half_life"):
                half_life = HalfLife.parse(value, f"model.{name}")
                if name == "trend_half_life" and half_life.in_items:
                    raise InputError(f"model.trend_half_life must be a time, such as 7days; got {value!r}")
            else:
                require_at_least(0, {f"model.{name}": value})

    def require_units(self, times_are_order: bool) -> None:
        """Raise InputError if a half-life's unit does not suit the log's times.

        Args:
            times_are_order: whether the log's times are plain numbers without a unit. Such a log refuses a half-life in
                units of time, except seconds, which it takes as steps with a warning. Any other log refuses steps.
        """
        for signal in ("recency", "trend", "repeat", "transitions"):
            text = getattr(self, f"{signal}_half_life")
            if text == "auto" or getattr(self, signal) == 0:
                continue
            setting = f"model.{signal}_half_life={text}"
            unit = HalfLife.parse(text).unit
            if unit == "step" and not times_are_order:
                raise InputError(f"{setting} is for times that are only an order, but this log's times have a unit")
            if unit == "second" and times_are_order:
                log.warning(f"the log's times are only an order, so {setting} counts each step of it as one")
            elif unit in SECONDS and times_are_order:
                raise InputError(
                    f"{setting} needs times with a unit, but the log's are plain numbers. "
                    "Say what they count with dataset.time_unit, or give the half-life in steps or items"
                )


KEYS = tuple(setting.name for setting in fields(Timing))


def decayed_weights(histories: Histories, half_life: HalfLife) -> np.ndarray:
    """Return the (events,) weight of each interaction of a batch of users, halved for every `half_life` of its age.

    An event's age is counted back from its user's latest event. Events with the same user and time have the same age.
    """

    def compute_ages() -> np.ndarray:
        events = histories.events
        if half_life.in_items:  # the number of the user's events in later baskets
            baskets = events.basket_numbers()
            return events.ends() - baskets.searchsorted(baskets, "right")
        return events.times[events.ends() - 1] - events.times

    ages = histories.cached(("ages", half_life.in_items), compute_ages)
    return histories.events.weights * np.exp2(ages / -half_life.length)


def score_unit(factors: Factors) -> float:
    """Return the mean squared length of a model's item vectors, which is about the score of a perfect match.

    The signals' strengths are multiplied by it, so that one strength suits any model. It is 1 for cosine scores.

    Args:
        factors: the model's user vectors, (num_items, dim) item vectors and item biases.
    """
    _, item_vectors, _ = factors
    return float(item_vectors.detach().float().square().sum(1).mean())
