"""What all commands share: signals, and errors that end in one message."""

from __future__ import annotations

import importlib.util
import os
import re
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from gnn_ascend.errors import InputError
from gnn_ascend.log import printable, printed

STOP_SECONDS = 15
AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"


def message_for(error: BaseException) -> str | None:
    """What to tell the user, or None for a fault in the program, which keeps its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error) or "out of memory" in str(error):
        return f"out of memory; lower model.dim, train.batch_size or eval.batch_size ({str(error)[:200]})"
    if isinstance(error, RuntimeError) and re.search(
        r"gloo.*(closed|reset) by (remote )?peer|gloo.*Broken pipe", str(error)
    ):
        return "another rank has ended, so this one cannot go on"
    return None


def import_torch() -> None:
    """Without torch_npu, which loads only for a real NPU: without CANN it breaks torch, and npu_sim needs its name."""
    if importlib.util.find_spec("torch_npu") and AUTOLOAD not in os.environ:
        os.environ[AUTOLOAD] = "0"
        importlib.import_module("torch")
        del os.environ[AUTOLOAD]  # child processes would inherit it, and find no NPU


def _stop(*_: object) -> None:
    """A library may swallow the exception, or be left with a lock held. Then the alarm ends the process."""
    if sys.platform != "win32":
        signal.alarm(STOP_SECONDS)
    raise KeyboardInterrupt


def prepare_process() -> None:
    import_torch()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # ids may be in any script
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, _stop)


def run_command(main: Callable[[], None]) -> NoReturn:
    prepare_process()
    try:
        with printed():
            main()
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        if (message := message_for(error)) is None:
            raise
        sys.exit(f"Error: {printable(message)}")
    sys.exit(0)
