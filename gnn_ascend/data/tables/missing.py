"""Words that may stand for no value. A column often shows whether they do."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterable

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables.cells import MISSING, PERHAPS_MISSING

SYMBOLS = ("\\N", "<NA>", "#N/A")  # which nothing is called
WORDS = (*MISSING, *PERHAPS_MISSING)
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")


def are_numbers(names: Iterable[str]) -> bool:
    return all(map(_NUMBER.fullmatch, names))


def missing_words(
    column: Labels, role: str, given: Collection[str] | None, ids: Container[str], decided: Collection[str] = ()
) -> list[tuple[str, bool]]:
    """Those that the column has, each with whether it is certain to mean none. `ids` are known to be values.

    Among numbers any of them does, and NULL does among codes such as u17. A label's words are left to `read_target`.
    The words in `decided` meant none in an earlier table, and so they do here.
    """
    found = [x for x in (WORDS if given is None else given) if x and x not in ids and column.find(x) is not None]
    if given is not None or role == "split" or not found:
        return [(word, True) for word in found]
    others = [name for name in column.names if name and name not in found]
    coded = role == "label" or all(re.search(r"\d", name) for name in others)
    numbered = role != "label" and are_numbers(others)
    judged = [(x, numbered or x in SYMBOLS or x in decided or (coded and x in ("NULL", "NaT"))) for x in found]
    # Where a run's ids are known, a strange one is unknown like any other, and stops nothing.
    return [(word, certain) for word, certain in judged if certain or not (ids or role == "label")]
