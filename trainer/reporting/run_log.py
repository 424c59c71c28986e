"""A run's train.log."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gnn_ascend.log import as_line, copied_to, printed, printed_by_default


class RunLog:
    """Holds the messages until the run has a folder, and so a `path`."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.unwritten: list[str] = []

    def write(self, level: int, text: str) -> None:
        self.unwritten.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {as_line(level, text)}\n")
        if self.path is not None:
            with self.path.open("a", encoding="utf-8") as file:
                file.writelines(self.unwritten)
            self.unwritten.clear()


@contextmanager
def run_log() -> Iterator[RunLog]:
    """It gets this thread's messages. Of several ranks, only the first shows them."""
    file, first = RunLog(), os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"
    with printed_by_default() if first else printed(False), copied_to(file.write):
        yield file
