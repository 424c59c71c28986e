"""python scripts/fresh_data.py [only=gowalla,lastfm] [what=history,warm]

What a trained LightGCN does for data that it has not seen, as Recall@20 on a validation fifth of the training data.
`history` holds a tenth of the users out whole, and folds them in. `warm` holds a tenth of the pairs back, and refits.
Real data comes from GNN_ASCEND_DATA."""

from __future__ import annotations

import contextlib
import io
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.measure import load

import trainer
from gnn_ascend.errors import require_choice
from trainer.cli.command import run_command
from trainer.cli.overrides import arguments


@dataclass
class Arguments:
    only: str = "gowalla,lastfm"
    what: str = "history,warm"


def _recall(lists: pd.DataFrame, held: pd.DataFrame) -> float:
    return float(held.merge(lists, how="left")["rank"].notna().groupby(held["user"].to_numpy()).mean().mean())


def _measure(name: str, what: list[str], folder: Path) -> list[str]:
    data, random = load("ranking", f"dataset={name}", "dataset.valid=0.2"), np.random.default_rng(0)
    pairs, held = (pd.DataFrame(x, columns=["user", "item"]) for x in (data.train, data.valid))
    own = trainer.configure("dataset=interactions", "dataset.valid=0").dataset

    def trained(label: str, table: pd.DataFrame) -> Any:
        config = replace(trainer.configure(f"dataset={name}", f"run_dir={folder / label}"), dataset=own)
        # A run needs a test set. One pair of the table itself serves, so that no held-out pair is known to it.
        return trainer.train(config, tables={"path": table[1:], "test_path": table[:1]})

    def recall(run: Any, rows: pd.DataFrame, **request: Any) -> float:
        return _recall(trainer.load_run(run["run_dir"]).recommend(**request), rows)

    whole, lines = trained("whole", pairs), []
    if "history" in what:
        users = random.permutation(data.num_users)[: data.num_users // 10]
        theirs, wanted = pairs["user"].isin(users), held[held["user"].isin(users)]
        folded, known = recall(trained("others", pairs[~theirs]), wanted, history=pairs[theirs]), recall(whole, wanted)
        lines.append(
            f"{name}: new users {folded:.4f}, {folded / known:.1%} of the {known:.4f} that they get when trained"
        )
    if "warm" in what:
        old = trained("old", pairs[random.random(len(pairs)) < 1 / 1.1])
        warm = trainer.refit(
            old["run_dir"], "warm=true", f"run_dir={folder / 'warm'}", tables={"path": pairs, "test_path": pairs[:1]}
        )
        stale = recall(old, held, exclude=pairs)
        lines.append(
            f"{name}: warm {recall(warm, held):.4f} in {warm['epochs']} epochs, cold {recall(whole, held):.4f} in "
            f"{whole['epochs']}, the old run {stale:.4f}"
        )
    return lines


def main() -> None:
    given = arguments(Arguments, __doc__) if sys.argv[1:] else Arguments()
    for what in given.what.split(","):
        require_choice("what", what, ("history", "warm"))
    for name in given.only.split(","):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            lines = _measure(name, given.what.split(","), Path(folder))
        print(*lines, sep="\n", flush=True)


if __name__ == "__main__":
    run_command(main)
