"""Write files so that a crash or a full disk leaves the last good version."""

from __future__ import annotations

import itertools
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
    """A path to write to. It takes the place of `path` only if the block ends well. A link and a mode are kept."""
    target = path.resolve()
    partial = target.with_name(f".{target.name}{suffix}")
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is no plain file")
        partial.touch()
        if target.exists():
            partial.chmod(target.stat().st_mode | stat.S_IWUSR)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def fresh_folder(name: str) -> Path:
    """A new folder under outputs/."""
    stem = time.strftime("%Y%m%d-%H%M%S-") + re.sub(r"[^\w-]", "_", name)
    for number in itertools.count(1):
        folder = Path("outputs", stem if number == 1 else f"{stem}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder
