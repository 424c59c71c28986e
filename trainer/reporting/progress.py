"""Messages and progress: a bar on a terminal, plain lines anywhere else."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from rich.progress import Progress

from trainer.reporting.text import printable

T = TypeVar("T")
QUIET_SECONDS = 15
log = logging.getLogger("gnn_ascend")


class Messages(logging.Handler):
    """Prints each message, and copies it to the run's log once there is one."""

    def __init__(self) -> None:
        super().__init__()
        self.path: Path | None = None
        self.unwritten: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        text = "Warning: " * warning + printable(record.getMessage())
        print(text, file=sys.stderr if warning else sys.stdout, flush=True)
        self.unwritten.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")
        if self.path is not None:
            with self.path.open("a", encoding="utf-8") as file:
                file.writelines(self.unwritten)
            self.unwritten.clear()


_listening = threading.Lock()
_listeners: list[tuple[int, bool]] = []  # for each open `messages`, the logger's settings before the first
_handler = Messages()


@contextmanager
def messages(shown: bool = True) -> Iterator[Messages]:
    """Calls may nest, and overlap in threads. The first sets the logger up, and the last puts it back."""
    with _listening:
        _listeners.append(_listeners[0] if _listeners else (log.level, log.propagate))
        if len(_listeners) == 1:
            log.addHandler(_handler)
            log.setLevel(logging.INFO if shown else logging.ERROR)
            log.propagate = False
    try:
        yield _handler
    finally:
        with _listening:
            level, propagate = _listeners.pop()
            if not _listeners:
                log.removeHandler(_handler)
                log.setLevel(level)
                log.propagate, _handler.path, _handler.unwritten = propagate, None, []


@contextmanager
def recorded() -> Iterator[list[tuple[int, str]]]:
    """The level and text of this thread's messages, also of those that are not shown."""
    said, thread, level = list[tuple[int, str]](), threading.get_ident(), log.level

    def note(record: logging.LogRecord) -> bool:
        said.extend([(record.levelno, record.getMessage())] * (record.thread == thread))
        return record.levelno >= level

    _handler.addFilter(note)
    log.setLevel(logging.INFO)
    try:
        yield said
    finally:
        log.setLevel(level)
        _handler.removeFilter(note)


def warn(text: str) -> None:
    """For a caller that is too short to set the logger up on every call."""
    with messages():
        log.warning(text)


@contextmanager
def tracking(things: Iterable[T], total: int | None, description: str) -> Iterator[Iterable[T]]:
    """`things`, showing how far they have come. Short work shows nothing."""
    bar, terminal = Progress(transient=True), sys.stdout.isatty() and log.isEnabledFor(logging.INFO)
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
