"""A run's ids: from what a caller gives to indices, and back to the type that the run was given."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa

from gnn_ascend.data.labels import index_of
from gnn_ascend.errors import InputError
from gnn_ascend.log import log


class Ids:
    def __init__(self, kind: str, names: list[str], number_type: str | None) -> None:
        self.kind, self.names, self._type = kind, names, number_type

    @cached_property
    def index(self) -> dict[str, int]:
        return index_of(self.names)

    @cached_property
    def values(self) -> np.ndarray:
        return self.typed(self.names)

    def typed(self, names: Sequence[str]) -> np.ndarray:
        """As numbers, if the run was given numbers and these are such. Otherwise as text."""
        if self._type is not None:
            dtype = np.dtype(pa.type_for_alias(self._type).to_pandas_dtype())
            for kind in (dtype, np.dtype(np.int64))[: 2 if dtype.kind != "f" else 1]:
                with suppress(ValueError, OverflowError):
                    numbers = np.array(list(map(float if kind.kind == "f" else int, names)), kind)
                    if kind.kind == "f" or list(map(str, numbers.tolist())) == list(names):
                        return numbers
        return np.array(names, object)

    def find(self, names: Sequence[str]) -> np.ndarray:
        """Each one's index, or -1."""
        return np.fromiter(map(self.index.get, names, itertools.repeat(-1)), np.int64, len(names))

    def find_some(self, names: Sequence[str], where: str) -> np.ndarray:
        """The same, for a caller that skips the unknown ones. With nothing but those, the ids are of something else."""
        return self.checked(names, self.find(names), where)

    def checked(self, names: Sequence[str], found: np.ndarray, where: str) -> np.ndarray:
        if len(found) and found.max() < 0:
            raise InputError(
                f"{where} names no {self.kind} that the run knows: it has {names[0]!r}, "
                f"and the run's {self.kind}s are like {self.names[0]!r}"
            )
        if len(found) and found.min() < 0:
            unknown = dict.fromkeys(itertools.compress(names, found < 0))
            log.warning(f"{where}: {len(unknown):,} unknown {self.kind}s, such as {next(iter(unknown))!r}, are skipped")
        return found
