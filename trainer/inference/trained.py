"""Use a finished run. It needs only its folder, on any device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import ops_ascend as ops
from gnn_ascend.data.tables import TextFormat, read_table
from gnn_ascend.errors import InputError, require_at_least
from trainer.inference.loading import load_predictor
from trainer.parallel.world import World, choose_device
from trainer.reporting import report
from trainer.reporting.progress import log, messages
from trainer.storage.run_folder import RunFolder
from trainer.storage.table_file import write_table

EXPORTED_CELLS = 2**19  # at a time


def load_run(run: str | Path, device: str = "auto", backend: str = "auto") -> Trained:
    return Trained(RunFolder(run), device, backend)


class Trained:
    def __init__(self, folder: RunFolder, device: str, backend: str) -> None:
        self.folder, self.config = folder, replace(folder.config(), device=device, backend=backend)
        world = World(choose_device(device, backend))
        with self._working():
            self.task = load_predictor(folder, self.config, world)
        self.model = self.task.model

    @contextmanager
    def _working(self) -> Iterator[None]:
        with messages(), ops.use_backend(self.config.backend), torch.no_grad():
            yield

    def evaluate(self, ks: Sequence[int] | None = None, batch_size: int | None = None) -> dict[str, dict[str, float]]:
        """The "valid", "test" and "baseline" metrics, as the run computed them or at other cut-offs."""
        evaluator, stored = self.task.evaluator, self.config.eval
        settings = replace(stored, ks=stored.ks if ks is None else list(ks), batch_size=batch_size or stored.batch_size)
        with self._working():
            result = {split: evaluator.metrics(split, settings) for split in ("valid", "test")}
            result["baseline"] = evaluator.baseline(settings)
            report.log_metrics(result, evaluator.baseline_name)
        return result

    def predict(
        self,
        out: str | Path,
        input: str | Path | None = None,
        k: int = 20,
        columns: Mapping[str, str | int] | None = None,
        form: TextFormat | None = None,
    ) -> int:
        """Write predictions for everyone, or for the table `input`, and return the number of rows.

        `columns` names that table's columns by role, and `form` says how to read it, where they cannot be seen.
        """
        require_at_least(1, {"k": k})
        self._require_not_ours(Path(out), input)
        with self._working():
            table, given = None, dict(columns or {})
            wanted = [
                replace(x, given=given.pop(x.role, None), aliases=(str(self.config.dataset.get(x.role)),))
                for x in self.task.reads
            ]
            if given:
                raise InputError(
                    f"unknown key columns.{min(given)}; this run reads {', '.join(x.role for x in wanted)}"
                )
            if input is not None:
                known = {*getattr(self.task.data, "user_ids", ()), *getattr(self.task.data, "node_ids", ())}
                table = read_table(input, wanted, form or TextFormat(), ids=known)
            return self._write(Path(out), self.task.writes, self.task.predict(table, k, self.config.eval.batch_size))

    def embeddings(self) -> dict[str, tuple[list[str], np.ndarray]]:
        """The ids and vectors of "user" and "item", or of "node"."""
        with self._working():
            return {
                kind: (ids, vectors.cpu().numpy()) for kind, (ids, vectors) in self.task.evaluator.embeddings().items()
            }

    def export(self, out: str | Path) -> int:
        """Write `kind,id,bias,0,1,...`. An item's score for a user is the product of their vectors plus its bias."""
        self._require_not_ours(Path(out), None)
        tables = self.embeddings()
        dim = next(iter(tables.values()))[1].shape[1]
        floats = dict.fromkeys(["bias", *map(str, range(dim))], pa.float32())
        schema = pa.schema({"kind": pa.string(), "id": pa.string(), **floats})

        def chunks() -> Iterator[pa.Table]:
            for kind, (ids, vectors) in tables.items():
                biases = self.model.factors()[2].cpu().numpy() if kind == "item" else np.zeros(len(ids))
                step = max(1, EXPORTED_CELLS // max(dim, 1))
                for part in (slice(start, start + step) for start in range(0, len(ids), step)):
                    yield pa.table([[kind] * len(ids[part]), ids[part], biases[part], *vectors[part].T], schema=schema)

        with self._working():
            return self._write(Path(out), schema, chunks())

    def _require_not_ours(self, out: Path, input: str | Path | None) -> None:
        inputs = [*self.task.data.sources, *([input] if input else [])]
        if out.expanduser().resolve() in [Path(name).expanduser().resolve() for name in inputs]:
            raise InputError(f"out={out} would overwrite an input; choose another file")

    def _write(self, out: Path, schema: pa.Schema, chunks: Iterator[pa.Table]) -> int:
        rows = write_table(out.expanduser(), schema, chunks)
        log.info(f"Wrote {rows:,} rows to {out}")
        return rows
