"""How a ranking model uses a log's times: the signals' settings, and the decay of older rows."""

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
OFF = {"off": 0}  # a signal is off for a model class that has a setting of the same name, and sees to it itself
SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400, "millisecond": 1e-3}
COUNTED_UNITS = ("item", "step")  # a user's rows; and the numbers of a log whose times are only an order
SHORT_UNITS = {"s": "second", "m": "minute", "ms": "millisecond", "h": "hour", "d": "day", "w": "week", "i": "item"}
SHORT_UNITS |= {"sec": "second", "msec": "millisecond", "min": "minute", "hr": "hour", "wk": "week"}


class HalfLife(NamedTuple):
    """The age at which a row's weight has halved.

    Attributes:
        length: in items, in steps, or for any unit of time in seconds.
        unit: "item", "step", or the unit of time that it was given in.
    """

    length: float
    unit: str

    @classmethod
    def parse(cls, text: str, key: str = "a half-life") -> HalfLife:
        """Read a setting such as "4items" or "7days". `key` names it in the error."""
        match = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?|inf)[ _]*([a-z]+)", text.strip().lower())
        if match and float(match[1]) > 0 and not text.endswith("M"):  # pandas writes months so
            word = match[2] if len(match[2]) < 3 else match[2].removesuffix("s")
            unit = SHORT_UNITS.get(word, word)
            if unit in SECONDS or unit in COUNTED_UNITS:
                return cls(float(match[1]) * SECONDS.get(unit, 1), unit)
        raise InputError(f"{key} must be auto, or such as 4items, 12hours, 7days or 3steps; got {text!r}")

    @property
    def in_items(self) -> bool:
        return self.unit == "item"

    def __str__(self) -> str:
        unit = self.unit
        if unit in SECONDS:
            unit = next((name for name in ("day", "hour") if self.length >= SECONDS[name]), "second")
        return f"{self.length / SECONDS.get(unit, 1):.3g}{unit}s"


@dataclass(frozen=True)
class Timing:
    """Keys under `model` that every ranking model has. Validation chooses those that are "auto".

    Each strength has a half-life, and a strength of 0 turns its part off.
    """

    # How far a user's vector leans toward their latest items, in its own lengths
    recency: Strength = field(default="auto", metadata=OFF)
    recency_half_life: str = "auto"
    # The weight of the logarithm of an item's recent count in its bias
    trend: Strength = field(default="auto", metadata=OFF)
    trend_half_life: str = "auto"
    bias_share: Strength = "auto"  # how much of the model's own bias stays beside a trend
    # The weight of the logarithm of the user's own recent count of an item
    repeat: Strength = field(default="auto", metadata=OFF)
    repeat_half_life: str = "auto"
    # The weight of what has followed the user's latest items
    transitions: Strength = field(default="auto", metadata=OFF)
    transitions_half_life: str = "auto"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value != "auto" and name.endswith("half_life"):
                if HalfLife.parse(value, f"model.{name}").in_items and name == "trend_half_life":
                    raise InputError(f"model.trend_half_life must be a time, such as 7days; got {value!r}")
            elif value != "auto":
                require_at_least(0, {f"model.{name}": value})

    def require_units(self, times_are_order: bool) -> None:
        """Refuse a half-life in days on a log whose times are only an order, and one in steps on a log with dates."""
        for part in ("recency", "trend", "repeat", "transitions"):
            text = getattr(self, f"{part}_half_life")
            if text == "auto" or getattr(self, part) == 0:
                continue
            setting = f"model.{part}_half_life={text}"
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


def decayed(histories: Histories, half_life: HalfLife) -> np.ndarray:
    """Each event's weight, halved for each half-life that it lies before its user's latest. A basket has one age."""

    def ages() -> np.ndarray:
        events = histories.events
        if not half_life.in_items:
            return events.times[events.ends() - 1] - events.times
        return events.ends() - (baskets := events.baskets()).searchsorted(baskets, "right")

    return histories.events.weights * np.exp2(histories.derived(("ages", half_life.in_items), ages) / -half_life.length)


def score_unit(factors: Factors) -> float:
    """About the score of a perfect match, so that one strength suits any model. It is 1 for cosines."""
    return float(factors[1].detach().float().square().sum(1).mean())
