"""Translate between a caller's ids and a run's indices.

Inside the trainer every id is text. Answers give ids back in the type that the run's data had.
"""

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
    """The ids of a run's users, items or nodes, with the lookup from an id to its index.

    Args:
        kind: What the ids stand for: "user", "item" or "node".
        names: Each index's id, as text.
        number_type: Arrow's name for the ids' type in the run's data, such as "int64". None if they were text.
    """

    def __init__(self, kind: str, names: list[str], number_type: str | None) -> None:
        self.kind = kind
        self.names = names
        self._number_type = number_type

    @cached_property
    def index(self) -> dict[str, int]:
        """The index of each id, by its text.

        Our CSV files put an apostrophe before an id that looks like a spreadsheet's formula. That spelling is a key
        too, so that such a file can be given back as input.
        """
        escaped = {f"'{name}": index for index, name in enumerate(self.names) if name[:1] in FORMULA_STARTS}
        return escaped | index_of(self.names)

    def _unescape(self, names: Sequence[str]) -> Sequence[str]:
        """Return the ids without the leading apostrophes that our CSV files have added."""
        if "'" not in "".join(names):  # the usual case, and much faster than the loop
            return names
        return [self.names[self.index[name]] if name[:1] == "'" and name in self.index else name for name in names]

    def distinct(self, names: Sequence[str]) -> list[str]:
        """Return the ids without repeats, in the order in which they first appear. Unknown ids are kept."""
        return list(dict.fromkeys(self._unescape(names)))

    @cached_property
    def values(self) -> np.ndarray:
        """Each index's id, in the type that the run's data had: numbers, or text in an array of objects."""
        return self.typed(self.names)

    def typed(self, names: Sequence[str]) -> np.ndarray:
        """Convert ids from text to an array of the type that the run's data had, to show them in an answer.

        The result holds numbers if the run's ids were numbers and all of `names` are too. Otherwise it holds text.
        """
        names = self._unescape(names)
        if self._number_type is None:
            return np.array(names, object)
        run_dtype = np.dtype(pa.type_for_alias(self._number_type).to_pandas_dtype())
        if run_dtype.kind == "f":
            with suppress(ValueError, OverflowError):
                return np.array(list(map(float, names)), run_dtype)
        else:
            for dtype in (run_dtype, np.dtype(np.int64)):  # a new id may not fit in the run's own type
                with suppress(ValueError, OverflowError):
                    numbers = np.array(list(map(int, names)), dtype)
                    if list(map(str, numbers.tolist())) == list(names):  # "007" is not the id 7
                        return numbers
        return np.array(names, object)

    def find(self, names: Sequence[str]) -> np.ndarray:
        """Return the index of each id in `names`, or -1 for an id that the run does not know."""
        return np.fromiter(map(self.index.get, names, itertools.repeat(-1)), np.int64, len(names))

    def find_or_warn(self, names: Sequence[str], where: str) -> np.ndarray:
        """Return the index of each id in `names`, or -1 for an unknown id, and warn that the unknown ids are skipped.

        `where` names the caller's argument in the warning, such as "history".
        """
        indices = self.find(names)
        self._warn_of_unknown(names, indices, where)
        return indices

    def find_at_least_one(self, names: Sequence[str], where: str) -> np.ndarray:
        """Return the index of each id in `names`, or -1 for an unknown id, and require that at least one id is known.

        Unknown ids are counted in a warning. If all are unknown, InputError is raised. `where` names the caller's
        argument in both messages, such as "items".
        """
        indices = self.find(names)
        self.require_some_known(names, indices, where)
        return indices

    def require_some_known(self, names: Sequence[str], indices: np.ndarray, where: str) -> None:
        """Warn if some of a caller's ids are unknown. Raise InputError if all are, since they must be the wrong ids.

        Args:
            names: The ids. An empty sequence is allowed.
            indices: What `find` returned for them.
            where: The name of the caller's argument, for the messages.
        """
        if len(indices) and indices.max() < 0:
            raise InputError(
                f"{where} names no {self.kind} that the run knows: it has {names[0]!r}, "
                f"and the run's {self.kind}s are like {self.names[0]!r}"
            )
        self._warn_of_unknown(names, indices, where)

    def _warn_of_unknown(self, names: Sequence[str], indices: np.ndarray, where: str) -> None:
        if len(indices) and indices.min() < 0:
            unknown = dict.fromkeys(itertools.compress(names, indices < 0))
            example = next(iter(unknown))
            log.warning(f"{where}: {len(unknown):,} unknown {self.kind}s, such as {example!r}, are skipped")
