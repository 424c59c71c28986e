"""`dataset=interactions` and `dataset=ratings`: a user's own tables."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gnn_ascend.data.building.logs.event_partitions import Stream
from gnn_ascend.data.building.logs.events import Splitting
from gnn_ascend.data.building.logs.weights import weight_column, weights_of
from gnn_ascend.data.building.relation_files import RelationFile, read_relation, relation_files
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.metapaths import parse_metapaths
from gnn_ascend.data.schema import TableSchema, TimeSchema
from gnn_ascend.data.source import Request, cacheable, hashes
from gnn_ascend.data.tables import Column, InMemory, TextFormat
from gnn_ascend.data.tables.reader import has_column, offers
from gnn_ascend.data.tables.scan import Scan, scan_table
from gnn_ascend.data.tables.time_column import find_time_column
from gnn_ascend.data.tables.times import read_time_setting
from gnn_ascend.errors import InputError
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

        columns = self._columns(path, request)
        scan = scan_table(path, columns, self, request.scratch)
        schema = scan.table.schema
        self._note_time_settings(schema, request)
        test = None
        if test_path is not None:
            test = self._events(self._scan_test_file(test_path, columns, schema, request))
        relations = {
            name: read_relation(name, sources[name], file, self, scan.table.names) for name, file in files.items()
        }
        data = self.build(request, self._events(scan), test, relations)
        data.sources = hashes(path, test_path, *sources.values())
        data.table_schema = schema.to_json()
        return data

    def _id_columns(self, schema: TableSchema) -> list[Column]:
        return [Column(role, given=getattr(self, role), schema=schema, skips_empty=True) for role in ("user", "item")]

    def _columns(self, path: str | InMemory, request: Request) -> list[Column]:
        """Return the columns to read. One that nothing uses is left unread, so what is in it cannot stop a run."""
        schema = request.schema
        columns = self._id_columns(schema)
        uses_ratings = request.task == "rating" or self.min_rating is not None
        if uses_ratings or self.rating is not None:
            columns.append(Column("rating", "number", self.rating, required=uses_ratings, schema=schema))
        time = self._time_column(path, columns, uses_ratings, schema)
        if time is not None:
            columns.append(time)
        if self.weight is not None or self.events:
            columns.append(replace(weight_column(self.weight, self.events), schema=schema))
        return columns

    def _time_column(
        self, path: str | InMemory, others: list[Column], uses_ratings: bool, schema: TableSchema
    ) -> Column | None:
        """Return the column of times, or None if the log is read without times."""
        if self.time == NO_TIMES:
            if self.split in ("last", "time"):
                raise InputError(f"dataset.split={self.split} needs times, but dataset.time is {NO_TIMES}")
            return None
        column = Column("time", "time", self.time, schema=schema, skips_empty=True)
        if self.time is not None or "time" in schema.positions:
            return column
        is_needed = self.split in ("last", "time") or any((self.cut, self.time_format, self.time_unit))
        # Where ratings count, times tell which of a pair's is the latest, whatever the split.
        is_wanted = self.split == "auto" or uses_ratings or "time" in schema.columns
        if not is_needed and (schema.positions or not is_wanted):
            return None
        if offers(path, others, self, "time"):
            return column
        heading = find_time_column(path, others, self)
        if heading is not None:
            return replace(column, given=heading)
        return column if is_needed or "time" in schema.columns else None

    def _scan_test_file(
        self, path: str | InMemory, columns: list[Column], schema: TableSchema, request: Request
    ) -> Scan:
        """Read it with the main table's schema. It may lack the times and the weights."""
        columns = [replace(column, schema=schema) for column in columns]
        required = [column for column in columns if column.role not in ("time", "weight")]
        optional = [column for column in columns if column.role in ("time", "weight")]
        present = [column for column in optional if offers(path, [*required, column], self, column.role)]
        return scan_table(path, required + present, self, request.scratch)

    def _events(self, scan: Scan) -> Stream:
        columns = scan.table.columns
        if "weight" in columns:
            columns["weight"] = weights_of(columns["weight"], self.events, scan.table.path)
            if not columns["weight"].any():
                raise InputError(f"every row of {scan.table.path} has the weight 0")
        return Stream(
            columns["user"],
            columns["item"],
            scan.batches,
            rated="rating" in columns,
            timed="time" in columns,
            weighted="weight" in columns,
            weights_are_settings=bool(self.events),
            time_schema=scan.table.schema.column("time").times,
        )

    def _cut_time(self, schema: TimeSchema) -> float:
        return read_time_setting("dataset.cut", self.cut or "", self, schema)

    def _note_time_settings(self, schema: TableSchema, request: Request) -> None:
        """Say how bare numbers were taken, since that is a guess, and warn of settings for times that were not read."""
        if "time" not in schema.positions:
            request.note_unused(["time_format", "time_unit"], "without a column of times")
            return
        times = schema.column("time").times
        if self.time_unit is None and times.is_order:
            log.info("The times are plain numbers, so they only give an order; dataset.time_unit gives them a unit")
        elif self.time_unit is None and times.unit == "days":
            log.info("Plain numbers among the times are a spreadsheet's serial dates; dataset.time_unit changes that")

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
        if not request.walks:
            request.note_unused(["metapaths"], "on this model; herec follows them")
        if request.task == "ranking" and self.min_rating is None:
            request.note_unused(["rating"], "on ranking, without dataset.min_rating")
            if self.time != NO_TIMES and self.split == "random":
                request.note_unused(["time"], "on ranking, with dataset.split=random")


@cacheable
class OwnRatings(OwnEvents):
    """A table that must have ratings, if the model can predict them."""

    def rated(self, request: Request) -> bool:
        return True
