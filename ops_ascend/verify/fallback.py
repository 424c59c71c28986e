"""The way out when a kernel fails a check: its variant gives way to another one.

Each family of kernels comes in several variants, which `backends/shapes.py` and the messages call *shapes*. A device
has an *order* of them, best first. A variant that fails is dropped from that order.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection

import torch

from ops_ascend.backends import shapes


def _usable_subsets(variants: tuple[str, ...]) -> list[tuple[str, ...]]:
    """List the subsets of one family's `variants` that are worth trying, the whole of them first.

    A call takes the first variant, or the first untiled one if it cannot be tiled. So a subset needs an untiled
    variant, and of the subsets that agree in those two, only the largest is listed.
    """
    subset_by_effect: dict[tuple[str, str], tuple[str, ...]] = {}
    for size in range(len(variants), 0, -1):
        for subset in itertools.combinations(variants, size):
            untiled = [name for name in subset if not shapes.SHAPES[name].tiled]
            if untiled:
                subset_by_effect.setdefault((subset[0], untiled[0]), subset)
    return list(subset_by_effect.values())


def _reduced_orders(order: shapes.Order) -> list[shapes.Order]:
    """List the usable orders that lack some of the variants in `order`. Those that lack the fewest come first."""
    subsets_by_family = [_usable_subsets(variants) for variants in order.values()]
    orders: list[shapes.Order] = [
        dict(zip(order, subsets, strict=True)) for subsets in itertools.product(*subsets_by_family)
    ]

    def num_variants(reduced: shapes.Order) -> int:
        return sum(len(variants) for variants in reduced.values())

    return sorted(orders[1:], key=num_variants, reverse=True)  # the first is `order` itself


def drop_variants_until(passes: Callable[[], bool], device: torch.device, families: Collection[str]) -> str | None:
    """Find the fewest kernel variants without which a failed check passes, and drop them on this device for good.

    Args:
        passes: repeats the check with the variants that are in force, and returns whether it passed.
        families: the families of kernels that may be at fault, such as "rows".

    Returns:
        The dropped variants in words, such as "'slices' for rows", or None if the check passes with no choice.
    """
    order = shapes.order_on(device)
    for reduced in _reduced_orders({family: order[family] for family in families}):
        with shapes.trying(device, reduced):
            if not passes():
                continue
        shapes.keep(device, {**order, **reduced})
        dropped = []
        for family, kept in reduced.items():
            dropped += [f"{name!r} for {family}" for name in order[family] if name not in kept]
        return " and ".join(dropped)
    return None


def warning(failure: str, dropped: str) -> str:
    """Return the message for a `failure` that was mended by dropping the variants `dropped`."""
    return (
        f"{failure}, so the kernel shape {dropped} gives way to the next. "
        "Please report the output of `python -m ops_ascend.doctor`."
    )


def refusal(failure: str) -> str:
    """Return the message for a `failure` that no other variant mends."""
    return f"{failure}. Use backend=reference, and report the output of `python -m ops_ascend.doctor`."
