"""TensorBoard. Every model logs under the same tags, and the step is the epoch."""

from __future__ import annotations

import html
import re
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from gnn_ascend.log import printable

PROJECTED = 3000  # rows at most; the browser holds them all


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Signals wait for the end of the block. One that lands inside the writer's queue makes it hang when it closes."""
    caught: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {
        stop: signal.signal(stop, lambda number, _: caught.append(number)) for stop in stops if signal.getsignal(stop)
    }
    try:
        yield
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)
        for number in caught[:1]:
            signal.raise_signal(number)


class Board:
    """With no folder it writes nothing, as on every rank but the first."""

    def __init__(self, folder: Path | None, first_epoch: int) -> None:
        # What an earlier attempt logged past its last checkpoint is dropped, so no curve doubles back.
        self.writer = folder and SummaryWriter(
            str(folder), purge_step=first_epoch if first_epoch > 1 or folder.exists() else None
        )

    @_uninterrupted()
    def scalars(self, group: str, values: Mapping[str, float | None], epoch: int) -> None:
        for name, value in values.items():
            if self.writer and value is not None:
                self.writer.add_scalar(f"{group}/{name}", value, epoch)

    @_uninterrupted()
    def table(self, tag: str, rows: Sequence[Sequence[object]], epoch: int) -> None:
        """The first row is the header. Cells are escaped, so a label is never taken for Markdown or HTML."""
        if self.writer:
            cells = [
                [re.sub(r"[|*_`\[\]\\\n]", lambda m: f"&#{ord(m[0])};", html.escape(printable(str(x)))) for x in row]
                for row in rows
            ]
            lines = [f"| {' | '.join(row)} |" for row in (cells[0], ["---"] * len(cells[0]), *cells[1:])]
            self.writer.add_text(tag, "\n".join(lines), epoch)

    @_uninterrupted()
    def precision_recall(self, tag: str, truth: np.ndarray, probabilities: np.ndarray, epoch: int) -> None:
        if self.writer:
            self.writer.add_pr_curve(tag, truth, probabilities, epoch)

    @_uninterrupted()
    def embeddings(self, tag: str, ids: Sequence[str], vectors: Tensor) -> None:
        """An even sample of the rows, labelled with their ids."""
        if self.writer and vectors.shape[1]:
            rows = np.linspace(0, len(ids) - 1, min(len(ids), PROJECTED)).astype(np.int64)
            labels = [re.sub(r"[\t\n]", " ", printable(ids[row])) for row in rows]
            shown = vectors.detach().cpu()[rows].double().numpy()
            shown = shown.round(4 - int(np.log10(np.nan_to_num(abs(shown).max()) or 1)))  # text is slow to write
            # A resumed run has written these before. The writer would print a warning, and the step is always 0.
            shutil.rmtree(Path(self.writer.log_dir, "00000", tag), ignore_errors=True)
            self.writer.add_embedding(shown, labels, tag=tag)

    @_uninterrupted()
    def settings(self, groups: Mapping[str, Mapping[str, Any]], result: dict[str, Any]) -> None:
        """The HParams tab: the run's settings, by group, beside its final metrics."""
        if not self.writer:
            return
        flat = {name: result[name] for name in ("seed", "device", "backend")}
        for group, settings in groups.items():
            for name, value in settings.items():
                if name != "_target_":
                    flat[f"{group}.{name}"] = value if type(value) in (int, float) else str(value)
        final = {f"{part}_{name}": x for part in ("valid", "test") for name, x in result[part].items()}
        # The first summary would make this run's columns those of every run. Without it, the tab unites them all.
        for summary in hparams(flat, {})[1:]:
            self.writer.file_writer.add_summary(summary)  # type: ignore[attr-defined]
        self.scalars("_final", final, result["epochs"])  # sorted first, so the tab opens on these

    @_uninterrupted()
    def flush(self) -> None:
        if self.writer:
            self.writer.flush()

    @_uninterrupted()
    def close(self) -> None:
        if self.writer:
            self.writer.close()
