"""Optuna's distributions for overrides such as `train.lr=tag(log, interval(0.001, 0.02))`."""

from __future__ import annotations

from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Transformer
from hydra.errors import HydraException
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from gnn_ascend.errors import InputError


def _distribution(override: Override) -> BaseDistribution:
    """As in Hydra's own plugin for Optuna, a range includes its end."""
    sweep: Any = override.value()
    if not (override.is_interval_sweep() or override.is_range_sweep()) or getattr(sweep, "shuffle", False):
        return CategoricalDistribution(list(override.sweep_iterator(Transformer.encode)))  # type: ignore[arg-type]
    if override.is_range_sweep():
        whole = all(isinstance(x, int) for x in (sweep.start, sweep.stop, sweep.step))
        return (IntDistribution if whole else FloatDistribution)(sweep.start, sweep.stop, step=sweep.step)
    whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
    return (IntDistribution if whole else FloatDistribution)(sweep.start, sweep.end, log="log" in sweep.tags)


def space_of(words: list[str]) -> tuple[dict[str, BaseDistribution], dict[str, str]]:
    """The keys that are searched, and those that are fixed. A fixed value wins over a sweep of its key."""
    space: dict[str, BaseDistribution] = {}
    fixed: dict[str, str] = {}
    for override in OverridesParser.create().parse_overrides(words):
        key = override.get_key_element()
        if not override.is_sweep_override():
            fixed[key] = override.get_value_element_as_str()
            continue
        try:
            space[key] = _distribution(override)
        except ValueError as error:
            raise InputError(f"{override.input_line} cannot be searched: {error}") from None
    return {key: x for key, x in space.items() if key not in fixed}, fixed


def value_in(distribution: BaseDistribution, stored: object) -> Any:
    """Return the distribution's value for a setting as an override spelled it, or as a run's config holds it.

    Returns None if the distribution has no such value.
    """
    if isinstance(distribution, CategoricalDistribution):
        wanted = [stored, _parse_value(stored)]
        return next((choice for choice in distribution.choices if _parse_value(choice) in wanted), None)
    if isinstance(distribution, FloatDistribution):
        return float(str(stored))
    return int(str(stored))


def _parse_value(value: object) -> Any:
    """Return what Hydra makes of an override's value, such as the list in "[5,5]"."""
    if not isinstance(value, str):
        return value
    try:
        return OverridesParser.create().parse_overrides([f"key={value}"])[0].value()
    except HydraException:  # it is text that an override would have quoted
        return value
