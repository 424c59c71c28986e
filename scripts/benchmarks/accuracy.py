"""What the accuracy scripts share: training on a DataFrame, recall, and printing means over seeds."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

import trainer


def training_tables(interactions: pd.DataFrame) -> dict[str, Any]:
    """Return the `tables` argument of `trainer.train` that trains on all of `interactions` but the first row.

    A run needs a test set. The first row serves as one, so that the run sees none of the caller's held-out pairs.
    """
    return {"path": interactions[1:], "test_path": interactions[:1]}


def config_for_tables(*overrides: str, **dataset_settings: Any) -> trainer.Config:
    """Return a trainer config that reads its data from DataFrames, but has the defaults tuned for a named dataset.

    Args:
        *overrides: Command-line overrides, such as "dataset=gowalla", which choose all settings outside `dataset`.
        **dataset_settings: Keys to set under `dataset`. By default the run holds no validation data out.
    """
    dataset = trainer.configure("dataset=interactions", "dataset.valid=0").dataset | dataset_settings
    return replace(trainer.configure(*overrides), dataset=dataset)


def recall_per_user(recommendations: pd.DataFrame, held_out: pd.DataFrame) -> pd.Series:
    """Return, for each user in `held_out`, the share of their held-out items that were recommended to them.

    Both tables have the columns "user" and "item". `recommendations` also has "rank".
    """
    is_hit = held_out.merge(recommendations, how="left")["rank"].notna()
    return is_hit.groupby(held_out["user"].to_numpy()).mean()


def format_mean(values: Sequence[float]) -> str:
    """Return the mean of the values followed by each value, as in "0.1500  (0.1000 0.2000)"."""
    return f"{statistics.mean(values):.4f}  ({' '.join(f'{value:.4f}' for value in values)})"


def print_means(figures_by_seed: Sequence[Mapping[str, float]]) -> None:
    """Print a line for each metric, with its mean over the seeds and then each seed's value.

    `figures_by_seed` has a dict for each seed, from a metric's name to its value.
    """
    for name, values in pd.DataFrame(figures_by_seed).items():
        print(f"{name}: {values.mean():.4f}  ({' '.join(f'{value:.4f}' for value in values)})", flush=True)
