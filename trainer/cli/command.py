"""What all commands share: how torch is imported, how signals stop them, and how an error becomes one message."""

from __future__ import annotations

import gc
import importlib.util
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from gnn_ascend.errors import InputError
from gnn_ascend.log import printable, printed

STOP_SECONDS = 15  # how long a process may take to stop after Ctrl-C or SIGTERM
AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"  # if this variable is "0", importing torch does not import torch_npu
_LOST_RANK = r"gloo.*(closed|reset) by (remote )?peer|gloo.*Broken pipe"


def message_for(error: BaseException) -> str | None:
    """Return the message to show the user for an error. Return None for a bug, which should keep its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error) or "out of memory" in str(error):
        return f"out of memory; lower model.dim, train.batch_size or eval.batch_size ({str(error)[:200]})"
    if isinstance(error, RuntimeError) and re.search(_LOST_RANK, str(error)):
        return "another rank has ended, so this one cannot go on"
    return None


def import_torch() -> None:
    """If torch_npu is installed, import torch now, and keep torch from importing torch_npu along with it.

    torch_npu is imported later, and only for a real NPU. Without Huawei's CANN toolkit it breaks torch, and the
    simulated NPU needs the device name "npu" for itself.
    """
    if importlib.util.find_spec("torch_npu") and AUTOLOAD not in os.environ:
        os.environ[AUTOLOAD] = "0"
        importlib.import_module("torch")
        del os.environ[AUTOLOAD]  # child processes would inherit it, and find no NPU


@contextmanager
def importing_libraries() -> Iterator[None]:
    """Pause the garbage collector for the imports in the block, and keep it away from their objects afterwards.

    The libraries' objects live as long as the process. Searching them again and again would take a quarter of the
    imports' time and a second at exit, and would make a forked process copy their pages.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _handle_stop_signal(*_: object) -> None:
    # A library may swallow the exception, or be left with a lock held. Then the alarm ends the process.
    if sys.platform != "win32":
        signal.alarm(STOP_SECONDS)
    raise KeyboardInterrupt


def prepare_process() -> None:
    """Set up a command's process: import torch safely, let stdout print any id, and treat SIGTERM like Ctrl-C."""
    import_torch()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # ids may be in any script
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, _handle_stop_signal)


def run_command(main: Callable[[], None]) -> NoReturn:
    """Run a command's `main` with the log printed to the terminal, and then exit the process.

    The exit code is 0 on success, and 130 after Ctrl-C or SIGTERM. An error that the user can mend is printed as one
    message, with the code 1. Any other error keeps its traceback.
    """
    prepare_process()
    try:
        with printed():
            main()
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(130)  # 128 + SIGINT, as a shell reports it
    except Exception as error:
        message = message_for(error)
        if message is None:
            raise
        sys.exit(f"Error: {printable(message)}")
    sys.exit(0)
