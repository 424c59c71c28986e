"""The keys under `model` that set the signals of a ranking score."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Literal

from gnn_ascend.errors import InputError, require_at_least
from gnn_ascend.log import log
from gnn_ascend.models.signals.decay import NO_DECAY, SECONDS, HalfLife

Strength = float | Literal["auto"]
# Field metadata. A model class with a setting of the same name as a signal gets that setting, and the signal is off.
OFF_IF_MODEL_TAKES_IT = {"off": 0}
NEVER = "never"  # the half-life of counts that do not decay


@dataclass(frozen=True)
class SignalSettings:
    """The settings of the signals that can add to any ranking model's score. They are keys under `model`.

    A signal has a strength and a half-life. After training, one fit on validation chooses every setting that is "auto",
    and leaves a signal off unless it clearly gains. For a half-life it chooses a mix of several.

    Attributes:
        recency: how far a user's vector moves toward their latest items, in lengths of that vector. A number from 0
            (off), or "auto". It needs a log with times and a model that ranks by vectors.
        recency_half_life: the age at which an interaction counts half in `recency`. A number with a unit, or "auto":
            "4items" and "2baskets" count the user's later interactions and later baskets, "12hours" or "7days" is a
            time, and "3steps" is for a log whose times are plain numbers.
        trend: the weight of log(an item's recent count + 0.1) in the item's bias. A number from 0 (off), or "auto".
            It needs a log with times and a model that ranks by vectors.
        trend_half_life: the age at which an interaction counts half in an item's recent count. A time such as "7days",
            a number of steps such as "3steps", or "auto". It cannot be in items or baskets.
        bias_share: the share of the model's own item bias that is kept while `trend` is on. A number from 0, or
            "auto", which keeps all of it and lets validation choose LightGCN's `popularity` instead.
        new_user_half_life: the age at which an interaction counts half in the most popular items, which a user without
            a history gets. A time or a number of steps; "never"; or "auto", which validation chooses if it has 30
            such users, and which otherwise follows the trend.
        repeat: the weight of log(1 + the user's own recent count of an item) in the item's score. A number from 0
            (off), or "auto". It needs `dataset.repeats=true`, or a log of sessions.
        repeat_half_life: the age at which an interaction counts half in `repeat`, such as "4items", "7days" or
            "3steps"; or "auto".
        transitions: the weight, in an item's score, of how often that item has followed the user's latest 32 items
            in the training log. A number from 0 (off), or "auto". It needs `model=lightgcn_sequential`.
        transitions_half_life: the age at which one of those latest items counts half, such as "4items", "7days" or
            "3steps"; or "auto".
        content: the weight, in an item's score, of its mean cosine similarity to the user's items in the columns of
            `dataset.item_table`. A number from 0 (off), or "auto".
        content_half_life: the age at which one of the user's items counts half in `content`, such as "4items", "7days"
            or "3steps"; or "auto".
        cold_start: what takes the place of `content` for an item that has no interaction: the weight of its root mean
            square similarity to the user's latest 32 items. A number from 0 (off), or "auto", which is at least 0.01
            unless `content` is set to 0.
        signal_mix: how validation divided each signal's strength among its terms, such as half-lives. The run sets it.
    """

    recency: Strength = field(default="auto", metadata=OFF_IF_MODEL_TAKES_IT)
    recency_half_life: str = "auto"
    trend: Strength = field(default="auto", metadata=OFF_IF_MODEL_TAKES_IT)
    trend_half_life: str = "auto"
    bias_share: Strength = "auto"
    new_user_half_life: str = "auto"
    repeat: Strength = field(default="auto", metadata=OFF_IF_MODEL_TAKES_IT)
    repeat_half_life: str = "auto"
    transitions: Strength = field(default="auto", metadata=OFF_IF_MODEL_TAKES_IT)
    transitions_half_life: str = "auto"
    content: Strength = field(default="auto", metadata=OFF_IF_MODEL_TAKES_IT)
    content_half_life: str = "auto"
    cold_start: Strength = field(default="auto", metadata=OFF_IF_MODEL_TAKES_IT)
    signal_mix: dict[str, dict[str, float]] | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value == "auto" or name == "signal_mix" or (name, value) == ("new_user_half_life", NEVER):
                continue
            if name.endswith("half_life"):
                half_life = HalfLife.parse(value, f"model.{name}")
                if name in ("trend_half_life", "new_user_half_life") and half_life.follows_history:
                    raise InputError(f"model.{name} must be a time, such as 7days; got {value!r}")
            else:
                require_at_least(0, {f"model.{name}": value})

    def half_life(self, signal: str) -> HalfLife | None:
        """Return the half-life that the user set for the named signal, or None if it is "auto" or has none."""
        text = getattr(self, f"{signal}_half_life", "auto")
        if text == "auto":
            return None
        return NO_DECAY if text == NEVER else HalfLife.parse(text)

    def require_units(self, times_are_order: bool) -> None:
        """Raise InputError if a half-life's unit does not suit the log's times.

        Args:
            times_are_order: whether the log's times are plain numbers without a unit. Such a log refuses a half-life in
                units of time, except seconds, which it takes as steps with a warning. Any other log refuses steps.
        """
        for signal in (*KEYS, "new_user"):
            half_life = self.half_life(signal)
            if half_life is None or getattr(self, signal, None) == 0:
                continue
            setting = f"model.{signal}_half_life={getattr(self, f'{signal}_half_life')}"
            if half_life.unit == "step" and not times_are_order:
                raise InputError(f"{setting} is for times that are only an order, but this log's times have a unit")
            if half_life.unit == "second" and times_are_order:
                log.warning(f"the log's times are only an order, so {setting} counts each step of it as one")
            elif half_life.unit in SECONDS and times_are_order:
                raise InputError(
                    f"{setting} needs times with a unit, but the log's are plain numbers. "
                    "Say what they count with dataset.time_unit, or give the half-life in steps or items"
                )


KEYS = tuple(setting.name for setting in fields(SignalSettings))
