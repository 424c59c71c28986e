"""Versions of what a run stores, and the way from each to the next."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnn_ascend.errors import InputError

Fields = dict[str, Any]


@dataclass(frozen=True)
class Schema:
    """To add, rename or drop a stored field, add the migration from the present version. That raises the version."""

    key: str  # under which the version is stored; what lacks it is of version 1
    migrations: Mapping[int, Callable[[Fields], Fields]]  # version -> the step to the next

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def stamped(self, fields: Fields) -> Fields:
        return {self.key: self.version, **fields}

    def current(self, stored: Fields, path: Path) -> Fields:
        """Stored fields, as the present version has them."""
        fields = dict(stored)
        version = fields.pop(self.key, 1)
        if version > self.version:
            raise InputError(f"{path} has the newer {self.key} {version}; upgrade gnn-ascend to read it")
        for step in range(version, self.version):
            fields = self.migrations[step](fields)
        return fields
