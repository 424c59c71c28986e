"""Write files atomically, so that a crash or a full disk leaves the last good version, and create output folders."""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gnn_ascend.errors import InputError


@contextmanager
def replacing(path: Path, suffix: str = ".partial") -> Iterator[Path]:
    """Yield a temporary file to write to, which atomically replaces `path` if the block ends without an error.

    An existing file keeps its permissions. If `path` is a symbolic link, the file that it leads to is replaced.

    Args:
        path: The file to write.
        suffix: The end of the temporary file's name.

    Raises:
        InputError: In the place of any OSError, from the block too.
    """
    target = path.resolve()
    temporary = target.with_name(f".{target.name}{suffix}")
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is no plain file")
        temporary.touch()
        if target.exists():  # a private file's new content must be private while it is written, too
            temporary.chmod(target.stat().st_mode | stat.S_IWUSR)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())  # or else a power cut could leave the new name without its content
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` in UTF-8, atomically: the file has either its old content or all of the new."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def fresh_folder(name: str) -> Path:
    """Create and return a new folder `outputs/<date>-<time>-<name>`. If that exists, a number is appended."""
    stem = time.strftime("%Y%m%d-%H%M%S-") + re.sub(r"[^\w-]", "_", name)
    folder = Path("outputs", stem)
    attempt = 1
    while True:
        try:
            folder.mkdir(parents=True)
            return folder
        except FileExistsError:
            attempt += 1
            folder = Path("outputs", f"{stem}-{attempt}")
