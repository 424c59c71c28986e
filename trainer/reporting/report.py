"""What a run prints at its end: the metrics beside the baselines, what was chosen, warnings, and where to go on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gnn_ascend.log import log
from trainer.config.settings import is_lower_better

DIVERGED = 1e5  # no shipped loss starts within a hundredth of this
COLUMN_WIDTH = 18
NO_BETTER = (
    "the model is no better than its baseline ({title}): test {metric} {ours} against {theirs}. "
    "Check the data's columns, train.lr and train.epochs"
)


class Baseline(NamedTuple):
    """A simple model's test metrics.

    Attributes:
        key: its entry in metrics.json, and its group in TensorBoard.
        title: the heading of its column.
        warning: what to say if the model is no better, with the fields title, metric, ours and theirs.
    """

    key: str
    title: str
    metrics: dict[str, float]
    warning: str = NO_BETTER


@dataclass
class Report:
    """What a problem has to say of a run's test split. It is empty for a refit.

    Attributes:
        details: more entries for metrics.json.
        notes: sentences for train.log alone.
        warnings: sentences for the end of the run.
    """

    test: dict[str, float] = field(default_factory=dict)
    baselines: list[Baseline] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def log_metrics(valid: Mapping[str, float], test: Mapping[str, float], baselines: Sequence[Baseline]) -> None:
    """Log a table with a row for each test metric, and a column for each split and baseline."""
    columns = {"valid": valid, "test": test} | {baseline.title: baseline.metrics for baseline in baselines}
    columns = {title: metrics for title, metrics in columns.items() if metrics}
    lines = [f"{'':16}" + "".join(f"{title:>{COLUMN_WIDTH}}" for title in columns)]
    for name in test:
        cells = [f"{metrics[name]:.4f}" if name in metrics else "" for metrics in columns.values()]
        lines.append(f"{name:16}" + "".join(f"{cell:>{COLUMN_WIDTH}}" for cell in cells))
    log.info("\n" + "\n".join(line.rstrip() for line in lines) + "\n")


def warnings_about(report: Report, loss: float | None) -> list[str]:
    """Return the report's warnings, after any that training diverged or that a baseline's first metric is as good."""
    warnings = []
    if loss is not None and loss > DIVERGED:
        warnings.append(f"training diverged: the loss ended at {loss:.3g}; lower train.lr")
    for metric, ours in list(report.test.items())[:1]:
        for baseline in report.baselines:
            theirs = baseline.metrics[metric]
            if is_lower_better(metric):
                is_no_better = ours >= theirs and ours > 0
            else:
                is_no_better = ours <= theirs and ours < 1  # a perfect result needs no warning, even in a tie
            if is_no_better:
                values = {"ours": f"{ours:.4g}", "theirs": f"{theirs:.4g}"}
                warnings.append(baseline.warning.format(title=baseline.title, metric=metric, **values))
                break
    return warnings + report.warnings


def _speed(result: Mapping[str, Any]) -> str:
    throughput = result["throughput"]
    parts = [f"{throughput['samples_per_s']:,} samples/s"]
    if throughput["edges_per_s"]:  # a user's own model need not count its edges
        parts.append(f"{throughput['edges_per_s']:,} edges/s")
    parts += [f"{throughput['step_ms']:,.1f} ms a step", f"{throughput['peak_memory_mb']:,} MB at peak"]
    return f"Speed:  {', '.join(parts)}, on {result['device']} with the {result['backend']} back end"


def log_summary(result: Mapping[str, Any], report: Report, chosen: Mapping[str, Any], next_command: str | None) -> None:
    """Log the end of a run. The details reach only train.log.

    Args:
        result: the content of metrics.json, with the folder under "run_dir".
        chosen: the settings to show that validation chose, by their keys under `model`.
    """
    for note in report.notes:
        log.detail(note)
    log.detail("Seconds: " + ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in result["seconds"].items()))
    if "measured_by" in result:
        log.info(
            f"\nNothing was held out, so this run has no metrics. Its settings were measured by {result['measured_by']}"
        )
    else:
        log_metrics(result["valid"], report.test, report.baselines)
    if result["throughput"]:
        log.info(_speed(result))
    choices = [f"epoch {result['best_epoch']}"] if result["best_epoch"] else []
    choices += [f"model.{key}={value}" for key, value in chosen.items()]
    if choices:
        log.info(f"Chosen: {', '.join(choices)} (on validation)")
    for warning in warnings_about(report, result["loss"]):
        log.warning(warning)
    log.info(f"Folder: {result['run_dir']} (train.log has the details)")
    if next_command:
        log.info(f"Next:   {next_command}")
