"""Make the features of one node type, from the columns of its table or from an array."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.building.graphs.column_choice import fit_columns, fit_only_numbers
from gnn_ascend.data.building.graphs.feature_file import (
    apply_array_transform,
    fit_array_transform,
    read_features,
    require_width,
)
from gnn_ascend.data.building.graphs.feature_limits import is_per_column
from gnn_ascend.data.building.graphs.node_table import node_ids
from gnn_ascend.data.building.graphs.targets import Target
from gnn_ascend.data.building.graphs.transform import FittedColumn, find_heading, transform_columns
from gnn_ascend.data.nodes import row_normalised
from gnn_ascend.data.tables import InMemory, Table, TextFormat
from gnn_ascend.log import log

TableSource = str | InMemory  # a path, or what was passed in memory in its place


def recipe_without_statistics(recipe: dict[str, Any]) -> dict[str, Any]:
    """Keep a trained run's decisions about its node tables' columns, and drop the statistics that it fitted.

    Training again from scratch reads the tables by the result, and fits the features anew.

    Args:
        recipe: the run's JSON record of how its tables became features, with means, scales and vocabularies.

    Returns:
        A dict. "decided" lists each feature column's "name", "kind" (such as "category") and "schema" (how its cells
        are written). "headings" has the headings of the id, the label and the like, such as {"label": "genre"}. "kinds"
        has a dict of this same form for each other node type.
    """
    decided = [
        {"name": column["name"], "kind": column["kind"], "schema": column.get("schema", {})}
        for column in recipe.get("columns") or ()
    ]
    by_node_type = {node_type: recipe_without_statistics(other) for node_type, other in recipe.get("kinds", {}).items()}
    return {"decided": decided, "kinds": by_node_type, "headings": recipe.get("names", {})}


@dataclass(kw_only=True)
class NodeFeatureSettings(TextFormat):
    """The settings that turn the columns of a node table, or an array, into node features.

    Attributes:
        ignore: the columns of the node table that are not features, such as `[zip, year]`.
        columns: what some columns of the node table hold, such as `{zip: category}`; the others are guessed. A kind is
            `number`, `count`, `boolean`, `category`, `list`, `text`, `date`, `vector` or `ignore`.
        standardise: whether features that come as an array are clipped near the training nodes' range and
            standardised. An array that is sparse, or wide and mostly zeros, is only clipped. `normalise` turns it off.
        normalise: whether each node's features are scaled so that their absolute values add up to 1.
    """

    ignore: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    standardise: bool = True
    normalise: bool = False

    def _make_features(
        self,
        table: Table,
        file: TableSource | None,
        target: Target,
        train: np.ndarray,
        earlier_recipe: dict[str, Any],
        recipe: dict[str, Any],
        scratch: Path | None,
    ) -> Any:
        """Return the (nodes, width) features of a node table, or None if it has none.

        Args:
            file: an array that takes the place of the table's columns, or None.
            target: what the model predicts, so that a column that leaks it can be left out.
            train: the indices of the rows to fit on.
            earlier_recipe: in a refit, what is kept of the earlier run's recipe. Its transforms are not fitted again.
            recipe: receives the transforms, which the run stores.
            scratch: a folder for a standardised copy of the array.
        """
        if file is None:
            recipe["columns"] = self._column_transforms(table, target, train, earlier_recipe)
            features = transform_columns(table, recipe["columns"], self)
        else:
            features = self._features_from_array(table, file, train, earlier_recipe, recipe, scratch)
        if self.normalise and features is not None:
            return row_normalised(features)
        return features

    def _column_transforms(
        self, table: Table, target: Target, train: np.ndarray, earlier_recipe: dict[str, Any]
    ) -> list[FittedColumn]:
        if earlier_recipe.get("columns"):
            return earlier_recipe["columns"]
        if earlier_recipe.get("only_numbers"):
            return fit_only_numbers(table, self.ignore, train, self)
        kinds = dict.fromkeys(self.ignore, "ignore") | self.columns
        return fit_columns(table, kinds, target, train, self, earlier_recipe.get("decided", []))

    def _features_from_array(
        self,
        table: Table,
        file: TableSource,
        train: np.ndarray,
        earlier_recipe: dict[str, Any],
        recipe: dict[str, Any],
        scratch: Path | None,
    ) -> Any:
        features, was_dense = read_features(file, node_ids(table))
        if table.other_columns:
            log.info(f"{file} takes the place of the columns {', '.join(list(table.other_columns)[:10])}")

        # Only a whole recipe, as a warm start passes it, has one of these keys.
        # The result of `recipe_without_statistics` has neither.
        if "names" in earlier_recipe or "only_numbers" in earlier_recipe:
            recipe["limits"] = earlier_recipe.get("limits")
            recipe["scaling"] = earlier_recipe.get("scaling")
        elif self.standardise and not self.normalise:
            recipe.update(fit_array_transform(features, train, may_standardise=was_dense))

        if recipe.get("scaling"):
            require_width(file, features, len(recipe["scaling"]["mean"]))
            log.info(f"The columns of {file} are standardised; dataset.standardise=false leaves them as they are")
        elif is_per_column(recipe.get("limits")):
            require_width(file, features, len(recipe["limits"][0]))
        return apply_array_transform(features, recipe, file, scratch)

    def _restricted_to(self, table: Table) -> Self:
        """Return a copy of the settings whose `ignore` and `columns` name only columns that this table has."""
        ignore = [name for name in self.ignore if find_heading(table, name)]
        columns = {name: kind for name, kind in self.columns.items() if find_heading(table, name)}
        return replace(self, ignore=ignore, columns=columns)
