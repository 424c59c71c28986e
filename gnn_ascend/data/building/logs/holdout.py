"""The ways to hold pairs out. Each gives, for one partition of users after another, a mask of the held-out rows.

How the rows are partitioned plays no part in the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.splits import quotas

Partitioned = Callable[[str], Iterator[np.ndarray]]  # a column of the rows that may be held out. "user" is rising
STRIDE = 256
SWEEPS = 8  # over a shuffle to invert it, each of which holds a part of the result


def shuffled(count: int, random: np.random.Generator) -> np.ndarray:
    """`random.permutation(count)`, in half the memory."""
    order = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    random.shuffle(order)
    return order


def _turns(order: np.ndarray, sizes: Sequence[int]) -> Iterator[np.ndarray]:
    """Where each row is in `order`."""
    ends, first = np.cumsum(sizes), 0
    while first < len(sizes):
        start = int(ends[first] - sizes[first])
        last = max(first + 1, int(ends.searchsorted(start + max(4 * disk.BLOCK, len(order) // SWEEPS), "right")))
        turns, done = np.empty(ends[last - 1] - start, order.dtype), 0
        for block in disk.blocks(order):
            places = np.flatnonzero((block >= start) & (block < start + len(turns)))
            turns[block.take(places) - start], done = places + done, done + len(block)
        yield from np.split(turns, ends[first : last - 1] - start)
        first = last


def _first_of_each(
    free: Partitioned, turns: Iterable[np.ndarray], share: float, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """A `share` of each user's rows: those with the lowest turns."""
    counted = [(users[0], np.bincount(users - users[0])) for users in free("user") if len(users)]
    sizes = np.zeros(counted[-1][0] + len(counted[-1][1]), np.int64)
    for first, counts in counted:
        sizes[first : first + len(counts)] = counts
    wanted = quotas(sizes, share, random)
    for users, turn in zip(free("user"), turns, strict=True):
        first, stop = (users[0], users[-1] + 1) if len(users) else (0, 0)
        local, counts = users - first, sizes[first:stop]
        keys = local.astype(np.int64) << 36 | turn
        yield keys < np.sort(keys)[counts.cumsum() - counts + wanted[first:stop].clip(min=0)].take(local)


def share_of_each(
    free: Partitioned, sizes: Sequence[int], share: float, random: np.random.Generator
) -> Iterator[np.ndarray]:
    return _first_of_each(free, _turns(shuffled(sum(sizes), random), sizes), share, random)


def tail_of_each(free: Partitioned, share: float, random: np.random.Generator) -> Iterator[np.ndarray]:
    return _first_of_each(free, (2**35 - rows for rows in free("row")), share, random)


def share_of_all(sizes: Sequence[int], share: float, random: np.random.Generator) -> Iterator[np.ndarray]:
    order = shuffled(sum(sizes), random)
    return (part < round(len(order) * share) for part in np.split(order, np.cumsum(sizes)[:-1]))


def last_baskets(users: np.ndarray, times: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """In one partition, each user's rows from their latest `counted` time on, if they have an earlier one."""
    if not counted.any():
        return np.zeros(len(users), bool)
    users = users - users.min()
    first, last = np.full(users.max() + 1, times.max()), np.full(users.max() + 1, times.min())
    np.minimum.at(first, users[counted], times[counted])
    np.maximum.at(last, users[counted], times[counted])
    return (times >= last[users]) & (first < last)[users]


def _nth_time(free: Partitioned, n: int) -> tuple[np.generic, np.generic]:
    """The earliest, and the one at index n of them all in order. A regular sample of each partition brackets it."""
    samples = [np.sort(times)[::STRIDE].copy() for times in free("time")]
    sample = np.sort(np.concatenate([*samples, *(np.sort(times)[-1:].copy() for times in free("time"))]))
    low, high = sample[n // STRIDE], sample[min(n // STRIDE + 2 * len(samples), len(sample) - 1)]
    between = np.sort(np.concatenate([times[(times > low) & (times < high)] for times in free("time")]))
    place = n - sum(int((times <= low).sum()) for times in free("time"))
    return sample[0], low if place < 0 else between[place] if place < len(between) else high


def latest_of_all(free: Partitioned, sizes: Sequence[int], share: float) -> tuple[Iterator[np.ndarray], int]:
    """Return masks of the latest `share` of all rows, and how many rows they hold out.

    Rows with the same time stay together, on the side that comes nearer to the share. The earliest are never held out.
    """
    wanted = round(sum(sizes) * share)
    if not wanted:
        return (np.zeros(size, bool) for size in sizes), 0
    earliest, cut = _nth_time(free, sum(sizes) - wanted)
    after_cut = 0
    from_cut = 0
    for times in free("time"):
        after_cut += int((times > cut).sum())
        from_cut += int((times >= cut).sum())
    if cut == earliest or (after_cut and wanted - after_cut < from_cut - wanted):
        return (times > cut for times in free("time")), after_cut
    return (times >= cut for times in free("time")), from_cut


def span(free: Partitioned) -> tuple[float, float]:
    """The earliest time and the latest."""
    ends = np.array([(times.min(), times.max()) for times in free("time") if len(times)])
    return ends.min(), ends.max()
