"""The rows of the Markdown table that scripts/benchmark.py prints."""

from __future__ import annotations

from typing import NamedTuple


class Row(NamedTuple):
    """The five cells of one line in the table of benchmark results, as text.

    Attributes:
        what: the name of the measured work.
        ours: our figure, with its unit.
        peer: the name and the figure of the library or setup that we compare with.
        ratio: for times, the peer's time divided by ours.
        target: the goal, marked if it was missed.
    """

    what: str
    ours: str = ""
    peer: str = ""
    ratio: str = ""
    target: str = ""


def verdict(target: str, missed: bool) -> str:
    """Return the text of a row's target cell: `target`, with a bold mark if the target was missed."""
    return f"{target}, **missed**" if missed else target


def format_duration(seconds: float) -> str:
    """Return a time with three digits and a unit, such as "1.25 s" or "40 ms"."""
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{1000 * seconds:.3g} ms"


def speedup_row(what: str, our_seconds: float, peer_name: str, peer_seconds: float, target: float | None) -> Row:
    """Return a row of the results table with our time, another implementation's time, and our speed-up.

    Args:
        what: the name of the measured work.
        our_seconds: our time.
        peer_name: the name of the other implementation.
        peer_seconds: its time.
        target: the least wanted `peer_seconds / our_seconds`, below which the row says "missed". None sets no target.
    """
    speedup = peer_seconds / our_seconds
    target_cell = "" if target is None else verdict(f"{target:g}x", speedup < target)
    peer_cell = f"{peer_name}: {format_duration(peer_seconds)}"
    return Row(what, format_duration(our_seconds), peer_cell, f"{speedup:.2f}x", target_cell)


def limit_row(what: str, value: float, unit: str, limit: float | None) -> Row:
    """Return a row of the results table for one measurement that is compared with no other library's.

    Args:
        what: the name of the measurement.
        value: the measured number.
        unit: the text that follows the number, such as " GB".
        limit: the largest wanted value, above which the row says "missed". None sets no limit.
    """
    target_cell = "" if limit is None else verdict(f"{limit:g}{unit}", value > limit)
    return Row(what, f"{value:.3g}{unit}", target=target_cell)
