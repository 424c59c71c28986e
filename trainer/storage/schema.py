"""Version the records that a run stores, so that later releases can read them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnn_ascend.errors import InputError

Fields = dict[str, Any]  # a stored record, such as the content of a JSON file


@dataclass(frozen=True)
class Schema:
    """The versions of one stored record, such as data.json, with the migration from each version to the next.

    To add, rename or drop a stored field, add the migration from the present version. That raises the version.

    Attributes:
        key: The field under which a record stores its version. A record without that field is of version 1.
        migrations: For each earlier version, the function that turns its fields into those of the next version.
    """

    key: str
    migrations: Mapping[int, Callable[[Fields], Fields]]

    @property
    def version(self) -> int:
        """The present version, which this release writes."""
        return len(self.migrations) + 1

    def add_version(self, fields: Fields) -> Fields:
        """Return a copy of `fields` with the present version added, ready to be stored."""
        return {self.key: self.version, **fields}

    def migrate(self, stored: Fields, path: Path) -> Fields:
        """Migrate a stored record to the present version, and return its fields without the version number.

        Raises:
            InputError: If a newer release wrote the record. The message names `path`, the record's file.
        """
        fields = dict(stored)
        stored_version = fields.pop(self.key, 1)
        if stored_version > self.version:
            raise InputError(f"{path} has the newer {self.key} {stored_version}; upgrade gnn-ascend to read it")
        for version in range(stored_version, self.version):
            fields = self.migrations[version](fields)
        return fields
