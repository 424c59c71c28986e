"""How a ranking model uses a log's times: the settings, and the scorer that applies the first two of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse
import torch

from gnn_ascend.errors import InputError, require_at_least
from gnn_ascend.log import log
from gnn_ascend.models.histories import Histories
from gnn_ascend.models.scorers import DotProduct, Factors, Vectors
from ops_ascend.runtime.transfer import upload

Strength = float | Literal["auto"]
SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400, "millisecond": 1e-3}
COUNTED_UNITS = ("item", "step")  # a user's rows; and the numbers of a log whose times are only an order
SHORT_UNITS = {"s": "second", "m": "minute", "ms": "millisecond", "h": "hour", "d": "day", "w": "week", "i": "item"}
SHORT_UNITS |= {"sec": "second", "msec": "millisecond", "min": "minute", "hr": "hour", "wk": "week"}
FEW = 0.1  # added to a recent count under its logarithm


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

    recency: Strength = "auto"  # how far a user's vector leans toward their latest items, in its own lengths
    recency_half_life: str = "auto"
    trend: Strength = "auto"  # the weight of the logarithm of an item's recent count in its bias
    trend_half_life: str = "auto"
    bias_share: Strength = "auto"  # how much of the model's own bias stays beside a trend
    repeat: Strength = "auto"  # the weight of the logarithm of the user's own recent count of an item
    repeat_half_life: str = "auto"
    transitions: Strength = "auto"  # the weight of what has followed the user's latest items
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


KEYS = tuple(field.name for field in fields(Timing))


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


class Timely(DotProduct):
    """A product plus a bias still: users' vectors lean toward their latest items, and the bias follows recent counts.

    `everyone` gives the histories of all users, for their exported vectors.
    """

    def __init__(
        self,
        plain: DotProduct,
        recency: tuple[float, HalfLife] | None,
        trend: tuple[float, float, np.ndarray] | None,
        everyone: Callable[[], Iterator[Histories]],
    ) -> None:
        """`trend` has its strength, the share of the old bias that stays, and each item's recent count."""
        users, items, bias = plain.factors()
        if trend:
            logs = (trend[0] * score_unit(plain.factors()) * np.log(trend[2] + FEW)).astype(np.float32)
            bias = trend[1] * bias + upload(torch.from_numpy(logs), bias.device)
        self._plain, self._recency, self._everyone, self._counts = plain, recency, everyone, trend and trend[2]
        self._factors = users, items, bias

    @cached_property
    def on_host(self) -> list[np.ndarray]:
        return [*self._plain.on_host[:2], self._factors[2].detach().float().cpu().numpy()]

    def allow_histories(self, sample: Histories) -> None:
        self._plain.allow_histories(sample)

    def popularity(self) -> np.ndarray | None:
        return self._counts

    def _latest(self, histories: Histories, half_life: HalfLife) -> np.ndarray:
        """The direction of each user's latest items."""
        events, items = histories.events, self.on_host[1]
        offsets = events.places.searchsorted(np.arange(len(histories.users) + 1))
        weights = decayed(histories, half_life).astype(np.float32)
        sums = scipy.sparse.csr_array((weights, events.items, offsets), (len(histories.users), len(items))) @ items
        return sums / np.maximum(np.sqrt(np.square(sums).sum(1, keepdims=True)), 1e-30)

    def queries(self, histories: Histories) -> Vectors:
        queries = self._plain.queries(histories)
        if self._recency is None:
            return queries
        strength, half_life = self._recency
        latest = histories.derived(("latest", half_life), lambda: self._latest(histories, half_life))
        lengths = np.sqrt(np.square(queries.rows).sum(1, keepdims=True))
        return queries._replace(rows=queries.rows + np.float32(strength) * lengths * latest)

    @cached_property
    def _leaning(self) -> Factors:
        users = self.on_host[0].copy()
        for histories in self._everyone():
            known = histories.users >= 0
            users[histories.users[known]] = self.queries(histories).rows[known]
        return torch.from_numpy(users), *self._factors[1:]

    def factors(self) -> Factors:
        return self._leaning if self._recency else self._factors
