"""Write a run to TensorBoard. Every model logs under the same tags, and the step is the epoch."""

from __future__ import annotations

import html
import re
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.plugins import projector
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from gnn_ascend.log import printable

MAX_PROJECTED_VECTORS = 3000  # the most vectors to show in the embedding projector, since the browser holds them all


@contextmanager
def _deferring_signals() -> Iterator[None]:
    """Hold SIGINT and SIGTERM back until the block ends. An exception inside the writer's queue hangs its `close`."""
    caught: list[int] = []
    old_handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set handlers
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number):  # the default action raises no exception
                old_handlers[number] = signal.signal(number, lambda received, _: caught.append(received))
    try:
        yield
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def _escape_cell(value: object) -> str:
    """Return the value as text in which nothing is taken for Markdown or HTML."""
    text = html.escape(printable(str(value)))
    return re.sub(r"[|*_`\[\]\\\n]", lambda match: f"&#{ord(match[0])};", text)


class TensorBoardWriter:
    """A run's TensorBoard writer.

    Args:
        folder: where to write the event files. With None nothing is written, as on every rank but the first.
        first_epoch: the first epoch that this process will log, counted from 1.
    """

    def __init__(self, folder: Path | None, first_epoch: int) -> None:
        self.writer: SummaryWriter | None = None
        self._projector = projector.ProjectorConfig()
        if folder is not None:
            # What an earlier attempt logged past its last checkpoint is dropped, so that no curve doubles back.
            is_resumed = first_epoch > 1 or folder.exists()
            self.writer = SummaryWriter(str(folder), purge_step=first_epoch if is_resumed else None)

    @_deferring_signals()
    def scalars(self, group: str, values: Mapping[str, float | None], epoch: int) -> None:
        """Add a point to the TensorBoard curve "group/name" for each named value that is not None."""
        if self.writer is None:
            return
        for name, value in values.items():
            if value is not None:
                self.writer.add_scalar(f"{group}/{name}", value, epoch)

    @_deferring_signals()
    def table(self, tag: str, rows: Sequence[Sequence[object]], epoch: int) -> None:
        """Show a table in TensorBoard's Text tab. The first row is the header, and all cells are escaped."""
        if self.writer is None:
            return
        header, *body = [[_escape_cell(value) for value in row] for row in rows]
        rule = ["---"] * len(header)
        lines = [f"| {' | '.join(cells)} |" for cells in (header, rule, *body)]
        self.writer.add_text(tag, "\n".join(lines), epoch)

    @_deferring_signals()
    def precision_recall(self, tag: str, truth: np.ndarray, probabilities: np.ndarray, epoch: int) -> None:
        """Show a precision-recall curve in TensorBoard, from (examples,) booleans and their predicted probabilities."""
        if self.writer is not None:
            self.writer.add_pr_curve(tag, truth, probabilities, epoch)

    @_deferring_signals()
    def embeddings(self, tag: str, ids: Sequence[str], vectors: Tensor) -> None:
        """Show up to 3,000 evenly spaced rows of the (ids, dim) vectors in TensorBoard's projector, labelled by id."""
        if self.writer is None or vectors.shape[1] == 0:
            return
        rows = np.linspace(0, len(ids) - 1, min(len(ids), MAX_PROJECTED_VECTORS)).astype(np.int64)
        labels = [re.sub(r"[\t\r\n]", " ", printable(ids[row])) for row in rows]  # they go into a TSV file
        # `add_embedding` writes the same files, but formats one number at a time, which takes half a second.
        folder = Path(self.writer.log_dir, "00000", tag)
        folder.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / "tensors.tsv", vectors.detach().cpu()[rows].double().numpy(), "%.5g", "\t")
        (folder / "metadata.tsv").write_text("".join(f"{label}\n" for label in labels), "utf-8")
        paths = {"tensor_path": f"00000/{tag}/tensors.tsv", "metadata_path": f"00000/{tag}/metadata.tsv"}
        self._projector.embeddings.add(tensor_name=f"{tag}:00000", **paths)
        projector.visualize_embeddings(self.writer.log_dir, self._projector)

    @_deferring_signals()
    def settings(self, groups: Mapping[str, Mapping[str, Any]], result: dict[str, Any]) -> None:
        """Show the run's settings beside its final metrics in TensorBoard's HParams tab.

        Args:
            groups: the settings by section, such as {"train": {"lr": 0.01}}.
            result: the content of metrics.json.
        """
        if self.writer is None:
            return
        columns = {name: result[name] for name in ("seed", "device", "backend")}
        for group, settings in groups.items():
            for name, value in settings.items():
                if name != "_target_":
                    columns[f"{group}.{name}"] = value if type(value) in (int, float) else str(value)
        # The first summary would make this run's columns those of every run. Without it, the tab unites them all.
        for summary in hparams(columns, {})[1:]:
            self.writer.file_writer.add_summary(summary)  # type: ignore[attr-defined]
        final = {f"{split}_{name}": value for split in ("valid", "test") for name, value in result[split].items()}
        self.scalars("_final", final, result["epochs"])  # the underscore sorts first, so the tab opens on these

    @_deferring_signals()
    def flush(self) -> None:
        """Write the pending TensorBoard events to disk."""
        if self.writer is not None:
            self.writer.flush()

    @_deferring_signals()
    def close(self) -> None:
        """Write the pending TensorBoard events, and close the event file."""
        if self.writer is not None:
            self.writer.close()
