"""python -m trainer.similar run=RUN out=FILE [input=FILE] [k=20] [items=FILE] [device=auto] [backend=auto]

Write each item's most similar items, or each node's most similar nodes, to a .csv, .tsv or .parquet file.

  input=FILE   the items or nodes whose neighbours are wanted; by default, all
  k=20         how many neighbours each of them gets
  items=FILE   the only items or nodes that may be neighbours

To apply a run that was trained on a graph to another graph, add nodes=FILE edges=FILE [features=FILE].
To say how these files are read, set columns.item, columns.node, or a format such as dataset.separator."""

from dataclasses import dataclass

from trainer.cli.command import run_command
from trainer.cli.overrides import parse_command_line
from trainer.cli.reading import FileArguments


@dataclass
class Arguments(FileArguments):
    """The command line of `python -m trainer.similar`.

    Attributes:
        items: A file of the only items or nodes that may be neighbours.
    """

    items: str | None = None


def main() -> None:
    """Write the nearest neighbours of items or nodes, by the run that the command line names, to the file `out`."""
    args = parse_command_line(Arguments, __doc__)
    from trainer.trained import load_run  # slow to import, so --help comes first

    run = load_run(args.run, args.device, args.backend)
    run.write_similar(
        args.out, args.input, args.k, args.columns, args.text_format(), items=args.items, **args.graph_files()
    )


if __name__ == "__main__":
    run_command(main)
