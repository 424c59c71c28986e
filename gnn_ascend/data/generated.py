"""Generate synthetic data with planted groups: the small `toy` dataset, and `power_law` datasets of any size.

Users, items and nodes each have a popularity rank, from 0 for the most popular. The rank decides how often a node is
drawn and, modulo the number of groups, its group. Its id is a shuffle of its rank, so that ids give neither away.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.building.logs.event_partitions import Stream
from gnn_ascend.data.building.logs.events import Splitting
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.links import LinkShares
from gnn_ascend.data.nodes import Nodes, tidy_edges
from gnn_ascend.data.source import Data, Request, cacheable
from gnn_ascend.data.splits import stratified
from gnn_ascend.errors import InputError, require_at_least, require_fraction

MAX_SIZE = 10**9  # edges, items or feature values
MAX_UNCACHED_EDGES = 2**18  # a dataset up to this size is so quick to generate that it is not worth caching

# The probability that an edge is steered into its source's group. Ratings need enough pairs outside it, rated low.
IN_GROUP_INTERACTIONS = 0.9
IN_GROUP_RATINGS = 0.5
IN_GROUP_GRAPH_EDGES = 0.85

# A rating is the base, plus the bonus for an item of the user's group, plus the item's bias and noise, in whole stars.
BASE_RATING = 2
IN_GROUP_RATING_BONUS = 2.0
ITEM_BIAS_STD = 0.3
RATING_NOISE_STD = 0.3

CLASS_FEATURE_SHIFT = 1.5  # is added to one of a node's standard normal features, which its class chooses
TRAIN_NODE_FRACTION = 0.5


@cacheable
@dataclass
class Generated(LinkShares):
    """A source of synthetic data for any task: interactions, ratings, or a graph with node features and classes.

    Every user, item and node belongs to a group, and most edges stay within a group, so a model has something to learn.
    The run's seed changes the split, but not the data.

    Attributes:
        users: the number of users, or for node tasks the number of nodes. At least `groups`.
        items: the number of items. At least `groups`. Node tasks ignore it.
        edges: the number of interactions or ratings to draw, or for node tasks of directed edges. Repeats are merged,
            so somewhat fewer remain. At least `groups`.
        groups: the number of planted groups, which for node tasks are the classes. At least 2.
        features: the number of features of a node, at least 2. Only node tasks use it.
        skew: how unequal the degrees are, from 0 (uniform) to below 1. The r-th most popular user, item or node is
            drawn in proportion to r^-skew.
        valid: the fraction held out for validation, from 0 to below 1: of the interactions that are not in the test
            set, or for node tasks of all nodes.
    """

    users: int = 100
    items: int = 80
    edges: int = 1300
    groups: int = 4
    features: int = 16
    skew: float = 0.3
    valid: float = 0.1

    def load(self, request: Request) -> Data:
        """Generate synthetic data for a task, split into training, validation and test.

        Args:
            request: gives the `task`, and the seed of the split. The generated data itself is the same for every seed.

        Returns:
            `Nodes`, a graph with features and classes, for "classification"; `Interactions` for "ranking"; or `Ratings`
            for "rating".
        """
        self._check_settings()
        random = np.random.default_rng(0)  # not the run's seed, so that every run has the same data
        if request.task == "classification":
            request.note_unused(["items"], f"on {request.task}")
            return self._generate_graph(request, random)
        request.note_unused(["features"], f"on {request.task}")

        # An item's genre is its group. That gives the answer away, so only a model that needs meta-paths gets genres.
        relations = {}
        if request.task == "rating" or request.follows_metapaths:
            items = Labels.from_numbers(np.arange(self.items))
            genres = Labels.from_numbers(_group_by_id(self.items, self.groups))
            relations["item-genre"] = (items, genres)
        splitting = Splitting("auto", valid=self.valid, metapaths=["user-item-user", "item-genre-item"])
        return splitting.build(request, self._generate_interactions(request, random), None, relations)

    def files(self, request: Request) -> list[str] | None:
        """Return [], as no input file keys the data cache, or None if the data is too small to be worth caching."""
        return [] if self.edges > MAX_UNCACHED_EDGES else None

    def _check_settings(self) -> None:
        require_at_least(2, {"dataset.groups": self.groups, "dataset.features": self.features})
        sizes: dict[str, float | None] = {
            "dataset.users": self.users,
            "dataset.items": self.items,
            "dataset.edges": self.edges,
        }
        require_at_least(self.groups, sizes)
        require_fraction({"dataset.skew": self.skew, "dataset.valid": self.valid})
        if max(self.users * self.features, self.items, self.edges) > MAX_SIZE:
            raise InputError(f"a generated set may have at most {MAX_SIZE:,} edges, items or feature values")

    def _generate_interactions(self, request: Request, random: np.random.Generator) -> Stream:
        """Return a stream of (user, item) rows, with ratings and times if the model needs them."""
        has_ratings = request.task == "rating"
        has_times = "sequences" in (request.uses or ())
        user_groups = _group_by_id(self.users, self.groups)
        item_groups = _group_by_id(self.items, self.groups)
        edge_blocks = self._draw_edges(random, self.items, IN_GROUP_RATINGS if has_ratings else IN_GROUP_INTERACTIONS)
        item_biases = random.normal(0, ITEM_BIAS_STD, self.items)

        partitions = disk.Partitions(request.scratch)
        num_blocks = 0
        user_is_drawn = np.zeros(self.users, bool)
        item_is_drawn = np.zeros(self.items, bool)
        for users, items in edge_blocks:
            user_is_drawn[users] = True
            item_is_drawn[items] = True
            columns = {"user": users, "item": items}
            if has_ratings:
                liking = IN_GROUP_RATING_BONUS * (user_groups[users] == item_groups[items]) + item_biases[items]
                stars = np.round(BASE_RATING + liking + random.normal(0, RATING_NOISE_STD, len(users)))
                columns["rating"] = np.clip(stars, 1, 5, out=stars)
            if has_times:  # a row's time is its number
                first_row = num_blocks * disk.BLOCK
                columns["time"] = np.arange(first_row, first_row + len(users), dtype=np.float64)
            partitions.add(num_blocks, **columns)
            num_blocks += 1

        # As in a file, only the ids that occur exist, so the rows are renumbered among those.
        user_labels = Labels.from_numbers(np.flatnonzero(user_is_drawn))
        item_labels = Labels.from_numbers(np.flatnonzero(item_is_drawn))
        user_codes = user_is_drawn.cumsum() - 1
        item_codes = item_is_drawn.cumsum() - 1

        def batches() -> Iterator[disk.Columns]:
            for block in range(num_blocks):
                rows = partitions.read(block)
                yield rows | {"user": user_codes[rows["user"]], "item": item_codes[rows["item"]]}

        return Stream(user_labels, item_labels, batches, has_ratings, has_times)

    def _draw_edges(
        self, random: np.random.Generator, num_targets: int, in_group_probability: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Return an iterator over blocks of (source ids, target ids), with `self.edges` edges in all.

        The sources are the users. `random` is advanced at once past all the numbers that the edges will use.
        """
        source_ids = _id_by_rank(self.users)
        target_ids = _id_by_rank(num_targets)
        # Each draw has its own stretch of the random numbers, so the data does not depend on the size of a block.
        source_random = _split_off(random, self.edges)
        target_random = _split_off(random, self.edges)
        steering_random = _split_off(random, self.edges)

        def draw_ranks(generator: np.random.Generator, num_ranks: int, size: int) -> np.ndarray:
            # Inverse transform sampling: a density of r^-skew has the cumulative distribution (r / n)^(1 - skew).
            return (num_ranks * generator.random(size) ** (1 / (1 - self.skew))).astype(np.int32)

        def draw_block(size: int) -> tuple[np.ndarray, np.ndarray]:
            source_ranks = draw_ranks(source_random, self.users, size)
            target_ranks = draw_ranks(target_random, num_targets, size)
            # Steering moves the target to a nearby rank in the source's group, so its popularity hardly changes.
            steered_ranks = target_ranks - target_ranks % self.groups + source_ranks % self.groups
            steered_ranks = np.minimum(steered_ranks, num_targets - 1)
            is_steered = steering_random.random(size) < in_group_probability
            return source_ids[source_ranks], target_ids[np.where(is_steered, steered_ranks, target_ranks)]

        return (draw_block(min(disk.BLOCK, self.edges - start)) for start in range(0, self.edges, disk.BLOCK))

    def _generate_graph(self, request: Request, random: np.random.Generator) -> Nodes:
        """Return an undirected graph whose nodes' classes are their groups, with a stratified split."""
        num_nodes = self.users
        labels = _group_by_id(num_nodes, self.groups)
        edge_blocks = self._draw_edges(random, num_nodes, IN_GROUP_GRAPH_EDGES)
        edges = np.concatenate([np.stack(ends, 1) for ends in edge_blocks])
        edges = tidy_edges(edges[: self.edges // 2], symmetric=True)  # adding the reverse edges doubles them again

        features = random.standard_normal((num_nodes, self.features), np.float32)
        features[np.arange(num_nodes), labels % self.features] += CLASS_FEATURE_SHIFT

        node_ids = list(map(str, range(num_nodes)))
        classes = list(map(str, range(self.groups)))
        train, valid, test = stratified(labels, TRAIN_NODE_FRACTION, self.valid, request.random())
        return Nodes(node_ids, classes, edges, features, labels, train, valid, test)


def _split_off(random: np.random.Generator, num_draws: int) -> np.random.Generator:
    """Return a generator that gives the next `num_draws` numbers of `random`, and advance `random` past them."""
    branch = copy.deepcopy(random)
    random.bit_generator.advance(num_draws)  # type: ignore[attr-defined]
    return branch


def _id_by_rank(num_nodes: int) -> np.ndarray:
    """Return (num_nodes,) the id of the node at each popularity rank: a shuffle that depends only on their number."""
    return np.random.default_rng(num_nodes).permutation(num_nodes).astype(np.int32)


def _group_by_id(num_nodes: int, num_groups: int) -> np.ndarray:
    """Return (num_nodes,) each id's group, which is its popularity rank modulo the number of groups."""
    return np.argsort(_id_by_rank(num_nodes)) % num_groups
