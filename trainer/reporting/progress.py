"""Progress: a bar on a terminal, plain lines anywhere else."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.progress import Progress

from gnn_ascend.log import log

T = TypeVar("T")
QUIET_SECONDS = 15


@contextmanager
def tracking(things: Iterable[T], total: int | None, description: str) -> Iterator[Iterable[T]]:
    """`things`, showing how far they have come. Short work shows nothing."""
    bar, terminal = Progress(transient=True), sys.stdout.isatty() and log.prints()
    task = bar.add_task(description, total=total)

    def counted() -> Iterator[T]:
        due = time.monotonic() + (0.3 if terminal else QUIET_SECONDS)
        for done, thing in enumerate(things, 1):
            yield thing
            bar.advance(task)
            if time.monotonic() > due:
                due = time.monotonic() + QUIET_SECONDS
                if terminal:
                    bar.start()
                else:
                    log.info(f"  {description}: {done:,}" + (f" of {total:,}" if total else ""))

    try:
        yield counted()
    finally:
        if bar.live.is_started:
            bar.stop()
