"""The library's messages. They go to the logger "gnn_ascend", whose level and handlers belong to the application.

A command prints them instead, and a run also copies them to its log. Both hold for the current thread alone.
"""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

Listener = Callable[[int, str], object]  # of a message's level and text
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_logger = logging.getLogger("gnn_ascend")
_outlet: ContextVar[str] = ContextVar("logging, terminal or nowhere", default="logging")
_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


def printable(text: str) -> str:
    """With control characters spelled out, so that users' text cannot steer a terminal. Line feeds and tabs stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def as_line(level: int, text: str) -> str:
    return "Warning: " * (level >= logging.WARNING) + text


class _Log:
    def log(self, level: int, text: str) -> None:
        text = printable(text)
        for listener in _listeners.get():
            listener(level, text)
        if _outlet.get() == "logging":
            _logger.log(level, text)
        elif self.prints(level):
            print(as_line(level, text), file=sys.stderr if level >= logging.WARNING else sys.stdout, flush=True)

    def detail(self, text: str) -> None:
        """Log what a run's train.log should have, but a terminal does not show."""
        self.log(logging.DEBUG, text)

    def info(self, text: str) -> None:
        self.log(logging.INFO, text)

    def warning(self, text: str) -> None:
        self.log(logging.WARNING, text)

    def prints(self, level: int = logging.INFO) -> bool:
        return _outlet.get() == "terminal" and level >= (_logger.level or logging.INFO)


log = _Log()


@contextmanager
def _setting(variable: ContextVar, value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def printed(shown: bool = True) -> AbstractContextManager[None]:
    """Within the block, messages go to the terminal, or nowhere."""
    return _setting(_outlet, "terminal" if shown else "nowhere")


def printed_by_default() -> AbstractContextManager[None]:
    """For long work: messages go to the terminal unless the application has set logging up."""
    unheard = _outlet.get() == "logging" and not _logger.hasHandlers() and _logger.parent.level <= logging.WARNING  # type: ignore[union-attr]
    return _setting(_outlet, "terminal" if unheard else _outlet.get())


def copied_to(listener: Listener) -> AbstractContextManager[None]:
    """Within the block, `listener` gets every message too, whatever the logger's level."""
    return _setting(_listeners, (*_listeners.get(), listener))
