"""Find the few values that lie far from all others, so that no statistic of a run follows a single row.

A value is extreme only if a wide gap separates it from the rest, so a long tail without a gap is left alone.
The more values lie beyond a gap, the wider it must be.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gnn_ascend.log import log

EXTREME_SHARE = 0.1  # of the values at one end; no more than this can be extreme
FEWEST_VALUES = 20  # with fewer, nothing shows what is usual

SAMPLED_TIMES = 2**16  # of each block, to find the middle of a log
NARROWEST_TIME_GAP = 0.02  # of the middle's length. A narrower one moves "now" by under a usual half-life
USUAL_TIME_GAPS = 10  # a gap must also be this many times the mean gap between the middle's distinct times
SPARSENESS = 20  # and this many times as long as the rows beyond it would last at the middle's rate

NARROWEST_JUMP = 5  # the ratio between a value's distance from the median and the next smaller distance
ALWAYS_FEW = 3  # values that may lie beyond the narrowest jump, however few there are in all
JUMP_PER_SHARE = 1e5  # otherwise a jump of 100 isolates at most 0.1% of the values, and one of 10,000 a tenth


class Period(NamedTuple):
    """The time span of a table of interactions, leaving out outliers such as 1970 or 2099.

    Attributes:
        first, last: the earliest and the latest time that is not an outlier.
        strays: the number of rows whose times lie outside that span.
    """

    first: float
    last: float
    strays: int


def usual_period(blocks: Callable[[], Iterable[np.ndarray]], extreme_share: float = EXTREME_SHARE) -> Period:
    """Return the time span of a table of interactions, leaving out its stray times (outliers), such as 1970 or 2099.

    Going outward from the middle of the times, all rows beyond the first wide gap are strays. A gap is wide if it is
    over 2% of the middle's length, over 10 times the mean gap between the middle's distinct times, and over 20 times
    the middle's length times the share of the rows beyond it. A table of under 20 rows has no strays.

    Args:
        blocks: a function that yields all the times, an (n,) array at a time. It is called twice.
        extreme_share: the largest share of the rows at either end that may be strays. The rest is the middle.

    Returns:
        The `first` and the `last` time that is no stray, and the number of rows that are `strays`.
    """
    sample = np.concatenate([times[:: max(1, len(times) // SAMPLED_TIMES)].copy() for times in blocks()])
    start = np.quantile(sample, extreme_share, method="lower")
    end = np.quantile(sample, 1 - extreme_share, method="higher")
    earlier = []
    later = []
    rows = 0
    for times in blocks():
        earlier.append(times[times < start])
        later.append(times[times > end])
        rows += len(times)

    middle = np.unique(sample[(sample >= start) & (sample <= end)])
    if len(middle) > 1:
        usual_gap = np.diff(middle).mean()
    else:  # most rows share one time, so only the others can show the log's resolution
        gaps = np.diff(np.unique(sample))
        usual_gap = gaps.min() if len(gaps) else 0
    narrowest = max(NARROWEST_TIME_GAP * (end - start), USUAL_TIME_GAPS * usual_gap)

    def walk_outward(edge: float, outer: np.ndarray) -> tuple[float, int]:
        """Return the last time before the first wide gap, and the rows beyond it. `outer` leads away from `edge`."""
        times = np.append(edge, outer)
        beyond = np.arange(len(outer), 0, -1)
        needed = np.maximum(narrowest, SPARSENESS * (end - start) * beyond / rows)
        wide = np.flatnonzero(np.abs(np.diff(times)) > needed)
        if not len(wide) or rows < FEWEST_VALUES or not extreme_share:
            return float(times[-1]), 0
        return float(times[wide[0]]), int(beyond[wide[0]])

    first, too_early = walk_outward(start, np.sort(np.concatenate(earlier))[::-1])
    last, too_late = walk_outward(end, np.sort(np.concatenate(later)))
    return Period(first, last, too_early + too_late)


def usual_range(values: np.ndarray) -> tuple[float, float]:
    """Return (lowest, highest) of (n,) values, leaving out NaN and outliers. With no value, return (-inf, inf).

    With the values sorted by their distance from the median, a jump is the ratio of one distance to the one before.
    The values beyond a jump of at least `NARROWEST_JUMP` (5) are outliers if there are at most 3 of them. A larger
    jump may have more: a jump of 1,000 may have 1% of all values beyond it, and so on in proportion, up to a tenth.
    Fewer than 20 values have no outliers.
    """
    values = values[~np.isnan(values)].astype(np.float64)
    if not len(values):
        return -np.inf, np.inf
    if len(values) >= FEWEST_VALUES:
        median = np.quantile(values, 0.5, method="lower")
        distances = np.abs(values - median)
        values = values[distances <= _usual_distance(distances, abs(median))]
    return float(values.min()), float(values.max())


def usual_weights(weights: np.ndarray) -> tuple[float, float]:
    """Return the limits (0, highest) to clip (n,) weights to, where `highest` is the largest that is no outlier.

    Outliers start at a weight that is at least `NARROWEST_JUMP` (5) times the next smaller weight. They must be few: at
    most 3, or a share of the weights up to that ratio / 100,000, and never over a tenth. With fewer than 20 weights,
    `highest` is infinity.
    """
    if len(weights) < FEWEST_VALUES:
        return 0.0, np.inf
    return 0.0, _usual_distance(weights.astype(np.float64), 0)


def _usual_distance(distances: np.ndarray, scale: float) -> float:
    """Return the largest of the (n,) distances that lies below the first wide jump among them.

    Args:
        scale: what the smallest distance above 0 is compared with, as in a column that is nearly constant.
    """
    count = len(distances)
    outer = int(EXTREME_SHARE * count)
    largest = np.sort(np.partition(distances, count - outer - 1)[count - outer - 1 :])
    below = np.where(largest[:-1] > 0, largest[:-1], scale or np.inf)
    jumps = largest[1:] / below
    beyond = np.arange(outer, 0, -1)
    is_few = beyond <= np.maximum(ALWAYS_FEW, count * jumps / JUMP_PER_SHARE)
    wide = np.flatnonzero((jumps >= NARROWEST_JUMP) & is_few)
    return float(largest[wide[0]] if len(wide) else largest[-1])


def clip_and_count(values: np.ndarray, limits: tuple[float, float], what: str) -> np.ndarray:
    """Return the values clipped to `limits` (low, high), and warn with a count if that changes any.

    Args:
        what: the values' name in the warning, in the plural, such as "ratings".
    """
    low, high = limits
    outside = (values < low) | (values > high)
    if not outside.any():
        return values
    warn_of_extremes(int(outside.sum()), values[outside][0], limits, what)
    return values.clip(low, high).astype(values.dtype)


def warn_of_extremes(count: int, example: float, limits: tuple[float, float], what: str) -> None:
    """Warn that `count` outliers, of which `example` is one, are clipped to `limits` (low, high).

    Args:
        what: the values' name in the warning, in the plural, such as "ratings".
    """
    log.warning(
        f"{count:,} {what}, such as {example:g}, lie far outside the others. "
        f"Each counts as the nearest value from {limits[0]:g} to {limits[1]:g}"
    )
