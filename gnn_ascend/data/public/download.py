"""Find a public dataset's files on disk, or download and verify them."""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path

import pooch
from rich.progress import DownloadColumn, Progress

from gnn_ascend.data.public.catalogue import CATALOGUE, HASHES
from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

TIMEOUTS = (5, 30)  # seconds to connect, and to wait for more data
CHUNK_BYTES = 2**16


class _ProgressBar:
    """Shows one download in a `rich` progress display, through the part of tqdm's interface that pooch calls."""

    def __init__(self, progress: Progress, name: str) -> None:
        self.progress = progress
        self.task = progress.add_task(name)
        self.total = 0  # pooch sets it to the file's size in bytes, if the server tells

    def update(self, num_bytes: int) -> None:
        """Advance the bar by the number of bytes that have just arrived."""
        self.progress.update(self.task, total=self.total or None, advance=num_bytes)

    def reset(self) -> None:
        """Set the bar back to zero bytes."""
        self.progress.reset(self.task)

    def close(self) -> None:
        """Draw the bar's final state."""
        self.progress.refresh()


def fetch(dataset: str, request: Request) -> list[Path]:
    """Return the local paths of a public dataset's files, after downloading any that are missing.

    The paths are in the order of `CATALOGUE[dataset].files`.

    Args:
        dataset: the dataset's name, such as "gowalla" or "cora".
        request: gives the folder, `<request.root>/<dataset>/`, and the server, `request.url`.

    Raises:
        InputError: if a download fails or has the wrong hash. It lists the missing files and their URLs.
    """
    entry = CATALOGUE[dataset]
    folder = request.root / dataset
    base_url = f"{request.url.rstrip('/')}/{entry.location}"
    missing_urls = {name: f"{base_url}/{name}" for name in entry.files if not (folder / name).is_file()}
    pooch.get_logger().setLevel(logging.ERROR)  # it would announce each download a second time
    for name, url in list(missing_urls.items()):
        log.info(f"Downloading {url}")
        try:
            _download(url, HASHES.get(f"{dataset}/{name}"), folder, name)
        except (OSError, ValueError) as error:
            listing = "".join(f"\n  {file_name}  {file_url}" for file_name, file_url in missing_urls.items())
            raise InputError(
                f"could not download {name} ({_failure_reason(error, folder)}). Put these files in {folder}:{listing}\n"
                "Or set data_root to where they are, or data_url to a mirror."
            ) from None
        del missing_urls[name]
    return [folder / name for name in entry.files]


def _download(url: str, sha256: str | None, folder: Path, name: str) -> None:
    """Download one file. It appears under its name only once it is whole and, if a hash is known, verified."""
    folder.mkdir(parents=True, exist_ok=True)
    with Progress(*Progress.get_default_columns(), DownloadColumn(), disable=not sys.stdout.isatty()) as progress:
        bar = _ProgressBar(progress, name)
        downloader = pooch.HTTPDownloader(progressbar=bar, timeout=TIMEOUTS, chunk_size=CHUNK_BYTES)
        pooch.retrieve(url, sha256, name, folder, downloader=downloader)


def _failure_reason(error: Exception, folder: Path) -> str:
    """Return a few words on why a download into `folder` failed."""
    if not os.access(folder, os.W_OK):
        return "the folder cannot be written"
    response = getattr(error, "response", None)
    if response is not None:
        return f"HTTP {response.status_code}"
    if "hash" in str(error):  # pooch raises a plain ValueError for this
        return "its content does not match the known hash"
    return type(error).__name__
