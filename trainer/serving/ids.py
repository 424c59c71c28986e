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
from trainer.storage.table_file import FORMULA_STARTS


class Ids:
    def __init__(self, kind: str, names: list[str], number_type: str | None) -> None:
        self.kind, self.names, self._type = kind, names, number_type

    @cached_property
    def index(self) -> dict[str, int]:
        """An id also answers to the spelling that our CSV files give it, with an apostrophe first."""
        return {f"'{name}": k for k, name in enumerate(self.names) if name[:1] in FORMULA_STARTS} | index_of(self.names)

    def _unescaped(self, names: Sequence[str]) -> Sequence[str]:
        if "'" not in "".join(names):
            return names
        return [self.names[self.index[name]] if name[:1] == "'" and name in self.index else name for name in names]

    def distinct(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self._unescaped(names)))

    @cached_property
    def values(self) -> np.ndarray:
        return self.typed(self.names)

    def typed(self, names: Sequence[str]) -> np.ndarray:
        """As numbers, if the run was given numbers and these are such. Otherwise as text."""
        names = self._unescaped(names)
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

    def find_counted(self, names: Sequence[str], where: str) -> np.ndarray:
        """The same, for a caller that skips the unknown ones. A warning counts them."""
        return self._counted(names, self.find(names), where)

    def find_some(self, names: Sequence[str], where: str) -> np.ndarray:
        """Likewise, but with nothing but unknown ones the ids must be of something else."""
        return self.checked(names, self.find(names), where)

    def checked(self, names: Sequence[str], found: np.ndarray, where: str) -> np.ndarray:
        if len(found) and found.max() < 0:
            raise InputError(
                f"{where} names no {self.kind} that the run knows: it has {names[0]!r}, "
                f"and the run's {self.kind}s are like {self.names[0]!r}"
            )
        return self._counted(names, found, where)

    def _counted(self, names: Sequence[str], found: np.ndarray, where: str) -> np.ndarray:
        if len(found) and found.min() < 0:
            unknown = dict.fromkeys(itertools.compress(names, found < 0))
            log.warning(f"{where}: {len(unknown):,} unknown {self.kind}s, such as {next(iter(unknown))!r}, are skipped")
        return found
