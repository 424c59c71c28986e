"""Turn overrides such as `train.lr=tag(log, interval(0.001, 0.02))` into Optuna's distributions."""

from __future__ import annotations

from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Transformer
from hydra.errors import HydraException
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from gnn_ascend.errors import InputError


def _numeric_distribution(*numbers: object) -> Any:
    """Return the class of distribution for a sweep that is written with these numbers."""
    if all(isinstance(number, int) for number in numbers):
        return IntDistribution
    return FloatDistribution


def _distribution(override: Override) -> BaseDistribution:
    """Return the distribution for a sweep of one key. As in Hydra's own plugin for Optuna, a range includes its end."""
    sweep: Any = override.value()
    is_numeric = override.is_interval_sweep() or override.is_range_sweep()
    if not is_numeric or getattr(sweep, "shuffle", False):
        return CategoricalDistribution(list(override.sweep_iterator(Transformer.encode)))  # type: ignore[arg-type]
    if override.is_range_sweep():
        distribution_class = _numeric_distribution(sweep.start, sweep.stop, sweep.step)
        return distribution_class(sweep.start, sweep.stop, step=sweep.step)
    distribution_class = _numeric_distribution(sweep.start, sweep.end)
    return distribution_class(sweep.start, sweep.end, log="log" in sweep.tags)


def parse_search_space(overrides: list[str]) -> tuple[dict[str, BaseDistribution], dict[str, str]]:
    """Split a search's overrides into the keys that are searched and the keys that are fixed.

    A key that is both swept and given a single value is fixed.

    Returns:
        Optuna's distribution for each searched key, and the value of each fixed key as text.
    """
    distributions: dict[str, BaseDistribution] = {}
    fixed: dict[str, str] = {}
    for override in OverridesParser.create().parse_overrides(overrides):
        key = override.get_key_element()
        if not override.is_sweep_override():
            fixed[key] = override.get_value_element_as_str()
            continue
        try:
            distributions[key] = _distribution(override)
        except ValueError as error:
            raise InputError(f"{override.input_line} cannot be searched: {error}") from None
    space = {key: distribution for key, distribution in distributions.items() if key not in fixed}
    return space, fixed


def value_in(distribution: BaseDistribution, stored: object) -> Any:
    """Convert an earlier trial's stored value of a setting to the form that Optuna's `distribution` uses.

    `stored` is the text of an override's value, or the value in a run's config. The result is None if the distribution
    is categorical and has no such choice.
    """
    if isinstance(distribution, CategoricalDistribution):
        spellings = [stored, _parse_value(stored)]
        return next((choice for choice in distribution.choices if _parse_value(choice) in spellings), None)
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
