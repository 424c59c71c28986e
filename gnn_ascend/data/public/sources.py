"""The data sources that load the public datasets of the catalogue."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnn_ascend.data.building.logs.events import InteractionTable, Splitting
from gnn_ascend.data.building.relations import Relations
from gnn_ascend.data.folds import FOLD_VALID_SHARE, Folds
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.links import LinkShares
from gnn_ascend.data.metapaths import parse_metapaths
from gnn_ascend.data.nodes import Nodes, row_normalised
from gnn_ascend.data.public.catalogue import CATALOGUE, FINGERPRINTS
from gnn_ascend.data.public.download import fetch
from gnn_ascend.data.public.numbers import NumberFile, read_number_file
from gnn_ascend.data.public.planetoid import read_planetoid
from gnn_ascend.data.source import Request, cacheable, hashes
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.log import log


@cacheable
@dataclass
class PublicInteractions(Splitting):
    """A source of a public recommendation benchmark, which is downloaded on first use.

    A benchmark has either a published split into a training and a test file, or ratings with relations between items
    and their attributes, such as a business and its city.

    Attributes:
        name: the benchmark. `gowalla`, `yelp2018`, `amazon_book` and `lastfm` have a published split. `yelp_hin`,
            `amazon_hin`, `douban_movie` and `douban_book` have ratings and relations.
        verify: whether to compare the files on disk with the published ones, where those are known. A file that starts
            like the published one but differs later is refused, and an unrelated file gets a warning.
        relations: which of the benchmark's relations to use, such as `[item-city]`. Null means all of them.
    """

    name: str = "gowalla"
    verify: bool = True
    relations: list[str] | None = None

    def load(self, request: Request) -> Interactions:
        """Download the benchmark's files if they are missing, and return the split interactions or ratings.

        Args:
            request: gives the task ("ranking" or "rating"), the seed of the split, the folder of the public datasets,
                and the server to download from.
        """
        choices = [name for name, entry in CATALOGUE.items() if entry.layout != "planetoid"]
        require_choice("dataset.name", self.name, choices)
        entry = CATALOGUE[self.name]
        has_ratings = entry.layout == "ratings"
        tasks = ["ranking", "rating"] if has_ratings else ["ranking"]
        request.require(self.name, *tasks)
        self.check()
        chosen_relations = self._relation_files(request)

        paths = fetch(self.name, request)
        files = [self._read_verified(path) for path in paths]
        if has_ratings:
            data = self._build_from_ratings(request, files, chosen_relations)
        else:
            data = self._build_from_published_split(request, files)
        data.sources = hashes(*paths)
        return data

    def files(self, request: Request) -> list[Path] | None:
        """Return the paths of the benchmark's files, which key the data cache, or None if its name is unknown."""
        return _local_paths(self.name, request)

    def rated(self, request: Request) -> bool:
        """Return whether the benchmark has ratings. An unknown name gives True, and is refused later by `load`."""
        return self.name not in CATALOGUE or CATALOGUE[self.name].layout == "ratings"

    def _default_metapaths(self, relations: Relations) -> list[list[str]]:
        """Return no default meta-paths for a benchmark with relations, since its config file lists its own."""
        if relations:
            return []
        return super()._default_metapaths(relations)

    def _relation_files(self, request: Request) -> Sequence[str]:
        """Return the names of the relations to use, after checking them and the meta-paths before any download."""
        available = CATALOGUE[self.name].relations
        chosen = available if self.relations is None else self.relations
        for name in chosen:
            require_choice("dataset.relations", name, available)
        if request.follows_metapaths:
            parse_metapaths(self.metapaths, chosen)
        else:  # the meta-paths are not followed, so they may pass through relations that are left out
            parse_metapaths(self.metapaths, available)
            request.note_unused(["metapaths"], "on this model; herec follows them")
        return chosen

    def _build_from_ratings(
        self, request: Request, files: list[NumberFile], chosen_relations: Sequence[str]
    ) -> Interactions:
        """Build the data from a file of (user, item, rating) rows, followed by a file for each relation."""
        ratings_file, *relation_files = files
        relations = {}
        for name, file in zip(CATALOGUE[self.name].relations, relation_files, strict=True):
            if name in chosen_relations:
                relations[name] = _as_labels(file.pairs_from_columns())
        users, items = _as_labels(ratings_file.pairs_from_columns())
        return self.build(request, InteractionTable(users, items, ratings_file.column(2)), None, relations)

    def _build_from_published_split(self, request: Request, files: list[NumberFile]) -> Interactions:
        """Build the data from a training file and a test file."""
        train_file, test_file = files
        if CATALOGUE[self.name].layout == "lists":
            train_pairs = train_file.pairs_from_lists()
            test_pairs = test_file.pairs_from_lists()
        else:
            train_pairs = train_file.pairs_from_columns()
            test_pairs = test_file.pairs_from_columns()
        if not len(train_pairs):
            raise InputError(f"{train_file.path} lists no items")
        return self.build(
            request, InteractionTable(*_as_labels(train_pairs)), InteractionTable(*_as_labels(test_pairs)), {}
        )

    def _read_verified(self, path: Path) -> NumberFile:
        """Read one of the benchmark's files and, with `verify`, compare it with the published file."""
        file = read_number_file(path)
        published_fingerprint = FINGERPRINTS.get(f"{self.name}/{path.name}")
        if not self.verify or published_fingerprint is None:
            return file
        fingerprint = file.fingerprint()
        if fingerprint == published_fingerprint:
            return file

        starts_alike = fingerprint.partition("-")[0] == published_fingerprint.partition("-")[0]
        if starts_alike:
            last_line = np.flatnonzero(file.line_lengths)[-1] + 1
            raise InputError(
                f"{path} is truncated or changed: it starts like the published file, but differs by its last line, "
                f"line {last_line}. Delete it to download it again, or set dataset.verify=false"
            )
        log.warning(f"{path} is not the published file, so results cannot be compared with published ones")
        return file


@cacheable
@dataclass
class PublicNodes(Folds, LinkShares):
    """A source of a public citation graph for node classification, which is downloaded on first use.

    It has the standard Planetoid split of Yang, Cohen and Salakhutdinov (ICML 2016).

    Attributes:
        name: the graph: `cora`, `citeseer` or `pubmed`.
        normalise: whether to scale each node's features so that they add up to 1.
    """

    name: str = "cora"
    normalise: bool = True

    def load(self, request: Request) -> Nodes:
        """Download the graph's files if they are missing, and return its edges, features, classes and split.

        Args:
            request: gives the task, which must be "classification", the folder of the public datasets, and the server
                to download from.
        """
        choices = [name for name, entry in CATALOGUE.items() if entry.layout == "planetoid"]
        require_choice("dataset.name", self.name, choices)
        request.require(self.name, "classification")
        paths = fetch(self.name, request)
        data = read_planetoid(paths)
        if self.normalise and data.features is not None:
            data.features = row_normalised(data.features)
        if self.num_folds() and not request.links:
            data.train, data.valid, data.test = self.split_fold(data.labels, FOLD_VALID_SHARE, request.random())
        data.sources = hashes(*paths)
        return data

    def files(self, request: Request) -> list[Path] | None:
        """Return the paths of the graph's files, which key the data cache, or None if its name is unknown."""
        return _local_paths(self.name, request)


def _local_paths(dataset: str, request: Request) -> list[Path] | None:
    """Return where a dataset's files are, or will be once downloaded. None if the catalogue lacks the dataset."""
    if dataset not in CATALOGUE:
        return None
    return [request.root / dataset / file_name for file_name in CATALOGUE[dataset].files]


def _as_labels(pairs: np.ndarray) -> tuple[Labels, Labels]:
    """Convert (n, 2) numeric ids to two columns of `Labels`."""
    return Labels.from_numbers(pairs[:, 0]), Labels.from_numbers(pairs[:, 1])
