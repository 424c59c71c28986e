"""One kind of node's features: from its table's columns, or from an array."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.building.graphs.choice import fit_columns, fit_only_numbers
from gnn_ascend.data.building.graphs.feature_file import apply_recipe, fit_array, read_features, require_width
from gnn_ascend.data.building.graphs.node_table import node_ids
from gnn_ascend.data.building.graphs.targets import Target
from gnn_ascend.data.building.graphs.transform import features_of, named
from gnn_ascend.data.nodes import row_normalised
from gnn_ascend.data.tables import InMemory, Table, TextFormat
from gnn_ascend.log import log

Source = str | InMemory


def kinds_only(recipe: dict[str, Any]) -> dict[str, Any]:
    """Return what a recipe has decided of its tables' columns, without the statistics that it fitted.

    A refit from scratch reads its tables by that, and fits the features anew.
    """
    decided = [
        {"name": column["name"], "kind": column["kind"], "schema": column.get("schema", {})}
        for column in recipe.get("columns") or ()
    ]
    other_kinds = {kind: kinds_only(other) for kind, other in recipe.get("kinds", {}).items()}
    return {"decided": decided, "kinds": other_kinds, "headings": recipe.get("names", {})}


@dataclass(kw_only=True)
class NodeFeatures(TextFormat):
    ignore: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    standardise: bool = True
    normalise: bool = False

    def _features(
        self,
        table: Table,
        file: Source | None,
        target: Target,
        train: np.ndarray,
        earlier: dict[str, Any],
        recipe: dict[str, Any],
        scratch: Path | None,
    ) -> Any:
        """Fitted on the rows `train`, and noted in `recipe`. What an `earlier` recipe has is not fitted again."""
        if file is None:
            kinds = dict.fromkeys(self.ignore, "ignore") | self.columns
            if earlier.get("columns"):
                recipe["columns"] = earlier["columns"]
            elif earlier.get("only_numbers"):
                recipe["columns"] = fit_only_numbers(table, self.ignore, train, self)
            else:
                recipe["columns"] = fit_columns(table, kinds, target, train, self, earlier.get("decided", []))
            features = features_of(table, recipe["columns"], self)
        else:
            features, dense = read_features(file, node_ids(table))
            if table.others:
                log.info(f"{file} takes the place of the columns {', '.join(list(table.others)[:10])}")
            if "names" in earlier or "only_numbers" in earlier:
                recipe |= {"limits": earlier.get("limits"), "scaling": earlier.get("scaling")}
            elif self.standardise and not self.normalise:
                recipe |= fit_array(features, train, may_standardise=dense)
            if recipe.get("scaling"):
                require_width(file, features, len(recipe["scaling"]["mean"]))
                log.info(f"The columns of {file} are standardised; dataset.standardise=false leaves them as they are")
            elif recipe.get("limits") and len(recipe["limits"][0]) > 1:
                require_width(file, features, len(recipe["limits"][0]))
            features = apply_recipe(features, recipe, file, scratch)
        return row_normalised(features) if self.normalise and features is not None else features

    def _about(self, table: Table) -> Self:
        """With only those of `ignore` and `columns` that this table has."""
        ignore = [name for name in self.ignore if named(table, name)]
        return replace(self, ignore=ignore, columns={k: x for k, x in self.columns.items() if named(table, k)})
