"""python -m trainer.predict run=RUN out=FILE [input=FILE] [k=20] [device=auto] [backend=auto]
    [history=FILE] [items=FILE] [exclude=FILE] [keep_seen=true] [at_most.COLUMN=N] [item_columns=[A,B]] [pairs=FILE]

Write a finished run's recommendations, ratings or labels, with the original ids, to a .csv, .tsv or .parquet file.

  input=FILE       the users or nodes to predict for; by default, all
  k=20             how many items each user gets
  history=FILE     interactions that training did not see, of new or known users
  items=FILE       the only items that may be recommended
  exclude=FILE     pairs of user and item that may not be recommended
  keep_seen=true   let users get items that they have already interacted with
  at_most.brand=2  let at most two items of a list share a value in this column of the item table
  item_columns=[title]  add these columns of the item table
  pairs=FILE       score these pairs, and recommend nothing

To apply a run that was trained on a graph to another graph, add nodes=FILE edges=FILE [features=FILE].
A run on whole graphs takes new graphs as nodes=FILE edges=FILE too.
To say how these files are read, set columns.user, columns.item, columns.node, or a format such as dataset.separator."""

from __future__ import annotations

from dataclasses import dataclass, field

from trainer.cli.command import importing_libraries, run_command
from trainer.cli.overrides import parse_command_line
from trainer.cli.reading import FileArguments


@dataclass
class Arguments(FileArguments):
    """The command line of `python -m trainer.predict`.

    Attributes:
        history: A file of interactions that training did not see, of new or known users.
        items: A file of the only items that may be recommended.
        exclude: A file of the pairs of user and item that may not be recommended.
        keep_seen: Whether users may get items that they have already interacted with.
        at_most: For columns of the item table, the most items of a list that may share a value.
        item_columns: The columns of the item table to add to the recommendations.
        pairs: A file of pairs to score in the place of recommending.
    """

    history: str | None = None
    items: str | None = None
    exclude: str | None = None
    keep_seen: bool = False
    at_most: dict[str, int] = field(default_factory=dict)
    item_columns: list[str] | str | None = None
    pairs: str | None = None


def main() -> None:
    """Write the predictions of the run that the command line names. Under torchrun, the ranks share the users."""
    args = parse_command_line(Arguments, __doc__)
    # These are slow to import, so --help comes first.
    with importing_libraries():
        from gnn_ascend.log import printed
        from trainer.parallel.world import join
        from trainer.run_folder import RunFolder
        from trainer.trained import Trained

    with join(args.device, args.backend) as world, printed(world.is_main):
        run = Trained(RunFolder(args.run), args.device, args.backend, world)
        run.predict(
            args.out,
            args.input,
            args.k,
            args.columns,
            args.text_format(),
            history=args.history,
            items=args.items,
            exclude=args.exclude,
            keep_seen=args.keep_seen,
            at_most=args.at_most,
            item_columns=args.item_columns,
            pairs=args.pairs,
            **args.graph_files(),
        )


if __name__ == "__main__":
    run_command(main)
