"""Tell whether one run beats another by more than chance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from gnn_ascend.errors import InputError
from trainer.problems.shared.logs.comparison import paired_differences
from trainer.problems.shared.logs.evaluator import ListEvaluator
from trainer.trained import Trained, load_run


def _evaluator_of(run: Trained) -> ListEvaluator:
    """Return the evaluator of a recommender that has a test split. Raises InputError for any other run."""
    evaluator = run.predictor.evaluator
    if not isinstance(evaluator, ListEvaluator):
        run.predictor.refuse("compare_runs")
    origin = run.folder.origin()
    if origin:
        raise InputError(f"{run.folder.path} is a refit, with nothing held out; compare {origin.measured_by}")
    return evaluator


def compare_runs(
    run_a: str | Path | Trained, run_b: str | Path | Trained, ks: Sequence[int] | None = None, device: str = "auto"
) -> pd.DataFrame:
    """Measure two recommenders on the same test split, and return the paired difference of each metric.

    Each user is compared with themselves, so a difference is known far more exactly than either run's own metric.

    Args:
        run_a, run_b: The runs' folders, or runs that `load_run` has loaded.
        ks: The cut-offs of ranking metrics. By default, the first run's `eval.ks`.
        device: Where to compute with a run that is given as a folder, as in `load_run`.

    Returns:
        A DataFrame with a row for each metric, and the columns `metric,a,b,difference,low,high`. The difference is
        a - b, and `low` and `high` are the ends of its 95% interval over users. If those have the same sign, the
        difference is unlikely to be chance. Runs that predict ratings also have the rows "mse" and "mae".

    Raises:
        InputError: If the runs' splits differ, or one of them is a refit or no recommender.
    """
    first, second = (run if isinstance(run, Trained) else load_run(run, device) for run in (run_a, run_b))
    evaluators = _evaluator_of(first), _evaluator_of(second)
    settings = replace(first.config.eval, ks=first.config.eval.ks if ks is None else list(ks), batch_size=None)
    with first.predictor.computing():
        return pd.DataFrame(paired_differences(*evaluators, settings))
