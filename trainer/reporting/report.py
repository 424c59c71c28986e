"""The closing table."""

from __future__ import annotations

from typing import Any

from trainer.reporting.progress import log


def log_metrics(result: dict[str, Any], baseline_name: str) -> None:
    columns = {"valid": result["valid"], "test": result["test"], baseline_name: result["baseline"]}
    columns = {title: values for title, values in columns.items() if values}
    lines = [f"{'':16}" + "".join(f"{title:>16}" for title in columns)]
    for name in result["test"]:
        lines.append(f"{name:16}" + "".join(f"{x[name]:16.4f}" if name in x else " " * 16 for x in columns.values()))
    log.info("\n" + "\n".join(line.rstrip() for line in lines))


def log_speed(result: dict[str, Any]) -> None:
    if speed := result["throughput"]:
        log.info(
            f"{speed['samples_per_s']:,} samples/s, {speed['edges_per_s']:,} edges/s, "
            f"{speed['step_ms']:,.1f} ms a step, "
            f"{speed['peak_memory_mb']:,} MB at peak, on {result['device']} with the {result['backend']} back end"
        )
    log.info("Seconds: " + ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in result["seconds"].items()))


def log_unseen(unseen: dict[str, int], test_pairs: int) -> None:
    line = f"Training never saw {unseen['users']:,} of the test users and {unseen['items']:,} of the test items"
    if unseen["pairs"]:
        line += (
            f", in {unseen['pairs']:,} of {test_pairs:,} test pairs. The metrics count them like the others, with "
            "whatever the model gives an id that has no training pair. A refit learns them"
        )
    log.info(line + ".")
