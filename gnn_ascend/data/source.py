"""What every `dataset=` choice is: settings that can load data for a task."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from gnn_ascend.data.checks import require_rows
from gnn_ascend.data.graphs.links import LinkShares
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.tables import InMemory
from gnn_ascend.data.tables.parquet import parquet_parts
from gnn_ascend.data.tables.schema import TableSchema
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

Data = Interactions | Ratings | Nodes
S = TypeVar("S", bound=type)


@dataclass(frozen=True)
class Request:
    task: str  # "ranking", "rating" or "classification"
    seed: int = 0
    root: Path = Path()  # catalogue files lie in <root>/<dataset>/
    url: str = "https://raw.githubusercontent.com"
    tables: dict[str, Any] = field(default_factory=dict)  # by the key under `dataset` that would name their file
    whole: bool = False  # whether all rows will train, so that a source need not split them
    taken: set[str] = field(default_factory=set, repr=False)
    uses: tuple[str, ...] | None = None  # the model's: "relations" or "metapaths". None leaves that to the task
    links: bool = False  # whether a model on nodes learns from edges, and so needs no labels
    recipe: dict[str, Any] = field(default_factory=dict)  # what a refit keeps of `Nodes.recipe`
    scratch: Path | None = None  # a folder for rows that need not be in memory. It lasts until the data is stored
    schema: TableSchema = TableSchema()  # in a refit, how the old run read its log

    @property
    def walks(self) -> bool:
        """Whether the model follows meta-paths."""
        return self.task == "rating" if self.uses is None else "metapaths" in self.uses

    @property
    def takes_relations(self) -> bool:
        return self.task == "rating" or bool(self.uses)

    @staticmethod
    def leave_out(relations: Collection[str]) -> None:
        if relations:
            log.warning(
                f"this model cannot use relations, so {', '.join(relations)} play no part; lightgcn and herec can"
            )

    def table(self, key: str, path: str | None) -> str | InMemory | None:
        """What `read_table` must read for `dataset.<key>=path`."""
        if key not in self.tables:
            return path
        self.taken.add(key)
        if path is not None:
            log.info(f"tables[{key!r}] takes the place of {path}")
        return InMemory(f"tables[{key!r}]", self.tables[key])

    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 0])

    def require(self, dataset: str, *tasks: str) -> None:
        if self.task not in tasks:
            suited = {"ranking": "lightgcn", "rating": "herec", "classification": "graphsage"}[tasks[-1]]
            raise InputError(f"dataset={dataset} is for {' or '.join(tasks)}, not for {self.task}; try model={suited}")


class Source(Protocol):
    """One whose data may lack ratings also has `rated(request) -> bool`, for a model that can do with or without."""

    def load(self, request: Request) -> Data: ...


CACHEABLE: set[type] = set()


def cacheable(source: S) -> S:
    """Declares that a class's data follows from its settings and `files(request)` alone. A subclass's may not."""
    CACHEABLE.add(source)
    return source


def load_checked(source: Source, request: Request) -> Data:
    data, wanted = source.load(request), {"ranking": Interactions, "rating": Ratings}.get(request.task, Nodes)
    if not isinstance(data, wanted):
        raise InputError(
            f"{type(source).__name__}.load must return {wanted.__name__} for {request.task}, not {type(data).__name__}"
        )
    if unused := sorted(set(request.tables) - request.taken):
        raise InputError(
            f"this dataset and model read no table {unused[0]!r}. The keys are path, test_path and relations.NAME for "
            "dataset=interactions and dataset=ratings, and edges, nodes and features for dataset=graph. "
            "With relations, a graph also has node_tables.KIND and node_features.KIND"
        )
    data = data.checked()
    if isinstance(data, Network) and data.relations and request.uses == ():
        request.leave_out(data.relations)
    if isinstance(data, Nodes) and data.other_ids and "types" not in (request.uses or ()):
        raise InputError("this model takes one kind of node, and the dataset has several; use model=rgcn")
    shares = source if isinstance(source, LinkShares) else LinkShares()
    if request.links and isinstance(data, Nodes):
        data = shares.hold_out(data, request.random(), request.whole)
    else:
        shares.note_unused()
    require_rows(train=data.train)
    if request.whole:
        return data.whole(request.scratch)
    require_rows(test=data.test)
    return data


def sha256(path: Path) -> str:
    """Of a file, or of a folder's Parquet parts with their names."""
    digest = hashlib.sha256()
    for part in parquet_parts(path) if path.is_dir() else [path]:
        digest.update(b"" if part == path else bytes(part.relative_to(path)))
        with part.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()


def hashes(*paths: Path | str | InMemory | None) -> dict[str, str]:
    files = (Path(given).expanduser().resolve() for given in paths if isinstance(given, Path | str))
    return {str(path): sha256(path) for path in files}
