"""The interface between the trainer and a dataset: every `dataset=` choice is a `Source`, which answers a `Request`."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from gnn_ascend.data.base import Data as Data
from gnn_ascend.data.schema import TableSchema
from gnn_ascend.data.tables import InMemory
from gnn_ascend.data.tables.parquet import parquet_parts
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

SourceClass = TypeVar("SourceClass", bound=type)
SUITED_MODELS = {"ranking": "lightgcn", "rating": "herec", "classification": "graphsage"}  # to suggest, by task
HASH_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Request:
    """The argument of a data source's `load`: the task, the seed, where files are, and what the model needs.

    Attributes:
        task: the model's task: "ranking", "rating", "classification", or that of a user's own problem.
        seed: the run's seed, which fixes the split through `random()`.
        root: the folder of the public datasets, each of which is in `<root>/<dataset>/`.
        url: the server from which public datasets are downloaded.
        tables: the tables that were passed in memory, each under the `dataset` key that would name its file.
        whole: whether all rows will be trained on, so that the source need not split them.
        taken: the keys of `tables` that the source has asked for so far. The trainer refuses an unread table.
        uses: the optional inputs that the model declares, such as "relations", "metapaths" or "sequences". With None,
            relations are read only for a rating task.
        links: whether a node model learns by link prediction, and so needs no labels.
        recipe: in a refit (training a finished run's model again on all data), how that run turned its node tables into
            features, as JSON. Otherwise empty.
        scratch: a folder for rows that need not be in memory, or None. It lasts until the data is stored.
        schema: in a refit, how the old run read its table of interactions.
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
    def follows_metapaths(self) -> bool:
        """Whether the model follows meta-paths, such as user-item-genre-item. By default only a rating model does."""
        if self.uses is None:
            return self.task == "rating"
        return "metapaths" in self.uses

    @property
    def ignores_relations(self) -> bool:
        """Whether the model has declared that it does not use relations between nodes, such as item-genre.

        That is so if `uses`, the model's list of optional inputs, is set and has neither "relations" nor "metapaths".
        """
        if self.uses is None:
            return False
        return "relations" not in self.uses and "metapaths" not in self.uses

    @property
    def takes_relations(self) -> bool:
        """Whether a data source should read relations between nodes, such as item-genre.

        It should for a rating task, and for a model that lists "relations" or "metapaths" among its inputs (`uses`).
        """
        if self.task == "rating":
            return True
        return self.uses is not None and not self.ignores_relations

    def note_unused(self, names: Iterable[str], reason: str) -> None:
        """Record that these settings under `dataset` have no effect. The trainer warns of those that the user changed.

        Args:
            names: the settings, without the prefix `dataset.`.
            reason: the end of the sentence "... has no effect", such as "on data without ratings".
        """
        for name in names:
            self.unused.setdefault(f"dataset.{name}", reason)

    @staticmethod
    def warn_of_unusable_relations(relations: Collection[str]) -> None:
        """Warn that the model cannot use the named relations, such as "item-genre". Do nothing if there are none."""
        if relations:
            log.warning(
                f"this model cannot use relations, so {', '.join(relations)} play no part; lightgcn and herec can"
            )

    def table(self, key: str, path: str | None) -> str | InMemory | None:
        """Return what to read for one of a dataset's tables: a table that the user passed in memory, or else a path.

        Args:
            key: the table's setting without the prefix `dataset.`, such as "edges". Tables in memory have such keys.
            path: the value of that setting, or None if it is not set.

        Returns:
            The table in memory if there is one, which is then marked as read. Otherwise `path`.
        """
        if key not in self.tables:
            return path
        self.taken.add(key)
        if path is not None:
            log.info(f"tables[{key!r}] takes the place of {path}")
        return InMemory(f"tables[{key!r}]", self.tables[key])

    def random(self) -> np.random.Generator:
        """Return a new random generator for splitting the data. Every call starts it anew from `seed`."""
        return np.random.default_rng([self.seed, 0])

    def require(self, dataset: str, *tasks: str) -> None:
        """Raise InputError unless the task of this request, `self.task`, is one that a dataset supports.

        Args:
            dataset: the dataset's name, for the message.
            tasks: the tasks that the dataset supports, such as "ranking" and "rating".
        """
        if self.task in tasks:
            return
        message = f"dataset={dataset} is for {' or '.join(tasks)}, not for {self.task}"
        if tasks[-1] in SUITED_MODELS:
            message += f"; try model={SUITED_MODELS[tasks[-1]]}"
        raise InputError(message)


class Source(Protocol):
    """The protocol of a dataset: an object that is built from the settings under `dataset`, and loads the data.

    A source whose data may lack ratings also defines `rated(request) -> bool`. A model that can train with or without
    ratings chooses its objective by that.
    """

    def load(self, request: Request) -> Data:
        """Return the data for `request.task`, split into training, validation and test sets."""
        ...


CACHEABLE: set[type] = set()  # the classes that are decorated with `cacheable`


def cacheable(source: SourceClass) -> SourceClass:
    """Mark a source class, as a decorator, so that the trainer caches the data that it loads.

    The data must follow only from the class's settings, the request, and the files that its `files(request)` lists.
    If that method returns None, nothing is cached. Subclasses do not inherit the mark, since they may read more.
    """
    CACHEABLE.add(source)
    return source


def sha256(path: Path) -> str:
    """Return the SHA-256, in hex, of a file's content, or of the names and contents of a folder's Parquet parts."""
    digest = hashlib.sha256()
    is_folder = path.is_dir()
    for part in parquet_parts(path) if is_folder else [path]:
        if is_folder:  # a folder's name such as city=007 is data too
            digest.update(bytes(part.relative_to(path)))
        with part.open("rb") as file:
            for chunk in iter(partial(file.read, HASH_CHUNK_BYTES), b""):
                digest.update(chunk)
    return digest.hexdigest()


def hashes(*paths: Path | str | InMemory | None) -> dict[str, str]:
    """Return the SHA-256 of each file or Parquet folder, by absolute path. None and tables in memory are skipped.

    A source puts the result in its data's `sources`, so that a run records which files it was trained on.
    """
    digests = {}
    for path in paths:
        if isinstance(path, Path | str):
            absolute_path = Path(path).expanduser().resolve()
            digests[str(absolute_path)] = sha256(absolute_path)
    return digests
