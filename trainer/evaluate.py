"""python -m trainer.evaluate run=RUN [eval.ks=[10,50]] [out=FILE.json] [device=auto] [backend=auto]

Repeat a run's evaluation. The run folder is not changed.
nodes=FILE edges=FILE [features=FILE] apply a run on a graph to another one."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from gnn_ascend.errors import InputError
from trainer.cli.command import run_command
from trainer.cli.overrides import arguments
from trainer.cli.reading import RunArguments
from trainer.storage.files import write_text


@dataclass
class Changes:
    ks: list[int] | None = None
    batch_size: int | None = None


@dataclass
class Arguments(RunArguments):
    eval: Changes = field(default_factory=Changes)
    out: str | None = None


def main() -> None:
    given = arguments(Arguments, __doc__)
    from trainer.trained import load_run

    out = None if given.out is None else Path(given.out).expanduser()
    if out and (out.suffix.lower() != ".json" or Path(given.run).expanduser().resolve() in out.resolve().parents):
        raise InputError(f"out must be a .json file outside the run folder, got {out}")
    result = load_run(given.run, given.device, given.backend).evaluate(
        given.eval.ks, given.eval.batch_size, **given.graph_with_format()
    )
    if out:
        write_text(out, json.dumps(result, indent=1))


if __name__ == "__main__":
    run_command(main)
