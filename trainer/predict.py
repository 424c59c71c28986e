"""python -m trainer.predict run=RUN out=FILE [input=FILE] [k=20] [device=auto] [backend=auto]
    [history=FILE] [items=FILE] [exclude=FILE] [keep_seen=true] [pairs=FILE]

Write recommendations, ratings or labels, with the original ids, to a .csv or .parquet file.
history adds clicks, items limits the candidates, exclude removes pairs, and pairs scores given ones instead.
nodes=FILE edges=FILE [features=FILE] apply a run on a graph to another one.
For these files, columns.user, columns.item, columns.node and format settings such as dataset.separator may be set."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.cli.command import run_command
from trainer.cli.overrides import arguments
from trainer.cli.reading import FileArguments


@dataclass
class Arguments(FileArguments):
    history: str | None = None
    items: str | None = None
    exclude: str | None = None
    keep_seen: bool = False
    pairs: str | None = None


def main() -> None:
    given = arguments(Arguments, __doc__)
    from gnn_ascend.log import printed
    from trainer.parallel.world import join
    from trainer.run_folder import RunFolder
    from trainer.trained import Trained

    with join(given.device, given.backend) as world, printed(world.is_main):
        Trained(RunFolder(given.run), given.device, given.backend, world).predict(
            given.out,
            given.input,
            given.k,
            given.columns,
            given.form(),
            history=given.history,
            items=given.items,
            exclude=given.exclude,
            keep_seen=given.keep_seen,
            pairs=given.pairs,
            **given.graph(),
        )


if __name__ == "__main__":
    run_command(main)
