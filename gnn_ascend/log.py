"""The library's messages, which are sent with `log.info(...)`, `log.warning(...)` and `log.detail(...)`.

By default they go to Python's logger "gnn_ascend", whose level and handlers belong to the application. A command prints
them instead (`printed`), and a run also copies them to its train.log (`copied_to`). Both of those hold only for the
current thread, so that one thread's messages stay out of another thread's run.
"""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal

Listener = Callable[[int, str], object]  # is called with a message's logging level and its text
_Destination = Literal["logging", "terminal", "nowhere"]

# ASCII and Latin-1 control codes except tab and line feed, and Unicode's line breaks and changes of text direction.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_logger = logging.getLogger("gnn_ascend")
_destination: ContextVar[_Destination] = ContextVar("destination", default="logging")
_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


def printable(text: str) -> str:
    """Return the text with its control characters escaped, so that text from a user's file cannot steer a terminal.

    Line feeds and tabs are kept.
    """
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0]).strip("'"), text)


def as_line(level: int, text: str) -> str:
    """Format a message for a terminal or a log file: from the level WARNING up, it starts with "Warning: "."""
    if level >= logging.WARNING:
        return f"Warning: {text}"
    return text


class _Log:
    """Sends messages to the current thread's destination and listeners. Its one instance is `log`."""

    def log(self, level: int, text: str) -> None:
        """Send a message at that logging level to every listener, and to Python's logging or the terminal."""
        text = printable(text)
        for listener in _listeners.get():
            listener(level, text)
        if _destination.get() == "logging":
            _logger.log(level, text)
        elif self.prints(level):
            stream = sys.stderr if level >= logging.WARNING else sys.stdout
            print(as_line(level, text), file=stream, flush=True)

    def detail(self, text: str) -> None:
        """Log a message at the level DEBUG: a run's train.log has it, but by default a terminal does not show it."""
        self.log(logging.DEBUG, text)

    def info(self, text: str) -> None:
        """Log a message at the level INFO. A command prints it to standard output."""
        self.log(logging.INFO, text)

    def warning(self, text: str) -> None:
        """Log a message at the level WARNING. A command prints it to standard error, after "Warning: "."""
        self.log(logging.WARNING, text)

    def prints(self, level: int = logging.INFO) -> bool:
        """Return whether a message at that logging level would now be printed to the terminal."""
        lowest_printed = logging.INFO if _logger.level == logging.NOTSET else _logger.level
        return _destination.get() == "terminal" and level >= lowest_printed


log = _Log()


@contextmanager
def _set_temporarily(variable: ContextVar, value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def printed(shown: bool = True) -> AbstractContextManager[None]:
    """Print the library's messages to the terminal within a `with` block, and do not send them to Python's logging.

    The block gives no value, and affects only the current thread.

    Args:
        shown: with False, the messages are silenced instead. A listener that `copied_to` added still gets them.
    """
    return _set_temporarily(_destination, "terminal" if shown else "nowhere")


def printed_by_default() -> AbstractContextManager[None]:
    """Print the library's messages within a `with` block, unless the application has configured logging.

    Long work, such as training from a notebook, would otherwise show no progress. Logging counts as configured if the
    logger "gnn_ascend" or the root logger has a handler, or the root's level is above WARNING. Inside a `with
    printed(...)` block, this changes nothing.
    """
    destination = _destination.get()
    root_is_silenced = _logger.parent.level > logging.WARNING  # type: ignore[union-attr]
    if destination == "logging" and not _logger.hasHandlers() and not root_is_silenced:
        destination = "terminal"
    return _set_temporarily(_destination, destination)


def copied_to(listener: Listener) -> AbstractContextManager[None]:
    """Also pass each of the library's messages to `listener`, within a `with` block and in the current thread.

    Args:
        listener: a function that is called with the logging level (an int) and the text of a message of any level.
    """
    return _set_temporarily(_listeners, (*_listeners.get(), listener))
