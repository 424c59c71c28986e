"""The migrations from each released version of a run's data.json to the next.

A field that a migration does not add gets the default of the data's dataclass.
"""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.pairs import pair_keys
from gnn_ascend.data.schema import ORDER
from gnn_ascend.data.splits import SPLITS
from trainer.storage.schema import Fields, Schema

# The fields that each kind of data had in version 1.
_PAIRS_1 = ("user_ids", "item_ids", *SPLITS, "test_given", "filtered", "filtered_user_ids", "sources")
_FIELDS_1 = {
    "interactions": _PAIRS_1,
    "ratings": (*_PAIRS_1, "relations", "sizes", "metapaths", "values"),
    "nodes": ("node_ids", "classes", "edges", "features", "labels", *SPLITS, "sources"),
}


def _from_1(fields: Fields) -> Fields:
    """Sort the pairs, which version 1 holds in their source's order, and drop the fields of a user's subclass."""
    kind = fields["kind"]
    kept = {name: value for name, value in fields.items() if name == "kind" or name in _FIELDS_1[kind]}
    if kind == "nodes":
        return kept
    for split in SPLITS:
        pairs = np.asarray(kept[split], np.int32).reshape(-1, 2)
        order = np.argsort(pair_keys(pairs), kind="stable")
        kept[split] = pairs[order]
        if split in kept.get("values", ()):
            kept["values"][split] = np.asarray(kept["values"][split])[order]
    return kept


def _from_2(fields: Fields) -> Fields:
    """Change nothing. Version 2 kept only distinct pairs, and lacks the fields for a log's rows."""
    return fields


def _from_3(fields: Fields) -> Fields:
    """Add the table schema, which records how columns were read, with the rules that version 3 always followed.

    Version 3 took a time that is a bare number as seconds, and took a log's time span from all rows, extreme ones too.
    """
    if fields["kind"] in ("nodes", "links"):
        return fields | {"recipe": _recipe_from_3(fields.get("recipe", {}))}
    had_times = "times" in fields.get("rows", {}).get("train", ())
    columns = {"time": {"times": {"unit": "s"}}} if had_times else {}
    return fields | {"table_schema": {"columns": columns}, "extreme_share": 0.0}


def _recipe_from_3(recipe: Fields) -> Fields:
    """Add a schema to each date column of a recipe: the stored transform from a node table's columns to features."""
    if not recipe:  # the first release stored none, and took the columns that hold numbers
        return {"only_numbers": True}
    for column in recipe.get("columns") or ():
        if column["kind"] != "date":
            continue
        if _was_read_as_plain_numbers(column):
            column["schema"] = {"times": {"unit": ORDER, "has_stamps": False}}
        else:
            column["schema"] = {"times": {"unit": "s"}}
    for other_recipe in recipe.get("kinds", {}).values():  # of the other node types
        _recipe_from_3(other_recipe)
    return recipe


def _was_read_as_plain_numbers(column: Fields) -> bool:
    """Return whether a date column's values were not converted to seconds, judging by their stored statistics.

    Releases that stored no "seconds" took dates such as 20240115, and timestamps finer than seconds, as plain numbers.
    """
    mean = column["mean"][0]
    if "seconds" in column:
        return False
    if mean > 4.2e9:  # in seconds, this would be after the year 2100
        return True
    return bool(1.9e7 < mean < 2.1e7 and column["scale"][0] < 1e6)  # as YYYYMMDD, the years 1900 to 2100


SCHEMA = Schema("schema", {1: _from_1, 2: _from_2, 3: _from_3})
