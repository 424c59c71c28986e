"""What all commands share: signals, and errors that end in one message."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from gnn_ascend.errors import InputError


def message_for(error: BaseException) -> str | None:
    """What to tell the user, or None for a fault in the program, which keeps its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error) or "out of memory" in str(error):
        return f"out of memory; lower model.dim, train.batch_size or eval.batch_size ({str(error)[:200]})"
    return None


def prepare_process() -> None:
    # torch_npu is loaded only for a real NPU. Without CANN it breaks `import torch`, and npu_sim needs its name.
    os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # ids may be in any script
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)


def run_command(main: Callable[[], None]) -> NoReturn:
    prepare_process()
    try:
        main()
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        if (message := message_for(error)) is None:
            raise
        sys.exit(f"Error: {message}")
    sys.exit(0)
