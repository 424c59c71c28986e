"""What every kind of file gives the reader."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

MAX_ROWS = 2**31 - 2**16


@dataclass
class Rows:
    header: list[str] | None
    width: int
    read: Callable[[Sequence[int]], tuple[list[pa.ChunkedArray], np.ndarray]]  # those columns, and each row's line
    unit: str = "line"
    usual: Sequence[str] = ()  # with no header: the roles of the first columns, where their values tell
    skipped: int = 0  # rows that are no data; whole once it is read


class BadCell(Exception):
    """The row's index in its column, and what is wrong there."""
