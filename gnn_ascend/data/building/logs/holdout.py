"""Choose the interactions to hold out, without having them all in memory.

The interactions lie in partitions, each with a range of users. A strategy yields a mask of the held-out rows for one
partition after another. How the rows are partitioned does not affect the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.splits import held_out_counts

# Takes the name of a column, and yields that column of the rows that may be held out, for each partition in turn.
ColumnReader = Callable[[str], Iterator[np.ndarray]]

SAMPLE_STRIDE = 256  # a quantile of the times is first bracketed from one time in this many
SWEEPS = 8  # a shuffle is inverted in about this many passes, so that only a part of the inverse is in memory
_PRIORITY_BITS = 36  # the low bits of an int64 sort key, which hold a row's priority; the high bits hold its user


def shuffled(count: int, random: np.random.Generator) -> np.ndarray:
    """Return `random.permutation(count)`, but as int32 where that fits, which takes half the memory."""
    order = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    random.shuffle(order)
    return order


def _inverse_by_partition(order: np.ndarray, sizes: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield, for each partition, the position of each of its rows in `order`, a permutation of all rows."""
    ends = np.cumsum(sizes)
    rows_per_sweep = max(4 * disk.BLOCK, len(order) // SWEEPS)
    first_partition = 0
    while first_partition < len(sizes):
        # One sweep over `order` serves as many whole partitions as fit, and at least one.
        first_row = int(ends[first_partition] - sizes[first_partition])
        stop_partition = max(first_partition + 1, int(ends.searchsorted(first_row + rows_per_sweep, "right")))
        stop_row = int(ends[stop_partition - 1])
        positions = np.empty(stop_row - first_row, order.dtype)
        block_start = 0
        for block in disk.blocks(order):
            hits = np.flatnonzero((block >= first_row) & (block < stop_row))
            positions[block.take(hits) - first_row] = hits + block_start
            block_start += len(block)
        yield from np.split(positions, ends[first_partition : stop_partition - 1] - first_row)
        first_partition = stop_partition


def _rows_per_user(read_column: ColumnReader) -> np.ndarray:
    """Count the rows of each user, up to the last user who has any."""
    counted = [(users[0], np.bincount(users - users[0])) for users in read_column("user") if len(users)]
    last_start, last_counts = counted[-1]
    rows_per_user = np.zeros(last_start + len(last_counts), np.int64)
    for first_user, counts in counted:
        rows_per_user[first_user : first_user + len(counts)] = counts
    return rows_per_user


def _lowest_priorities_of_each_user(
    read_column: ColumnReader, priorities: Iterable[np.ndarray], share: float, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield masks of the `share` of each user's rows whose priorities, which must be distinct, are lowest."""
    rows_per_user = _rows_per_user(read_column)
    held_out_per_user = held_out_counts(rows_per_user, share, random)
    for users, priority in zip(read_column("user"), priorities, strict=True):
        if not len(users):
            yield np.zeros(0, bool)
            continue
        user_range = slice(users[0], users[-1] + 1)
        local_users = users - users[0]
        counts = rows_per_user[user_range]
        keys = local_users.astype(np.int64) << _PRIORITY_BITS | priority
        # Among the sorted keys, a user's held-out rows come first, so the key of their first kept row is a threshold.
        first_kept = counts.cumsum() - counts + held_out_per_user[user_range].clip(min=0)
        thresholds = np.sort(keys)[first_kept]
        yield keys < thresholds.take(local_users)


def random_share_of_each_user(
    read_column: ColumnReader, sizes: Sequence[int], share: float, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Choose at random the fraction `share` of each user's interactions to hold out. Each user keeps at least one.

    The interactions (rows) are stored in partitions, each of which holds one range of users.

    Args:
        read_column: a function that, called with "user", yields the (rows,) user indices of each partition in turn.
            They must be sorted, from one partition to the next too.
        sizes: the number of rows in each partition.

    Returns:
        An iterator with a (rows,) boolean mask for each partition, which is True for a held-out row.
    """
    priorities = _inverse_by_partition(shuffled(sum(sizes), random), sizes)
    return _lowest_priorities_of_each_user(read_column, priorities, share, random)


def tail_of_each_user(read_column: ColumnReader, share: float, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Hold out the last fraction `share` of each user's interactions, in the order of the file.

    The interactions (rows) are stored in partitions, each of which holds one range of users.

    Args:
        read_column: a function that takes a column's name, and yields that column of each partition in turn. "user"
            gives the sorted user indices, and "position" gives numbers that order the rows as the file did.
        random: only decides for which users a fraction of a row is rounded up.

    Returns:
        An iterator with a (rows,) boolean mask for each partition, which is True for a held-out row.
    """
    highest_priority = 2 ** (_PRIORITY_BITS - 1)
    priorities = (highest_priority - positions for positions in read_column("position"))
    return _lowest_priorities_of_each_user(read_column, priorities, share, random)


def random_share_of_all(sizes: Sequence[int], share: float, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Choose at random the fraction `share` of all interactions to hold out, regardless of their users.

    Args:
        sizes: the number of interactions (rows) in each of the partitions in which they are stored.

    Returns:
        An iterator with a (rows,) boolean mask for each partition, which is True for a held-out row.
    """
    order = shuffled(sum(sizes), random)
    num_held_out = round(len(order) * share)
    return (part < num_held_out for part in np.split(order, np.cumsum(sizes)[:-1]))


def last_baskets(users: np.ndarray, times: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Return a (rows,) boolean mask of each user's last basket: the interactions from that user's latest time on.

    A user whose counted rows all have the same time has no row marked, and so keeps them for training.

    Args:
        users, times: (rows,) the user index and the time of each interaction.
        is_counted: (rows,) a mask of the rows that decide a user's earliest and latest time, such as those whose rating
            reaches `dataset.min_rating`.
    """
    if not is_counted.any():
        return np.zeros(len(users), bool)
    users = users - users.min()
    earliest = np.full(users.max() + 1, times.max())
    latest = np.full(users.max() + 1, times.min())
    np.minimum.at(earliest, users[is_counted], times[is_counted])
    np.maximum.at(latest, users[is_counted], times[is_counted])
    has_earlier_basket = earliest < latest
    return (times >= latest[users]) & has_earlier_basket[users]


def _earliest_and_nth_time(read_column: ColumnReader, n: int) -> tuple[np.generic, np.generic]:
    """Return the earliest time, and the time that would have the index `n` if all times were sorted.

    A regular sample of each partition brackets the answer, so only the times within the bracket are sorted together.
    """
    # Without the copies, each slice would keep its whole sorted partition in memory.
    samples = [np.sort(times)[::SAMPLE_STRIDE].copy() for times in read_column("time")]
    maxima = [times.max(keepdims=True) for times in read_column("time") if len(times)]
    sample = np.sort(np.concatenate(samples + maxima))

    # A sampled time stands for at most SAMPLE_STRIDE rows, so `low` is not after the answer. Only a partition's last
    # sample and its maximum can stand for fewer, so two more samples for each partition reach past the answer.
    low_index = n // SAMPLE_STRIDE
    high_index = min(low_index + 2 * len(samples), len(sample) - 1)
    low = sample[low_index]
    high = sample[high_index]

    between = np.sort(np.concatenate([times[(times > low) & (times < high)] for times in read_column("time")]))
    index_in_between = n - sum(int((times <= low).sum()) for times in read_column("time"))
    if index_in_between < 0:
        return sample[0], low
    if index_in_between < len(between):
        return sample[0], between[index_in_between]
    return sample[0], high


def latest_share_of_all(
    read_column: ColumnReader, sizes: Sequence[int], share: float
) -> tuple[Iterator[np.ndarray], int]:
    """Hold out the latest fraction `share` of all interactions (rows), by one cut in time for all users.

    Rows with the same time stay together, on the side that comes nearer to the share. The rows at the earliest time
    are never held out.

    Args:
        read_column: a function that, called with "time", yields the (rows,) times of each partition in turn. A
            partition holds the interactions of one range of users.
        sizes: the number of rows in each partition.

    Returns:
        An iterator with a (rows,) boolean mask for each partition, which is True for a held-out row; and the number of
        held-out rows in all.
    """
    wanted = round(sum(sizes) * share)
    if not wanted:
        return (np.zeros(size, bool) for size in sizes), 0
    earliest, cut = _earliest_and_nth_time(read_column, sum(sizes) - wanted)
    rows_after_cut = 0
    rows_from_cut = 0
    for times in read_column("time"):
        rows_after_cut += int((times > cut).sum())
        rows_from_cut += int((times >= cut).sum())
    is_nearer_without_ties = rows_after_cut > 0 and wanted - rows_after_cut < rows_from_cut - wanted
    if cut == earliest or is_nearer_without_ties:
        return (times > cut for times in read_column("time")), rows_after_cut
    return (times >= cut for times in read_column("time")), rows_from_cut


def time_span(read_column: ColumnReader) -> tuple[float, float]:
    """Return the earliest and the latest time of all interactions.

    Args:
        read_column: a function that, called with "time", yields all the times, an (n,) array at a time.
    """
    spans = np.array([(times.min(), times.max()) for times in read_column("time") if len(times)])
    return spans.min(), spans.max()
