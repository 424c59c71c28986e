"""`dataset=interactions` and `dataset=ratings`: a user's own tables."""

from __future__ import annotations

from dataclasses import dataclass, field

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.interactions.event_partitions import Stream
from gnn_ascend.data.interactions.events import Splitting
from gnn_ascend.data.interactions.metapaths import parse_metapaths
from gnn_ascend.data.interactions.weights import weight_column, weights_of
from gnn_ascend.data.relation_files import RelationFile, read_relation, relation_files
from gnn_ascend.data.source import Request, cacheable, hashes
from gnn_ascend.data.tables import Column, InMemory, TextFormat
from gnn_ascend.data.tables.reader import has_column, offers
from gnn_ascend.data.tables.scan import Scan, scan_table
from gnn_ascend.data.tables.times import moment
from gnn_ascend.errors import InputError, no_effect
from gnn_ascend.log import log

NO_TIMES = "none"


@cacheable
@dataclass
class OwnEvents(Splitting, TextFormat):
    split: str = "auto"
    path: str | None = None
    test_path: str | None = None
    user: int | str | None = None
    item: int | str | None = None
    rating: int | str | None = None
    time: int | str | None = None
    relations: dict[str, str | RelationFile] = field(default_factory=dict)
    weight: int | str | None = field(default=None, kw_only=True)
    events: dict[str, float] = field(default_factory=dict, kw_only=True)

    def load(self, request: Request) -> Interactions:
        request.require("interactions or ratings", "ranking", "rating")
        path, test_path = request.table("path", self.path), request.table("test_path", self.test_path)
        if path is None:
            raise InputError("set dataset.path to your table")
        self.check()
        files = relation_files(self.relations, request)
        parse_metapaths(self.metapaths, files)
        sources = {name: request.table(f"relations.{name}", file.path or None) or "" for name, file in files.items()}
        if not request.takes_relations:
            request.leave_out(files)
            files, sources = {}, {}
        self._note_unread(request)

        # A column that nothing uses is not read, so what is in it cannot stop a run.
        columns = [Column("user", given=self.user), Column("item", given=self.item)]
        rated = request.task == "rating" or self.min_rating is not None
        if rated or self.rating is not None:
            columns.append(Column("rating", "number", self.rating, required=rated))
        dated = [Column("time", "time", self.time)] * self._reads_times(path, columns, rated)
        weighed = [weight_column(self.weight, self.events)] * (self.weight is not None or bool(self.events))
        scan = scan_table(path, columns + dated + weighed, self, request.scratch)
        test = None
        if test_path is not None:
            more = [x for x in dated + weighed if offers(test_path, [*columns, x], self, x.role)]
            test = self._events(scan_table(test_path, columns + more, self, request.scratch))
        relations = {
            name: read_relation(name, sources[name], file, self, scan.table.names) for name, file in files.items()
        }
        data = self.build(request, self._events(scan), test, relations)
        data.sources = hashes(path, test_path, *sources.values())
        return data

    def _events(self, scan: Scan) -> Stream:
        columns, place = scan.table.columns, scan.table.path
        if weighted := "weight" in columns:
            columns["weight"] = weights_of(columns["weight"], self.events, place)
            if not columns["weight"].any():
                raise InputError(f"every row of {place} has the weight 0")
            if skipped := scan.drop_zeros("weight"):
                log.info(f"{place}: {skipped:,} rows have the weight 0, and are left out")
        return Stream(columns["user"], columns["item"], scan.batches, "rating" in columns, "time" in columns, weighted)

    def _reads_times(self, path: str | InMemory, columns: list[Column], rated: bool) -> bool:
        """Where ratings count, times tell which of a pair's is the latest, whatever the split."""
        if self.time == NO_TIMES:
            if self.split in ("last", "time"):
                raise InputError(f"dataset.split={self.split} needs times, but dataset.time is {NO_TIMES}")
            return False
        if self.split in ("last", "time") or self.time is not None or self.cut is not None:
            return True
        return (self.split == "auto" or rated) and offers(path, columns, self, "time")

    def _cut_time(self) -> float:
        return moment("dataset.cut", self.cut or "", self)

    def files(self, request: Request) -> list[str | None]:
        related = [x if isinstance(x, str) else x.path for x in self.relations.values() if request.takes_relations]
        return [self.path, self.test_path, *related]

    def rated(self, request: Request) -> bool:
        """Whether the table has a column of ratings."""
        path = request.table("path", self.path)
        columns = [Column("user", given=self.user), Column("item", given=self.item), Column("rating", "number")]
        timed = self.time != NO_TIMES and (self.split in ("last", "time") or (self.time, self.cut) != (None, None))
        columns += [Column("time", "time", self.time)] * timed
        return path is None or self.rating is not None or has_column(path, columns, self, "rating")

    def _note_unread(self, request: Request) -> None:
        if self.metapaths and not request.walks:
            no_effect(["dataset.metapaths"], "on this model; herec follows them")
        if request.task == "ranking" and self.min_rating is None:
            no_effect(["dataset.rating"] * (self.rating is not None), "on ranking, without dataset.min_rating")
            if self.time not in (None, NO_TIMES) and self.split == "random":
                no_effect(["dataset.time"], "on ranking, with dataset.split=random")


@cacheable
class OwnRatings(OwnEvents):
    """A table that must have ratings, if the model can predict them."""

    def rated(self, request: Request) -> bool:
        return True
