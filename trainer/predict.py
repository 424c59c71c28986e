"""python -m trainer.predict run=RUN out=FILE [input=FILE] [k=20] [device=auto] [backend=auto]

Write recommendations, ratings or labels, with the original ids, to a .csv or .parquet file.
For the input, columns.user, columns.item, columns.node and format settings such as dataset.separator may be set."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from trainer.cli.command import run_command
from trainer.cli.overrides import arguments
from trainer.config.typed import convert


@dataclass
class Arguments:
    run: str
    out: str
    input: str | None = None
    k: int = 20
    device: str = "auto"
    backend: str = "auto"
    columns: dict[str, int | str] = field(default_factory=dict)
    dataset: dict[str, Any] = field(default_factory=dict)


def main() -> None:
    given = arguments(Arguments, __doc__)
    from gnn_ascend.data.tables import TextFormat
    from trainer.inference.trained import load_run

    form = convert(given.dataset, TextFormat, "dataset")
    load_run(given.run, given.device, given.backend).predict(given.out, given.input, given.k, given.columns, form)


if __name__ == "__main__":
    run_command(main)
