"""python scripts/fresh_data.py [only=gowalla,lastfm] [what=history,warm]

Measure how a trained LightGCN serves data that it has not seen, as Recall@20 on a fifth of the training data.
`history` holds a tenth of the users out, and computes their vectors from their interactions (fold-in).
`warm` holds a tenth of the pairs back, and refits on all pairs from the old weights (a warm start).
Real data comes from GNN_ASCEND_DATA."""

from __future__ import annotations

import contextlib
import io
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.accuracy import config_for_tables, recall_per_user, training_tables
from benchmarks.command_line import chosen_names, read_options
from benchmarks.workloads import load_dataset

import trainer
from trainer.cli.command import run_command


@dataclass
class Arguments:
    """The command line of fresh_data.py.

    Attributes:
        only: the public datasets to measure, separated by commas.
        what: "history" (fold-in of new users), "warm" (a warm-started refit), or both with a comma.
    """

    only: str = "gowalla,lastfm"
    what: str = "history,warm"


def _recall(result: dict[str, Any], held_out: pd.DataFrame, **request: Any) -> float:
    """Return the mean recall of a finished run. `request` has the arguments of its `recommend`."""
    recommendations = trainer.load_run(result["run_dir"]).recommend(**request)
    return float(recall_per_user(recommendations, held_out).mean())


class Experiment:
    """A measurement of how much Recall@20 LightGCN loses by fold-in or by a warm start, against training on all data.

    The constructor holds a fifth of the training pairs out for scoring, and trains on all the others.

    Args:
        dataset: The name of a public dataset, such as "gowalla".
        folder: Where the runs are written.
    """

    def __init__(self, dataset: str, folder: Path) -> None:
        self.dataset = dataset
        self.folder = folder
        self.random = np.random.default_rng(0)
        data = load_dataset("ranking", f"dataset={dataset}", "dataset.valid=0.2")
        self.num_users = data.num_users
        self.pairs = pd.DataFrame(data.train, columns=["user", "item"])
        self.held_out = pd.DataFrame(data.valid, columns=["user", "item"])
        self.full_run = self._train("full", self.pairs)

    def _train(self, run_name: str, pairs: pd.DataFrame) -> dict[str, Any]:
        config = config_for_tables(f"dataset={self.dataset}", f"run_dir={self.folder / run_name}")
        return trainer.train(config, tables=training_tables(pairs))

    def fold_in(self) -> str:
        """Train without a tenth of the users, then compute their vectors from their interactions (fold-in).

        Returns:
            A line of text with those users' Recall@20, beside what they get from a model that was trained on them.
        """
        new_users = self.random.permutation(self.num_users)[: self.num_users // 10]
        is_new = self.pairs["user"].isin(new_users)
        held_out = self.held_out[self.held_out["user"].isin(new_users)]
        run_without_them = self._train("others", self.pairs[~is_new])
        folded = _recall(run_without_them, held_out, history=self.pairs[is_new])
        trained = _recall(self.full_run, held_out)
        return (
            f"{self.dataset}: new users {folded:.4f}, "
            f"{folded / trained:.1%} of the {trained:.4f} that they get when trained"
        )

    def warm_start(self) -> str:
        """Train an old model on 91% of the pairs, then train on all pairs from its weights (a warm start).

        Returns:
            A line of text with the Recall@20 of the warm start, of training on all pairs from scratch, and of the old
            model. It gives the epochs of the first two as well.
        """
        is_old = self.random.random(len(self.pairs)) < 1 / 1.1
        old_run = self._train("old", self.pairs[is_old])
        tables = {"path": self.pairs, "test_path": self.pairs[:1]}
        warm_run = trainer.refit(old_run["run_dir"], "warm=true", f"run_dir={self.folder / 'warm'}", tables=tables)
        old = _recall(old_run, self.held_out, exclude=self.pairs)  # the other two runs leave these pairs out too
        warm = _recall(warm_run, self.held_out)
        cold = _recall(self.full_run, self.held_out)
        return (
            f"{self.dataset}: warm {warm:.4f} in {warm_run['epochs']} epochs, "
            f"cold {cold:.4f} in {self.full_run['epochs']}, the old run {old:.4f}"
        )


def main() -> None:
    """Print the recall of fold-in and of a warm start, for each dataset that the command line names."""
    options = read_options(Arguments, __doc__)
    measurements = chosen_names("what", options.what, ("history", "warm"))
    for dataset in options.only.split(","):
        lines = []
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            experiment = Experiment(dataset, Path(folder))
            if "history" in measurements:
                lines.append(experiment.fold_in())
            if "warm" in measurements:
                lines.append(experiment.warm_start())
        print(*lines, sep="\n", flush=True)


if __name__ == "__main__":
    run_command(main)
