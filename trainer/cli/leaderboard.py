"""Which setting of a sweep is best. Trials that differ only in their seed are one setting, judged by its mean."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Setting:
    overrides: list[str]  # without the seed
    rows: list[dict[str, Any]] = field(default_factory=list)  # of summary.csv, for the trials that finished
    trials: int = 0
    monitor: str = ""
    sign: int = 1  # -1 where lower is better

    def values(self, column: str | None = None) -> list[float]:
        return [row[column or f"valid/{self.monitor}"] for row in self.rows]

    def merit(self) -> tuple[bool, float]:
        """The seeds that survive are no fair sample, so a setting with a failure comes after all that have none."""
        return len(self.rows) == self.trials, self.sign * statistics.mean(self.values())

    def spread(self, column: str | None = None) -> tuple[float, float | None]:
        values = self.values(column)
        return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None

    def describe(self) -> str:
        mean, deviation = self.spread()
        return f"{mean:.4f}" + ("" if deviation is None else f" ± {deviation:.4f} over {len(self.rows)} seeds")

    def typical(self) -> dict[str, Any]:
        """The trial with the median metric."""
        return sorted(self.rows, key=lambda row: row[f"valid/{self.monitor}"])[(len(self.rows) - 1) // 2]

    def summary(self) -> dict[str, Any]:
        row: dict[str, Any] = dict(word.partition("=")[::2] for word in self.overrides)
        row |= {"trials": self.trials, "finished": len(self.rows)}
        for column in (name for name in (self.rows or [{}])[0] if name.startswith(("valid/", "test/"))):
            row[f"{column}/mean"], row[f"{column}/std"] = self.spread(column)
        return row
