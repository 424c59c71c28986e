"""python -m trainer.evaluate run=RUN [test=FILE] [eval.ks=[10,50]] [out=FILE.json] [device=auto] [backend=auto]

Compute a finished run's validation, test and baseline metrics again, and print them. The run's folder is not changed.

  test=FILE           test a recommender, or its refit, on these newer interactions
  eval.ks=[10,50]     the cut-offs of ranking metrics; by default the run's
  eval.batch_size=N   how many users are ranked at a time
  out=FILE.json       also write the metrics to this file

To test a run that was trained on a graph on another graph, add nodes=FILE edges=FILE [features=FILE].
A run on whole graphs also needs graphs=FILE, with their labels."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from gnn_ascend.errors import InputError
from trainer.cli.command import run_command
from trainer.cli.overrides import parse_command_line
from trainer.cli.reading import RunArguments
from trainer.storage.files import write_text


@dataclass
class EvalOverrides:
    """The settings under `eval` that `python -m trainer.evaluate` may change. None keeps the run's value."""

    ks: list[int] | None = None
    batch_size: int | None = None


@dataclass
class Arguments(RunArguments):
    """The command line of `python -m trainer.evaluate`.

    Attributes:
        test: A file of newer interactions to test on, in the place of the run's own test split.
        eval: The cut-offs and the batch size to use in the place of the run's.
        out: A .json file, outside the run's folder, to which the metrics are written.
    """

    test: str | None = None
    eval: EvalOverrides = field(default_factory=EvalOverrides)
    out: str | None = None


def main() -> None:
    """Evaluate the run that the command line names, print its metrics, and write them to `out` if that is given."""
    args = parse_command_line(Arguments, __doc__)
    from trainer.trained import load_run  # slow to import, so --help comes first

    out = None
    if args.out is not None:
        out = Path(args.out).expanduser()
        if out.suffix.lower() != ".json" or Path(args.run).expanduser().resolve() in out.resolve().parents:
            raise InputError(f"out must be a .json file outside the run folder, got {out}")
    run = load_run(args.run, args.device, args.backend)
    if args.test is None:
        tables = args.graph_files_with_format()
    else:
        tables = args.graph_files() | {"test": args.test, "columns": args.columns, "form": args.text_format()}
    metrics = run.evaluate(args.eval.ks, args.eval.batch_size, **tables)
    if out is not None:
        write_text(out, json.dumps(metrics, indent=1))


if __name__ == "__main__":
    run_command(main)
