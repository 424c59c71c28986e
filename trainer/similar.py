"""python -m trainer.similar run=RUN out=FILE [input=FILE] [k=20] [items=FILE] [device=auto] [backend=auto]

Write the items, or nodes, that are most like each one, or like each one in the input, to a .csv or .parquet file.
items limits the neighbours. nodes=FILE edges=FILE [features=FILE] apply a run on a graph to another one.
For the input, columns.item, columns.node and format settings such as dataset.separator may be set."""

from dataclasses import dataclass

from trainer.cli.command import run_command
from trainer.cli.overrides import arguments
from trainer.cli.reading import FileArguments


@dataclass
class Arguments(FileArguments):
    items: str | None = None


def main() -> None:
    given = arguments(Arguments, __doc__)
    from trainer.trained import load_run

    load_run(given.run, given.device, given.backend).write_similar(
        given.out, given.input, given.k, given.columns, given.form(), items=given.items, **given.graph()
    )


if __name__ == "__main__":
    run_command(main)
