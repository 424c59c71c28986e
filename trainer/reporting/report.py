"""What a run prints at its end: the metrics beside the baselines, what was chosen, warnings, and where to go on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gnn_ascend.log import log
from trainer.config.settings import is_lower_better

DIVERGED_LOSS = 1e5  # every shipped loss starts below a hundredth of this
COLUMN_WIDTH = 18
NO_BETTER = (
    "the model is no better than its baseline ({title}): test {metric} {ours} against {theirs}. "
    "Check the data's columns, train.lr and train.epochs"
)


class Baseline(NamedTuple):
    """The test metrics of a simple model, such as the most popular items, that a run is compared with.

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
    """A finished run's test metrics, with the baselines and the remarks to show beside them. A refit's is empty.

    Attributes:
        test: the model's test metrics. The first is the one that is compared with the baselines.
        intervals: the two ends of the 95% interval of the test metrics that have one.
        details: more entries for metrics.json.
        notes: sentences for train.log alone.
        warnings: sentences for the end of the run.
    """

    test: dict[str, float] = field(default_factory=dict)
    baselines: list[Baseline] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    intervals: dict[str, list[float]] = field(default_factory=dict)


def log_metrics(
    valid: Mapping[str, float],
    test: Mapping[str, float],
    baselines: Sequence[Baseline],
    intervals: Mapping[str, Sequence[float]],
) -> None:
    """Log a table with a row for each test metric, and columns for the splits, the test's `intervals` and baselines."""

    def formatted(metrics: Mapping[str, float]) -> dict[str, str]:
        return {name: f"{value:.4f}" for name, value in metrics.items()}

    columns = {"valid": formatted(valid), "test": formatted(test)}
    columns["95% interval"] = {name: f"{low:.4f} - {high:.4f}" for name, (low, high) in intervals.items()}
    columns |= {baseline.title: formatted(baseline.metrics) for baseline in baselines}
    columns = {title: cells for title, cells in columns.items() if cells}
    lines = [f"{'':16}" + "".join(f"{title:>{COLUMN_WIDTH}}" for title in columns)]
    for name in test:
        lines.append(f"{name:16}" + "".join(f"{cells.get(name, ''):>{COLUMN_WIDTH}}" for cells in columns.values()))
    log.info("\n" + "\n".join(line.rstrip() for line in lines) + "\n")


def _baseline_warning(report: Report) -> str | None:
    """Return a warning about the first baseline that the model does not beat in the first test metric, if any."""
    if not report.test:
        return None
    metric, ours = next(iter(report.test.items()))
    for baseline in report.baselines:
        theirs = baseline.metrics[metric]
        # A perfect result, which is an error of 0 or a score of 1, needs no warning even in a tie.
        if is_lower_better(metric):
            is_no_better = ours >= theirs and ours > 0
        else:
            is_no_better = ours <= theirs and ours < 1
        if is_no_better:
            values = {"ours": f"{ours:.4g}", "theirs": f"{theirs:.4g}"}
            return baseline.warning.format(title=baseline.title, metric=metric, **values)
    return None


def warnings_about(report: Report, loss: float | None) -> list[str]:
    """Return the warnings that end a run: that its last `loss` diverged, that a baseline is as good, and `report`'s."""
    warnings = []
    if loss is not None and loss > DIVERGED_LOSS:
        warnings.append(f"training diverged: the loss ended at {loss:.3g}; lower train.lr")
    baseline_warning = _baseline_warning(report)
    if baseline_warning is not None:
        warnings.append(baseline_warning)
    return warnings + report.warnings


def _format_speed(result: Mapping[str, Any]) -> str:
    throughput = result["throughput"]
    parts = [f"{throughput['samples_per_s']:,} samples/s"]
    if throughput["edges_per_s"]:  # a user's own model need not count its edges
        parts.append(f"{throughput['edges_per_s']:,} edges/s")
    parts += [f"{throughput['step_ms']:,.1f} ms a step", f"{throughput['peak_memory_mb']:,} MB at peak"]
    return f"Speed:  {', '.join(parts)}, on {result['device']} with the {result['backend']} back end"


def log_summary(result: Mapping[str, Any], report: Report, chosen: Mapping[str, Any], next_command: str | None) -> None:
    """Log a finished run's metrics, speed, chosen settings, warnings and folder. Details go only to train.log.

    Args:
        result: the content of metrics.json, with the folder under "run_dir".
        chosen: the settings that validation chose and that are worth showing, by their keys under `model`.
        next_command: the command to suggest to the user, if any.
    """
    for note in report.notes:
        log.detail(note)
    log.detail("Seconds: " + ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in result["seconds"].items()))
    if "measured_by" in result:
        log.info(
            f"\nNothing was held out, so this run has no metrics. "
            f"Its settings were measured by the run in {result['measured_by']}"
        )
    else:
        log_metrics(result["valid"], report.test, report.baselines, report.intervals)
    if result["throughput"]:
        log.info(_format_speed(result))
    choices = [f"epoch {result['best_epoch']}"] if result["best_epoch"] else []
    choices += [f"model.{key}={value}" for key, value in chosen.items()]
    if choices:
        log.info(f"Chosen: {', '.join(choices)} (on validation)")
    for warning in warnings_about(report, result["loss"]):
        log.warning(warning)
    log.info(f"Folder: {result['run_dir']} (train.log has the details)")
    if next_command:
        log.info(f"Next:   {next_command}")
