"""What every `dataset=` choice is: settings that can load data for a task."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from gnn_ascend.data.base import Data as Data
from gnn_ascend.data.schema import TableSchema
from gnn_ascend.data.tables import InMemory
from gnn_ascend.data.tables.parquet import parquet_parts
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

S = TypeVar("S", bound=type)
SUITED_MODELS = {"ranking": "lightgcn", "rating": "herec", "classification": "graphsage"}  # to suggest, by task


@dataclass(frozen=True)
class Request:
    """What a run asks of a source.

    Attributes:
        task: the model's: "ranking", "rating", "classification", or that of a user's own problem.
        seed: fixes the split; see `random`.
        root: public datasets lie in `<root>/<dataset>/`.
        url: where they are downloaded from.
        tables: the tables that were passed in memory, each under the `dataset` key that would name its file.
        whole: whether all rows will train, as in a refit, so that the source need not split them.
        taken: the keys of the `tables` that the source has asked for.
        uses: the model's `uses`. None leaves it to the task whether relations are read.
        links: whether a node model learns from edges, and so needs no labels.
        recipe: in a refit, what is kept of `Nodes.recipe`.
        scratch: a folder for rows that need not be in memory. It lasts until the data is stored.
        schema: in a refit, how the old run read its log.
        unused: the settings that the source has found to have no effect, each with the reason.
    """

    task: str
    seed: int = 0
    root: Path = Path()
    url: str = "https://raw.githubusercontent.com"
    tables: dict[str, Any] = field(default_factory=dict)
    whole: bool = False
    taken: set[str] = field(default_factory=set, repr=False)
    uses: tuple[str, ...] | None = None
    links: bool = False
    recipe: dict[str, Any] = field(default_factory=dict)
    scratch: Path | None = None
    schema: TableSchema = TableSchema()
    unused: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def walks(self) -> bool:
        """Whether the model follows meta-paths."""
        return self.task == "rating" if self.uses is None else "metapaths" in self.uses

    @property
    def ignores_relations(self) -> bool:
        """Whether the model is known to use neither relations nor meta-paths."""
        return self.uses is not None and {"relations", "metapaths"}.isdisjoint(self.uses)

    @property
    def takes_relations(self) -> bool:
        """Whether a log's relations should be read."""
        return self.task == "rating" or not (self.uses is None or self.ignores_relations)

    def note_unused(self, names: Iterable[str], reason: str) -> None:
        """Note that these keys under `dataset` have no effect. The trainer warns of those that the user changed."""
        for name in names:
            self.unused.setdefault(f"dataset.{name}", reason)

    @staticmethod
    def leave_out(relations: Collection[str]) -> None:
        """Warn that the model cannot use these relations, if there are any."""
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
            advice = f"; try model={SUITED_MODELS[tasks[-1]]}" if tasks[-1] in SUITED_MODELS else ""
            raise InputError(f"dataset={dataset} is for {' or '.join(tasks)}, not for {self.task}{advice}")


class Source(Protocol):
    """One whose data may lack ratings also has `rated(request) -> bool`, for a model that can do with or without."""

    def load(self, request: Request) -> Data: ...


CACHEABLE: set[type] = set()


def cacheable(source: S) -> S:
    """Declares that a class's data follows from its settings and `files(request)` alone. A subclass's may not."""
    CACHEABLE.add(source)
    return source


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
