"""Rank the trials of a sweep. Trials that differ only in their seed form one group, which is judged by its mean."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from typing import Any

from trainer.cli.overrides import values_by_key


@dataclass
class TrialGroup:
    """The trials of a sweep that have the same settings apart from the seed. Each group is a row of settings.csv.

    Attributes:
        overrides: The overrides that the trials share, without the seed.
        rows: The row of summary.csv for each trial that finished.
        num_trials: The number of trials in the group, including those that failed or were pruned.
        monitor: The name of the validation metric by which the sweep ranks, such as "recall@20".
        sign: 1 if a higher value of that metric is better, and -1 if a lower value is.
    """

    overrides: list[str]
    rows: list[dict[str, Any]] = field(default_factory=list)
    num_trials: int = 0
    monitor: str = ""
    sign: int = 1

    @property
    def _monitor_column(self) -> str:
        return f"valid/{self.monitor}"

    def sort_key(self) -> tuple[bool, float]:
        """Return a key that is larger for a better group: whether all its trials finished, and then their mean metric.

        The seeds that survive are no fair sample, so a group with a failure comes after all groups that have none.
        """
        values = [row[self._monitor_column] for row in self.rows]
        return len(self.rows) == self.num_trials, self.sign * statistics.mean(values)

    def mean_and_std(self, column: str) -> tuple[float, float | None]:
        """Return the mean and standard deviation of a column of summary.csv over the group's finished trials.

        The standard deviation is None if only one trial finished.
        """
        values = [row[column] for row in self.rows]
        std = statistics.stdev(values) if len(values) > 1 else None
        return statistics.mean(values), std

    def describe(self) -> str:
        """Return the group's validation metric as text, such as "0.6000 ± 0.1000 over 3 seeds"."""
        mean, std = self.mean_and_std(self._monitor_column)
        if std is None:
            return f"{mean:.4f}"
        return f"{mean:.4f} ± {std:.4f} over {len(self.rows)} seeds"

    def median_trial(self) -> dict[str, Any]:
        """Return the summary row of the finished trial with the median validation metric, or the lower of two."""
        ordered = sorted(self.rows, key=lambda row: row[self._monitor_column])
        return ordered[(len(ordered) - 1) // 2]

    def summary_row(self) -> dict[str, Any]:
        """Return the group's row of settings.csv: its overrides, its trial counts, and each metric's mean and std."""
        row: dict[str, Any] = {**values_by_key(self.overrides), "trials": self.num_trials, "finished": len(self.rows)}
        columns = self.rows[0] if self.rows else {}
        for column in columns:
            if column.startswith(("valid/", "test/")):
                row[f"{column}/mean"], row[f"{column}/std"] = self.mean_and_std(column)
        return row
