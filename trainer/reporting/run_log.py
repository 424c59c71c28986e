"""Copy a run's messages to its train.log."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gnn_ascend.log import as_line, copied_to, printed, printed_by_default


class RunLog:
    """Writes a run's messages to its train.log, and buffers them for as long as the run has no folder.

    Attributes:
        path: the log file. While it is None, messages are only buffered.
    """

    def __init__(self) -> None:
        self.path: Path | None = None
        self.unwritten: list[str] = []

    def write(self, level: int, text: str) -> None:
        """Append a timestamped message of a `logging` level to the log file, or buffer it while there is no file."""
        self.unwritten.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {as_line(level, text)}\n")
        if self.path is not None:
            with self.path.open("a", encoding="utf-8") as file:
                file.writelines(self.unwritten)
            self.unwritten.clear()


@contextmanager
def run_log() -> Iterator[RunLog]:
    """Yield a `RunLog` that receives this thread's log messages within the block. Only rank 0 also shows them."""
    log_file = RunLog()
    is_main = os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"
    showing = printed_by_default() if is_main else printed(False)
    with showing, copied_to(log_file.write):
        yield log_file
