"""Sample the training pairs of an epoch, and a negative item for each where the loss needs one.

A negative is drawn in two steps, with no rejection. A sampler draws a "negative number" r below the count of items
that the user has no training pair with. `NegativeLookup` then finds the r-th of those items. The first step needs only
each user's count of pairs, so a rank can draw its slice of an epoch without holding the other ranks' pairs.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.building.logs.holdout import shuffled
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.pairs import degrees, pack, pair_keys
from gnn_ascend.errors import InputError

WHOLE_EPOCH = 2**24  # an epoch of at most this many samples is drawn at once; a longer one, slice by slice
SAMPLES_PER_SEED = 2**16  # in a long epoch, each block of this many samples has its own random generator
FEISTEL_ROUNDS = 4  # the fewest that give a strong pseudo-random permutation (Luby and Rackoff, 1988)

# `epoch(start, stop)` returns that slice of an epoch's samples, as (1 or 2, stop - start). The first row has indices
# into the training pairs. The second, if negatives are drawn, has negative numbers.
Epoch = Callable[[int, int], np.ndarray]


def every_pair_once(count: int, random: np.random.Generator) -> Epoch:
    """Return an epoch that visits each of `count` training pairs once, in random order.

    The result maps (start, stop) to that slice of the permutation, (1, stop - start). A long permutation is computed
    on demand, and never held in memory.
    """
    if count <= WHOLE_EPOCH:
        order = shuffled(count, random)
        return lambda start, stop: order[None, start:stop].astype(np.int64)

    # A Feistel network permutes the cells of the smallest square that has `count` cells or more.
    side = math.isqrt(count - 1) + 1
    shifts_by_round = random.integers(side, size=(FEISTEL_ROUNDS, side), dtype=np.int32)

    def permute(indices: np.ndarray) -> np.ndarray:
        left, right = (half.astype(np.int32) for half in np.divmod(indices, side))
        for shifts in shifts_by_round:
            left, right = right, (left + shifts.take(right)) % side
        indices = left.astype(np.int64) * side + right
        # A cell past the end is permuted again until it is in range ("cycle walking"), which keeps it one-to-one.
        past_end = indices >= count
        if past_end.any():
            indices[past_end] = permute(indices[past_end])
        return indices

    return lambda start, stop: permute(np.arange(start, stop))[None]


class UniformUserSampler:
    """Draws samples for BPR: a user uniformly, then one of the user's training pairs, and a negative item.

    The negative is given as a "negative number" r, which stands for the r-th item that the user has no pair with.
    `NegativeLookup` turns it into the item.

    Args:
        pair_counts: (num_users,) each user's number of training pairs. The pairs are sorted by user.

    Raises:
        InputError: if no user has both a pair and a possible negative.
    """

    def __init__(self, pair_counts: np.ndarray, num_items: int) -> None:
        self.pair_counts = pair_counts
        self.first_pair = np.cumsum(pair_counts) - pair_counts
        self.num_items = num_items
        self.eligible_users = np.flatnonzero((pair_counts > 0) & (pair_counts < num_items))
        if not len(self.eligible_users):
            raise InputError("every user has every item, so there is no negative to learn from")

    def _draw_for(self, users: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return (2, users): the index of a random training pair of each user, and a negative number."""
        counts = self.pair_counts[users]
        pair_indices = self.first_pair[users] + random.integers(counts)
        negative_numbers = random.integers(self.num_items - counts)
        return np.stack([pair_indices, negative_numbers])

    def draw_sorted(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw `count` BPR samples with uniform users, sorted by user so that look-ups stay in the CPU's cache.

        Returns:
            The (2, count) samples, and a (count,) permutation to shuffle them with. Row 0 has indices into the training
            pairs. Row 1 has numbers r, each for the r-th item that the pair's user has no pair with.
        """
        num_eligible = len(self.eligible_users)
        draws_per_user = np.bincount(random.integers(num_eligible, size=count), minlength=num_eligible)
        samples = self._draw_for(np.repeat(self.eligible_users, draws_per_user), random)
        return samples, shuffled(count, random)

    def epoch(self, count: int, random: np.random.Generator) -> Epoch:
        """Draw an epoch of `count` BPR samples, and return a function from (start, stop) to that slice of them.

        A slice is (2, stop - start), and is the same on whichever rank asks for it. Row 0 has indices into the training
        pairs. Row 1 has numbers r, each for the r-th item that the pair's user has no pair with.
        """
        if count <= WHOLE_EPOCH:
            samples, order = self.draw_sorted(count, random)
            return lambda start, stop: samples[:, order[start:stop]]
        epoch_seed = int(random.integers(2**62))

        def draw_block(block: int) -> np.ndarray:
            block_random = np.random.default_rng([epoch_seed, block])
            users = self.eligible_users[block_random.integers(len(self.eligible_users), size=SAMPLES_PER_SEED)]
            return self._draw_for(users, block_random)

        def draw_slice(start: int, stop: int) -> np.ndarray:
            blocks = range(start // SAMPLES_PER_SEED, stop // SAMPLES_PER_SEED + 1)
            drawn = np.concatenate([draw_block(block) for block in blocks], 1)
            offset = start % SAMPLES_PER_SEED
            return drawn[:, offset : offset + stop - start]

        return draw_slice


class WeightedPairSampler:
    """Draws training pairs in proportion to their weights, each with a negative item if `with_negatives`.

    It samples systematically: evenly spaced points fall along the running sum of the weights, and each point selects
    the pair that it falls on. So a pair is drawn as often as its weight says, to within one.

    A negative is given as a "negative number" r, for the r-th item that the pair's user has no pair with.

    Raises:
        InputError: if negatives are wanted, and no user has a possible negative.
    """

    def __init__(self, data: Interactions, with_negatives: bool) -> None:
        weights = data.pair_weights()
        self.train = data.train
        self.negatives_per_user = None
        if with_negatives:
            self.negatives_per_user = data.num_items - data.degrees(0)
            if not self.negatives_per_user.all():  # a user who has every item cannot be drawn
                weights *= self.negatives_per_user[data.train[:, 0]] > 0
        self.cumulative_weights = np.cumsum(weights, out=weights)
        if not self.cumulative_weights[-1]:
            raise InputError("every user has every item, so there is no negative to learn from")

    def epoch(self, random: np.random.Generator) -> Epoch:
        """Draw as many training pairs as there are, by weight, and return a function from (start, stop) to a slice.

        A slice is (1, stop - start) indices into the training pairs. If the sampler draws negatives, a second row has
        numbers r, each for the r-th item that the pair's user has no pair with.
        """
        cumulative = self.cumulative_weights
        count = len(cumulative)
        pair_offset, negative_offset = random.random(2)
        pair_points = every_pair_once(count, random)
        negative_points = every_pair_once(count, random)

        def draw_slice(start: int, stop: int) -> np.ndarray:
            spacing = cumulative[-1] / count
            pair_indices = cumulative.searchsorted((pair_points(start, stop)[0] + pair_offset) * spacing, "right")
            # Rounding can put a point past the last pair that has any weight.
            pair_indices = np.minimum(pair_indices, cumulative.searchsorted(cumulative[-1]))
            if self.negatives_per_user is None:
                return pair_indices[None]
            choices = self.negatives_per_user[self.train[pair_indices, 0]]
            # A second set of points, scaled to [0, 1), selects the negatives. The modulo guards against rounding to 1.
            numbers = ((negative_points(start, stop)[0] + negative_offset) / count * choices).astype(np.int64) % choices
            return np.stack([pair_indices, numbers])

        return draw_slice


class NegativeLookup:
    """Finds the r-th item (from 0) that a user has no training pair with, by binary search.

    Below a user's k-th item (from 0) lie `item - k` negatives. A search for r in those counts tells how many of the
    user's items come before the r-th negative, and r plus that number is the negative's index.

    Args:
        pairs: (pairs, 2) the sorted (user, item) training pairs.
    """

    def __init__(self, pairs: np.ndarray, num_users: int) -> None:
        pair_counts = degrees(pairs, 0, num_users)
        self.first_pair = np.cumsum(pair_counts) - pair_counts
        self.negatives_below = np.empty(len(pairs), np.int64)  # for each pair, the key of (user, item - k)
        start = 0
        for block in disk.blocks(pairs):
            indices = np.arange(start, start + len(block))
            self.negatives_below[indices] = pair_keys(block) - (indices - self.first_pair[block[:, 0]])
            start += len(block)

    def items(self, users: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Return, for each i, the `numbers[i]`-th item (from 0) that `users[i]` has no training pair with."""
        # The search also counts all pairs of earlier users, which `first_pair` takes off again.
        return numbers + self.negatives_below.searchsorted(pack(users, numbers), side="right") - self.first_pair[users]


class TripleSampler:
    """Draws (user, positive item, negative item) triples for BPR, with users drawn uniformly.

    Args:
        train: (pairs, 2) the sorted (user, item) training pairs.
    """

    def __init__(self, train: np.ndarray, num_users: int, num_items: int) -> None:
        self.train = train
        self.user_sampler = UniformUserSampler(degrees(train, 0, num_users), num_items)
        self.negative_lookup = NegativeLookup(train, num_users)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Return `count` random triples as (3, count) int32: users, their positive items, and their negative items."""
        order: np.ndarray | slice
        if count <= WHOLE_EPOCH:
            samples, order = self.user_sampler.draw_sorted(count, random)
        else:
            samples = self.user_sampler.epoch(count, random)(0, count)
            order = slice(None)  # these are in random order already
        pair_indices, negative_numbers = samples
        users, items = self.train.take(pair_indices, 0).T
        triples = np.stack([users, items, self.negative_lookup.items(users, negative_numbers)], 1, dtype=np.int32)
        return triples[order].T
