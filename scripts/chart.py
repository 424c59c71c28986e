"""python scripts/chart.py [measure=SECONDS]

Draw docs/reference/gowalla.png from gowalla.json beside it: test Recall@20 after each epoch, against the wall time of
building and training the model. With `measure`, first train each recipe for that long and rewrite gowalla.json.
The test set chooses nothing here."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from benchmarks.command_line import read_options
from benchmarks.workloads import CPU, load_dataset

import ops_ascend as ops
import trainer
from trainer.cli.command import run_command
from trainer.parallel.world import World
from trainer.training.building import build_task
from trainer.training.state import State

CURVES_FILE = Path(__file__).parents[1] / "docs/reference/gowalla.json"
PAPER_RECALL = 0.1830  # He et al., SIGIR 2020
RECIPES = {
    "Our fast recipe, our kernels": ["experiment=lightgcn_fast"],
    "Our default recipe, our kernels": [],
    "The paper's recipe, our kernels": ["experiment=lightgcn_paper"],
    "The paper's recipe, DGL's kernels": ["experiment=lightgcn_paper", "backend=dgl"],
}
Curve = list[tuple[float, float]]  # after each epoch, the seconds so far and the test Recall@20


@dataclass
class Arguments:
    """The command line of chart.py.

    Attributes:
        measure: the seconds to train each recipe for. 0 draws the stored curves.
    """

    measure: int = 0


def measure_curve(overrides: list[str], budget_seconds: float) -> Curve:
    """Train LightGCN on Gowalla until its epochs or the time run out. Return (seconds, test Recall@20) for each epoch.

    The seconds count building and training the model, but not evaluating it.

    Args:
        overrides: Command-line overrides for the run, such as "experiment=lightgcn_fast".
        budget_seconds: Training stops after the first epoch that brings the seconds to this number.
    """
    config = trainer.configure("dataset=gowalla", *overrides)
    data = load_dataset("ranking", "dataset=gowalla")
    curve = []
    seconds = 0.0
    with ops.use_backend(config.backend):
        start = time.perf_counter()
        task = build_task(config, data, World(CPU))
        state = State(task, config.train)
        for epoch in range(config.train.epochs):
            task.model.train()
            task.model.start_epoch(epoch)
            for batch in task.batches(np.random.default_rng([config.seed, 1, epoch])):  # as the trainer seeds it
                task.loss(batch).loss.backward()
                state.step()
            seconds += time.perf_counter() - start
            task.model.eval()
            recall = task.evaluator.metrics("test", config.eval)["recall@20"]
            curve.append((round(seconds, 1), round(recall, 4)))
            if seconds >= budget_seconds:
                break
            start = time.perf_counter()
    return curve


def draw(curves: dict[str, Curve], path: Path) -> None:
    """Plot each named curve of recall against seconds, with a line at the paper's result, and save the image."""
    from matplotlib.figure import Figure

    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.axhline(PAPER_RECALL, color="grey", linestyle=":", label="The paper's result, after about 1,000 epochs")
    for name, curve in curves.items():
        seconds, recalls = zip(*curve, strict=True)
        axes.plot(seconds, recalls, marker="o", markersize=4, label=name)
    axes.set(xlabel="Seconds of training, 2 CPU cores", ylabel="Recall@20", xlim=(0, None), title="LightGCN on Gowalla")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", bbox_to_anchor=(1, 0.64), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    """Draw the README's chart of recall against training time, after measuring its curves anew if asked."""
    options = read_options(Arguments, __doc__)
    if options.measure:
        curves = {name: measure_curve(overrides, options.measure) for name, overrides in RECIPES.items()}
        CURVES_FILE.write_text(json.dumps(curves) + "\n")
    draw(json.loads(CURVES_FILE.read_text()), CURVES_FILE.with_suffix(".png"))


if __name__ == "__main__":
    run_command(main)
