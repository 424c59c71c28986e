"""python -m trainer.export run=RUN out=FILE [what=vectors] [with_bias=true] [device=auto] [backend=auto]

Write a run's vectors, or with what=splits the split of each row, with the original ids, to a .csv or .parquet file.
with_bias=true makes the items' bias the last column of the vectors, as an inner-product index needs it.
nodes=FILE edges=FILE [features=FILE] apply a run on a graph to another one."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.cli.command import run_command
from trainer.cli.overrides import arguments
from trainer.cli.reading import RunArguments


@dataclass(kw_only=True)
class Arguments(RunArguments):
    out: str
    what: str = "vectors"
    with_bias: bool = False


def main() -> None:
    given = arguments(Arguments, __doc__)
    from trainer.trained import load_run

    load_run(given.run, given.device, given.backend).export(
        given.out, given.what, given.with_bias, **given.graph_with_format()
    )


if __name__ == "__main__":
    run_command(main)
