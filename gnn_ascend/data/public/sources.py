"""The datasets of the catalogue, as sources."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnn_ascend.data.building.logs.events import Events, Splitting
from gnn_ascend.data.building.relations import Relations
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.links import LinkShares
from gnn_ascend.data.metapaths import parse_metapaths
from gnn_ascend.data.nodes import Nodes, row_normalised
from gnn_ascend.data.public.catalogue import CATALOGUE, FINGERPRINTS
from gnn_ascend.data.public.download import fetch
from gnn_ascend.data.public.numbers import Numbers, read_numbers
from gnn_ascend.data.public.planetoid import read_planetoid
from gnn_ascend.data.source import Request, cacheable, hashes
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.log import log


@cacheable
@dataclass
class PublicInteractions(Splitting):
    """A training and a test file, or a file of ratings with its relations."""

    name: str = "gowalla"
    verify: bool = True
    relations: list[str] | None = None  # which of the set's own to use; None is all

    def load(self, request: Request) -> Interactions:
        require_choice("dataset.name", self.name, [name for name, x in CATALOGUE.items() if x.layout != "planetoid"])
        entry = CATALOGUE[self.name]
        request.require(self.name, "ranking", *["rating"] * (entry.layout == "ratings"))
        self.check()
        chosen = entry.relations if self.relations is None else self.relations
        for name in chosen:
            require_choice("dataset.relations", name, entry.relations)
        parse_metapaths(self.metapaths, chosen if request.walks else entry.relations)
        if not request.walks:
            request.note_unused(["metapaths"], "on this model; herec follows them")
        paths = fetch(self.name, request)
        first, *others = (self._read(path) for path in paths)
        if entry.layout == "ratings":
            files = zip(entry.relations, others, strict=True)
            relations = {name: _labels(file.pairs()) for name, file in files if name in chosen}
            data = self.build(request, Events(*_labels(first.pairs()), first.column(2)), None, relations)
        else:
            train, test = (file.lists() if entry.layout == "lists" else file.pairs() for file in (first, *others))
            if not len(train):
                raise InputError(f"{paths[0]} lists no items")
            data = self.build(request, Events(*_labels(train)), Events(*_labels(test)), {})
        data.sources = hashes(*paths)
        return data

    def files(self, request: Request) -> list[Path] | None:
        return _files(self.name, request)

    def rated(self, request: Request) -> bool:
        return self.name not in CATALOGUE or CATALOGUE[self.name].layout == "ratings"

    def _default_metapaths(self, relations: Relations) -> list[list[str]]:
        """A set with relations lists its own."""
        return [] if relations else super()._default_metapaths(relations)

    def _read(self, path: Path) -> Numbers:
        numbers, known = read_numbers(path), FINGERPRINTS.get(f"{self.name}/{path.name}")
        if not self.verify or known is None or (found := numbers.fingerprint()) == known:
            return numbers
        if found.partition("-")[0] == known.partition("-")[0]:
            raise InputError(
                f"{path} is truncated or changed: it starts like the published file, but differs by its last line, "
                f"line {np.flatnonzero(numbers.counts)[-1] + 1}. "
                "Delete it to download it again, or set dataset.verify=false"
            )
        log.warning(f"{path} is not the published file, so results cannot be compared with published ones")
        return numbers


def _files(name: str, request: Request) -> list[Path] | None:
    return [request.root / name / file for file in CATALOGUE[name].files] if name in CATALOGUE else None


def _labels(pairs: np.ndarray) -> tuple[Labels, Labels]:
    return Labels.from_numbers(pairs[:, 0]), Labels.from_numbers(pairs[:, 1])


@cacheable
@dataclass
class PublicNodes(LinkShares):
    """A citation graph with the standard split of Yang, Cohen and Salakhutdinov (ICML 2016)."""

    name: str = "cora"
    normalise: bool = True

    def load(self, request: Request) -> Nodes:
        require_choice("dataset.name", self.name, [name for name, x in CATALOGUE.items() if x.layout == "planetoid"])
        request.require(self.name, "classification")
        paths = fetch(self.name, request)
        data = read_planetoid(paths)
        if self.normalise and data.features is not None:
            data.features = row_normalised(data.features)
        data.sources = hashes(*paths)
        return data

    def files(self, request: Request) -> list[Path] | None:
        return _files(self.name, request)
