"""The steps from each released version of a run's data.json to the next. Fields that a step omits get defaults."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.pairs import pair_keys
from gnn_ascend.data.schema import ORDER
from gnn_ascend.data.splits import SPLITS
from trainer.storage.schema import Fields, Schema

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
    """Store as a schema how version 3 read tables. It took a log's span from all rows, and bare times as seconds."""
    if fields["kind"] in ("nodes", "links"):
        return fields | {"recipe": _recipe_from_3(fields.get("recipe", {}))}
    was_timed = "times" in fields.get("rows", {}).get("train", ())
    columns = {"time": {"times": {"unit": "s"}}} if was_timed else {}
    return fields | {"table_schema": {"columns": columns}, "extreme_share": 0.0}


def _recipe_from_3(recipe: Fields) -> Fields:
    if not recipe:  # the first release stored none, and took the columns that hold numbers
        return {"only_numbers": True}
    for column in recipe.get("columns") or ():
        if column["kind"] != "date":
            continue
        # Without "seconds", dates such as 20240115 and timestamps finer than seconds were taken for plain numbers.
        mean = column["mean"][0]
        took_digits = "seconds" not in column and (mean > 4.2e9 or (1.9e7 < mean < 2.1e7 and column["scale"][0] < 1e6))
        column["schema"] = {"times": {"unit": ORDER, "has_stamps": False} if took_digits else {"unit": "s"}}
    for other_recipe in recipe.get("kinds", {}).values():
        _recipe_from_3(other_recipe)
    return recipe


SCHEMA = Schema("schema", {1: _from_1, 2: _from_2, 3: _from_3})
