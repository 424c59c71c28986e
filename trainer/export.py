"""python -m trainer.export run=RUN out=FILE [what=vectors] [with_bias=true] [device=auto] [backend=auto]

Write a finished run's embeddings or data splits, with the original ids, to a .csv, .tsv or .parquet file.

  what=vectors     write the vector of each user and item, or of each node
  what=splits      write whether each row of the data was in train, valid or test
  with_bias=true   make the items' bias the last column of the vectors, as an inner-product index needs it

To apply a run that was trained on a graph to another graph, add nodes=FILE edges=FILE [features=FILE]."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.cli.command import run_command
from trainer.cli.overrides import parse_command_line
from trainer.cli.reading import RunArguments


@dataclass(kw_only=True)
class Arguments(RunArguments):
    """The command line of `python -m trainer.export`.

    Attributes:
        out: The file to write.
        what: "vectors" for the embeddings, or "splits" for the split that each row of the data was in.
        with_bias: Whether the items' bias becomes the last column of the vectors.
    """

    out: str
    what: str = "vectors"
    with_bias: bool = False


def main() -> None:
    """Write the embeddings or the splits of the run that the command line names to the file `out`."""
    args = parse_command_line(Arguments, __doc__)
    from trainer.trained import load_run  # slow to import, so --help comes first

    run = load_run(args.run, args.device, args.backend)
    run.export(args.out, args.what, args.with_bias, **args.graph_files_with_format())


if __name__ == "__main__":
    run_command(main)
