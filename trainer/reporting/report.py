"""The closing table."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from gnn_ascend.log import log

DIVERGED = 1e5  # no shipped loss starts within a hundredth of this


def log_metrics(result: dict[str, Any], baseline_name: str) -> None:
    columns = {"valid": result["valid"], "test": result["test"], baseline_name: result["baseline"]}
    columns["recently popular"] = result.get("recent_baseline")
    columns["features alone"] = result.get("features_baseline")
    columns = {title: values for title, values in columns.items() if values}
    lines = [f"{'':16}" + "".join(f"{title:>18}" for title in columns)]
    for name in result["test"]:
        lines.append(f"{name:16}" + "".join(f"{x[name]:18.4f}" if name in x else " " * 18 for x in columns.values()))
    log.info("\n" + "\n".join(line.rstrip() for line in lines))


def warn_if_poor(result: dict[str, Any], baseline_name: str, lower_is_better: Collection[str]) -> None:
    if (result["loss"] or 0) > DIVERGED:
        log.warning(f"training diverged: the loss ended at {result['loss']:.3g}; lower train.lr")
    for name, ours in list(result["test"].items())[:1]:
        baselines = {baseline_name: result["baseline"], "recently popular": result.get("recent_baseline")}
        values = {title: metrics[name] for title, metrics in baselines.items() if metrics}
        title = (min if name in lower_is_better else max)(values, key=values.__getitem__)
        theirs = values[title]
        if (ours >= theirs > 0) if name in lower_is_better else (ours <= theirs < 1):
            log.warning(
                f"the model is no better than its baseline ({title}): test {name} {ours:.4g} against "
                f"{theirs:.4g}. Check the data's columns, train.lr and train.epochs"
            )
        elif (alone := result.get("features_baseline")) and alone[name] > ours:
            log.warning(
                f"the graph did not help: a model on the features alone has a test {name} of {alone[name]:.4g}, "
                f"against {ours:.4g}"
            )


def log_speed(result: dict[str, Any]) -> None:
    if speed := result["throughput"]:
        log.info(
            f"{speed['samples_per_s']:,} samples/s, {speed['edges_per_s']:,} edges/s, "
            f"{speed['step_ms']:,.1f} ms a step, "
            f"{speed['peak_memory_mb']:,} MB at peak, on {result['device']} with the {result['backend']} back end"
        )
    log.info("Seconds: " + ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in result["seconds"].items()))
