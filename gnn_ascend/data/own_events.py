"""`dataset=interactions` and `dataset=ratings`: a user's own tables."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gnn_ascend.data.events import Events, Splitting
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.ratings import parse_metapaths, relation_types
from gnn_ascend.data.source import Request, hashes
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.data.tables.columns import USUAL_NAMES
from gnn_ascend.errors import InputError


@dataclass
class RelationFile:
    path: str
    columns: list[int | str] = field(default_factory=list)  # of its two types


@dataclass
class OwnEvents(Splitting, TextFormat):
    path: str | None = None
    test_path: str | None = None
    user: int | str | None = None
    item: int | str | None = None
    rating: int | str | None = None
    time: int | str | None = None
    relations: dict[str, str | RelationFile] = field(default_factory=dict)

    def load(self, request: Request) -> Interactions:
        request.require("interactions or ratings", "ranking", "rating")
        path, test_path = request.table("path", self.path), request.table("test_path", self.test_path)
        if path is None:
            raise InputError("set dataset.path to your table")
        self.check()
        files = {name: RelationFile(x) if isinstance(x, str) else x for name, x in self.relations.items()}
        in_memory = [key.removeprefix("relations.") for key in request.tables if key.startswith("relations.")]
        files |= {name: RelationFile("") for name in in_memory if name not in files}
        parse_metapaths(self.metapaths, files)
        files = files if request.task == "rating" else {}
        sources = {name: request.table(f"relations.{name}", file.path or None) or "" for name, file in files.items()}

        # A column that nothing uses is not read, so what is in it cannot stop a run.
        columns = [Column("user", given=self.user), Column("item", given=self.item)]
        rated = request.task == "rating" or self.min_rating is not None
        if rated or self.rating is not None:
            columns.append(Column("rating", "number", self.rating, required=rated))
        timed = self.split in ("last", "time") or self.time is not None
        table = read_table(path, columns + [Column("time", "time", self.time)] * timed, self)
        test = None if test_path is None else _events(read_table(test_path, columns, self))
        relations = {name: self._relation(name, sources[name], file, table) for name, file in files.items()}
        settings = self if self.metapaths else replace(self, metapaths=_default_metapaths(list(files)))
        data = settings.build(request, _events(table), test, relations)
        data.sources = hashes(path, test_path, *sources.values())
        return data

    def _relation(self, name: str, source: str | InMemory, file: RelationFile, ratings: Table) -> tuple[Labels, Labels]:
        setting = f"dataset.relations.{name}={{path:FILE,columns:[FIRST,SECOND]}}"
        if len(file.columns) not in (0, 2):
            raise InputError(f"{setting} must list two columns, got {file.columns}")
        columns = []
        for side, kind in enumerate(relation_types(name)):
            aliases = kind, *USUAL_NAMES.get(kind, "").split(), ratings.names.get(kind, kind)
            given = file.columns[side] if file.columns else None
            columns.append(Column(f"{('first', 'second')[side]} id ({kind})", "id", given, setting, aliases=aliases))
        table = read_table(source, columns, self, by_order=True)
        return table.columns[columns[0].role], table.columns[columns[1].role]


def _events(table: Table) -> Events:
    return Events(table.columns["user"], table.columns["item"], table.columns.get("rating"), table.columns.get("time"))


def _default_metapaths(relations: list[str]) -> list[str | list[str]]:
    """There and back along the ratings, and along each relation that touches users or items."""
    pairs = [["user", "item"], *map(relation_types, relations)]
    steps = [(a, b) for pair in pairs for a, b in (pair, pair[::-1]) if a in ("user", "item")]
    return list(dict.fromkeys(f"{a}-{a}" if a == b else f"{a}-{b}-{a}" for a, b in steps))
