"""Find a public dataset's files, or fetch and verify them."""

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


class _Bar:
    """The part of tqdm's interface that pooch calls."""

    def __init__(self, progress: Progress, name: str) -> None:
        self.progress, self.task, self.total = progress, progress.add_task(name), 0

    def update(self, count: int) -> None:
        self.progress.update(self.task, total=self.total or None, advance=count)

    def reset(self) -> None:
        self.progress.reset(self.task)

    def close(self) -> None:
        self.progress.refresh()


def fetch(dataset: str, request: Request) -> list[Path]:
    """The dataset's files in the catalogue's order. A file appears under its name only when it is whole."""
    entry, folder = CATALOGUE[dataset], request.root / dataset
    missing = {name: f"{request.url.rstrip('/')}/{entry.location}/{name}" for name in entry.files}
    missing = {name: url for name, url in missing.items() if not (folder / name).is_file()}
    pooch.get_logger().setLevel(logging.ERROR)
    for name, url in list(missing.items()):
        log.info(f"Downloading {url}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with Progress(*Progress.get_default_columns(), DownloadColumn(), disable=not sys.stdout.isatty()) as bars:
                downloader = pooch.HTTPDownloader(progressbar=_Bar(bars, name), timeout=(5, 30), chunk_size=2**16)
                pooch.retrieve(url, HASHES.get(f"{dataset}/{name}"), name, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            reason = "its content does not match the known hash" if "hash" in str(error) else type(error).__name__
            if not os.access(folder, os.W_OK):
                reason = "the folder cannot be written"
            elif getattr(error, "response", None) is not None:
                reason = f"HTTP {error.response.status_code}"  # type: ignore[union-attr]
            wanted = "".join(f"\n  {file}  {address}" for file, address in missing.items())
            raise InputError(
                f"could not download {name} ({reason}). Put these files in {folder}:{wanted}\n"
                "Or set data_root to where they are, or data_url to a mirror."
            ) from None
        del missing[name]
    return [folder / name for name in entry.files]
