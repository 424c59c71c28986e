"""The entry point of a refit. Its settings are those of the old run, so Hydra composes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainer.cli.overrides import parse_override


def refit(run: str | Path, *overrides: str, tables: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Train a finished run's settings again on every row, as `python -m trainer refit=RUN <overrides>` does.

    A refit trains for the old run's best number of epochs, and holds no data out, so it has no metrics of its own. It
    writes a new folder, and never changes the old one. If no newer data is named, it reads the old run's files again
    if one of them has changed, and otherwise takes the old run's own copy of the data.

    Args:
        run: The folder of the finished run, which may itself be a refit.
        *overrides: Settings as on the command line. Keys under `dataset` name newer data, as in
            "dataset.path=newer.csv". "warm=true" starts from the old weights, matched by id, and trains for a third of
            the epochs. "force=true" accepts new data that is under half the size of the old. The other keys that may
            be set are `run_dir`, `device`, `backend`, `data_root`, `seed`, `profile`, `train.epochs` and `train.shard`.
        tables: Newer data as pandas, Polars or Arrow tables, each under the key of `dataset` that would name its file,
            as in `{"path": frame}`.

    Returns:
        The content of the new run's metrics.json, with its folder under "run_dir". "test" is empty, and "measured_by"
        is the folder of the run that measured these settings.

    Raises:
        InputError: If the old run has not finished, a key cannot be changed, or the new data is unfit.
    """
    from trainer.training.refit import refit as run_refit  # imports torch

    changes = dict(parse_override(override.lstrip("+")) for override in overrides)
    return run_refit(run, changes, tables)
