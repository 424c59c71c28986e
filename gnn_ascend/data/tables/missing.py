"""Decide whether words such as NULL or NA in a column of ids stand for no value, or are real ids."""

from __future__ import annotations

import re
from collections.abc import Collection, Container

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables.cells import MISSING, PERHAPS_MISSING

_CANDIDATE_WORDS = (*MISSING, *PERHAPS_MISSING)
_ALWAYS_MISSING = ("\\N", "<NA>", "#N/A")  # nothing real has such a name
_MISSING_AMONG_CODES = ("NULL", "NaT")  # where every other id has a digit, as u17 does
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")


def find_missing_words(
    column: Labels,
    role: str,
    missing_setting: Collection[str] | None,
    ids: Container[str],
    earlier_words: Collection[str] = (),
) -> list[tuple[str, bool]]:
    """Return each word in the column that may stand for no value, such as NULL, and whether it certainly does.

    Among numbers, every such word is certain. Among names, "NA" or "None" could be a name too.

    Args:
        column: the ids or the text to search.
        role: what the column holds, such as "user". In a "split" column every such word is certain. In a "label" column
            only the certain words are returned.
        missing_setting: the words that the user says stand for no value, or None to look for the usual words.
        ids: known ids, which never stand for no value. If there are any, only the certain words are returned.
        earlier_words: the words that stood for no value in an earlier table, and therefore do here.

    Returns:
        A list of (word, is_certain), such as [("NULL", True), ("NA", False)].
    """
    candidates = _CANDIDATE_WORDS if missing_setting is None else missing_setting
    words = [word for word in candidates if word and word not in ids and column.find(word) is not None]
    if missing_setting is not None or role == "split" or not words:
        return [(word, True) for word in words]

    is_label = role == "label"
    other_names = [name for name in column.names if name and name not in words]
    certain_words = {*_ALWAYS_MISSING, *earlier_words}
    if is_label or all(re.search(r"\d", name) for name in other_names):
        certain_words.update(_MISSING_AMONG_CODES)
    if not is_label and all(map(_NUMBER.fullmatch, other_names)):
        certain_words.update(words)

    if ids or is_label:
        return [(word, True) for word in words if word in certain_words]
    return [(word, word in certain_words) for word in words]
