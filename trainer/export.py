"""python -m trainer.export run=RUN out=FILE [device=auto] [backend=auto]

Write a run's embeddings, with the original ids, to a .csv or .parquet file."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.cli.command import run_command
from trainer.cli.overrides import arguments


@dataclass
class Arguments:
    run: str
    out: str
    device: str = "auto"
    backend: str = "auto"


def main() -> None:
    given = arguments(Arguments, __doc__)
    from trainer.inference.trained import load_run

    load_run(given.run, given.device, given.backend).export(given.out)


if __name__ == "__main__":
    run_command(main)
