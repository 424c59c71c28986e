"""Show the progress of long work: a bar on a terminal, and log lines anywhere else."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.progress import Progress

from gnn_ascend.log import log

T = TypeVar("T")
BAR_DELAY_SECONDS = 0.3  # shorter work would only make the bar flicker
QUIET_SECONDS = 15  # between log lines


@contextmanager
def track_progress(things: Iterable[T], total: int | None, description: str) -> Iterator[Iterable[T]]:
    """Show the progress of a loop: `with track_progress(...) as tracked`, and then iterate over `tracked`.

    A terminal gets a progress bar. Anywhere else a line is logged every 15 seconds. Short work shows nothing.

    Args:
        total: the number of things, if it is known.
        description: the label of the bar or the lines.
    """
    on_terminal = sys.stdout.isatty() and log.prints()
    bar = Progress(transient=True)
    bar_task = bar.add_task(description, total=total)
    of_total = f" of {total:,}" if total else ""

    def iterate() -> Iterator[T]:
        next_update = time.monotonic() + (BAR_DELAY_SECONDS if on_terminal else QUIET_SECONDS)
        for num_done, thing in enumerate(things, 1):
            yield thing
            bar.advance(bar_task)
            if time.monotonic() > next_update:
                next_update = time.monotonic() + QUIET_SECONDS
                if on_terminal:
                    bar.start()  # does nothing once the bar is showing
                else:
                    log.info(f"  {description}: {num_done:,}{of_total}")

    try:
        yield iterate()
    finally:
        if bar.live.is_started:
            bar.stop()
