"""Load a user's own table of interactions or ratings: `dataset=interactions` and `dataset=ratings`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gnn_ascend.data.building.logs.event_partitions import Stream
from gnn_ascend.data.building.logs.events import TIME_SPLITS, Splitting
from gnn_ascend.data.building.logs.item_columns import fit_item_table, read_item_rows
from gnn_ascend.data.building.logs.weights import interaction_weights, weight_column
from gnn_ascend.data.building.relation_files import (
    RelationFile,
    read_relation,
    relation_files,
    relation_paths,
    relation_sources,
)
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.item_table import ItemTable
from gnn_ascend.data.metapaths import parse_metapaths
from gnn_ascend.data.schema import TableSchema, TimeSchema
from gnn_ascend.data.source import Request, cacheable, hashes
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat
from gnn_ascend.data.tables.reader import has_column, has_recognised_column
from gnn_ascend.data.tables.scan import Scan, scan_table
from gnn_ascend.data.tables.time_column import find_time_column
from gnn_ascend.data.tables.times import read_time_setting
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

NO_TIMES = "none"  # the value of `dataset.time` that leaves the times unread


@cacheable
@dataclass
class OwnEvents(Splitting, TextFormat):
    """The source behind `dataset=interactions`: a user's own table, with a row for each user-item interaction.

    The base classes have the settings of the split and of the file's format.

    Attributes:
        path: the table of interactions: CSV, TSV, JSON Lines, Matrix Market, or a Parquet file or folder.
        test_path: a table with the same columns, to test on in place of a held-out share. Its pairs that `path` has
            too are dropped, unless `repeats` is set.
        user: the column of user ids, by heading or by position from 0. `null` finds a usual heading, such as `userId`.
        item: the column of item ids, by heading or by position from 0. `null` finds a usual heading, such as `product`.
        rating: the column of ratings, by heading or by position from 0. `null` finds a usual heading, such as `stars`.
            Ranking uses ratings only with `min_rating`.
        time: the column of times, by heading or by position from 0. `null` looks for such a column, and `none` leaves
            the times unread.
        relations: side information, as a table of related ids for each relation, such as `{item-genre: genres.csv}`.
            A relation is named by its two node types, of which the interactions' are `user` and `item`. Its value
            is a path, or `{path: FILE, columns: [FIRST, SECOND]}`.
        weight: the column of each row's weight, or of its event name with `events`, by heading or by position from 0.
            A pair counts in proportion to the sum of its rows' weights. A row of weight 0 only keeps that item from
            being recommended to that user.
        events: the weight of each event name, such as `{view: 1, cart: 3, buy: 5}`, in any letter case. A column
            called `event`, `action` or the like is found without `weight`.
        item_table: a table with a row for each item, whose other columns hold text, categories, numbers or vectors.
            A ranking model compares items by them, and can recommend an item that has no interaction.
        ignore: the columns of the item table that do not describe an item's content, such as `[url]`. They can still
            be shown beside recommendations.
        columns: what some columns of the item table hold, such as `{size: category}`; the others are guessed. A kind is
            `number`, `count`, `boolean`, `category`, `list`, `text`, `date`, `vector` or `ignore`.
    """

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
    item_table: str | None = field(default=None, kw_only=True)
    ignore: list[str] = field(default_factory=list, kw_only=True)
    columns: dict[str, str] = field(default_factory=dict, kw_only=True)

    def load(self, request: Request) -> Interactions:
        """Read the user's table of interactions, with any test file and relations, and split it.

        Args:
            request: gives the task ("ranking" or "rating"), the seed of the split, and any tables passed in memory.

        Returns:
            The training, validation and test pairs of users and items. For rating, the subclass `Ratings`.
        """
        request.require("interactions or ratings", "ranking", "rating")
        path = request.table("path", self.path)
        test_path = request.table("test_path", self.test_path)
        item_path = request.table("item_table", self.item_table)
        if path is None:
            raise InputError("set dataset.path to your table")
        self.check()
        files = relation_files(self.relations, request)
        parse_metapaths(self.metapaths, files)  # to refuse a wrong meta-path before a large table is read
        sources = relation_sources(files, request)
        if not request.takes_relations:
            request.warn_of_unusable_relations(files)
            files = {}
            sources = {}
        self._note_settings_unused_by_task(request)

        columns = self._columns_to_read(path, request)
        scan = scan_table(path, columns, self, request.scratch)
        schema = scan.table.schema
        self._note_time_settings(schema, request)
        test = None
        if test_path is not None:
            test = self._stream_of(self._scan_test_file(test_path, columns, schema, request))
        relations = {
            name: read_relation(name, sources[name], file, self, scan.table.names) for name, file in files.items()
        }
        item_table = self._read_item_table(item_path, scan.table, request)
        # A rating model has no content signal, so an item without ratings would only be noise in its lists.
        catalogue_ids = item_table.ids if item_table and request.task == "ranking" else ()
        data = self.build(request, self._stream_of(scan), test, relations, catalogue_ids)
        data.sources = hashes(path, test_path, item_path, *sources.values())
        data.table_schema = replace(schema, sessions=data.sessions).to_json()
        if item_table:
            data.item_table = vars(item_table)
        return data

    def _read_item_table(self, source: str | InMemory | None, events: Table, request: Request) -> ItemTable | None:
        """Read the item table, if there is one. Raises InputError if it names none of the interactions' items."""
        if source is None:
            request.note_unused(["ignore", "columns"], "without dataset.item_table")
            return None
        table = read_item_rows(source, events.names.get("item"), self)
        listed_ids = table.columns["item"].names
        logged_ids = events.columns["item"].names
        if logged_ids and set(listed_ids).isdisjoint(logged_ids):
            raise InputError(
                f"{table.path} names no item of the interactions: it has {listed_ids[0]!r}, "
                f"and their items are like {logged_ids[0]!r}. Check its column of ids"
            )
        kinds = dict.fromkeys(self.ignore, "ignore") | self.columns
        return fit_item_table(table, kinds, self, request.recipe.get("decided", []))

    def files(self, request: Request) -> list[str | None]:
        """Return the paths that `load` would read, by which the data cache tells whether its copy is current.

        Args:
            request: says whether the model uses relations, such as item-genre.

        Returns:
            `path`, `test_path` and `item_table`, each None if it is not set, and then the relations' files if the model
            uses those.
        """
        paths = [self.path, self.test_path, self.item_table]
        if request.takes_relations:
            paths += relation_paths(self.relations)
        return paths

    def rated(self, request: Request) -> bool:
        """Return whether the table has a column of ratings, which decides the task of a model that can rate or rank.

        The result is True, without reading the table, if the setting `rating` names a column or no table is given.

        Args:
            request: may hold the table in memory, in place of the file at `path`.
        """
        path = request.table("path", self.path)
        if path is None or self.rating is not None:
            return True  # a missing path is left for `load` to report
        columns = [
            Column("user", heading_or_position=self.user),
            Column("item", heading_or_position=self.item),
            Column("rating", "number"),
        ]
        expects_times = self.split in TIME_SPLITS or self.time is not None or self.cut is not None
        if expects_times and self.time != NO_TIMES:  # so that the times are not mistaken for ratings
            columns.append(Column("time", "time", self.time))
        return has_column(path, columns, self, "rating")

    def _columns_to_read(self, path: str | InMemory, request: Request) -> list[Column]:
        """Return the columns to read. A column that nothing uses is left unread, so its cells cannot stop a run."""
        schema = request.schema
        columns = [
            Column("user", heading_or_position=self.user, schema=schema, skips_empty=True),
            Column("item", heading_or_position=self.item, schema=schema, skips_empty=True),
        ]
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
        self, path: str | InMemory, other_columns: list[Column], uses_ratings: bool, schema: TableSchema
    ) -> Column | None:
        """Return the column of times, or None if the table is read without times.

        Args:
            schema: in a refit, how the earlier run read its table. Otherwise it is empty.
        """
        if self.time == NO_TIMES:
            if self.split in TIME_SPLITS:
                raise InputError(f"dataset.split={self.split} needs times, but dataset.time is {NO_TIMES}")
            return None
        column = Column("time", "time", self.time, schema=schema, skips_empty=True)
        if self.time is not None or "time" in schema.positions:
            return column

        is_needed = self.split in TIME_SPLITS or any((self.cut, self.time_format, self.time_unit))
        had_times = "time" in schema.columns  # an old run's schema has this without the columns' positions
        if not is_needed:
            if schema.positions:  # the earlier run read no times, so its refit reads none
                return None
            # Where ratings count, times tell which of a pair's ratings is the latest, whatever the split.
            is_useful = self.split == "auto" or uses_ratings or had_times
            if not is_useful:
                return None

        if has_recognised_column(path, other_columns, self, "time"):
            return column
        heading = find_time_column(path, other_columns, self)
        if heading is not None:
            return replace(column, heading_or_position=heading)
        if is_needed or had_times:
            return column  # the reader will say that it cannot find it
        return None

    def _scan_test_file(
        self, path: str | InMemory, columns: list[Column], schema: TableSchema, request: Request
    ) -> Scan:
        """Read the test file with the main table's schema. The file may lack the times and the weights."""
        columns = [replace(column, schema=schema) for column in columns]
        required = [column for column in columns if column.role not in ("time", "weight")]
        optional = [column for column in columns if column.role in ("time", "weight")]
        present = [column for column in optional if has_recognised_column(path, [*required, column], self, column.role)]
        return scan_table(path, required + present, self, request.scratch)

    def _stream_of(self, scan: Scan) -> Stream:
        """Return a scanned table as a `Stream`, after turning its event names into weights."""
        columns = scan.table.columns
        if "weight" in columns:
            columns["weight"] = interaction_weights(columns["weight"], self.events, scan.table.path)
            if not columns["weight"].any():
                raise InputError(f"every row of {scan.table.path} has the weight 0")
        return Stream(
            columns["user"],
            columns["item"],
            scan.batches,
            rated="rating" in columns,
            timed=scan.times is not None,
            weighted="weight" in columns,
            weights_are_settings=bool(self.events),
            time_schema=scan.table.schema.column("time").times,
        )

    def _parse_cut(self, schema: TimeSchema) -> float:
        """Return `cut` in the unit of the table's times, reading it as those were read."""
        return read_time_setting("dataset.cut", self.cut or "", self, schema)

    def _note_time_settings(self, schema: TableSchema, request: Request) -> None:
        """Log the guessed unit of times that are bare numbers. Without times, note the time settings as unused."""
        if "time" not in schema.positions:
            request.note_unused(["time_format", "time_unit"], "without a column of times")
            return
        if self.time_unit is not None:
            return
        times = schema.column("time").times
        if times.is_order:
            log.info("The times are plain numbers, so they only give an order; dataset.time_unit gives them a unit")
        elif times.unit == "days":
            log.info("Plain numbers among the times are a spreadsheet's serial dates; dataset.time_unit changes that")

    def _note_settings_unused_by_task(self, request: Request) -> None:
        if not request.follows_metapaths:
            request.note_unused(["metapaths"], "on this model; herec follows them")
        if request.task == "ranking" and self.min_rating is None:
            request.note_unused(["rating"], "on ranking, without dataset.min_rating")
            if self.time != NO_TIMES and self.split == "random":
                request.note_unused(["time"], "on ranking, with dataset.split=random")


@cacheable
class OwnRatings(OwnEvents):
    """The source behind `dataset=ratings`: a user's own table, which must have ratings if the model can predict them.

    It has the same settings as `dataset=interactions`.
    """

    def rated(self, request: Request) -> bool:
        """Return True without looking at the table, so that a model that can rate or rank predicts ratings."""
        return True
