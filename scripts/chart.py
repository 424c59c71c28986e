"""python scripts/chart.py [measure=SECONDS]

Draw docs/gowalla.png from docs/gowalla.json: test Recall@20 after each epoch, against the wall time of building and
training the model. With `measure`, first train each recipe for that long. The test set chooses nothing here."""

from __future__ import annotations

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from benchmarks.measure import load

import ops_ascend as ops
import trainer
from trainer.cli.command import run_command
from trainer.cli.overrides import arguments
from trainer.parallel.world import World
from trainer.training.building import build_task
from trainer.training.state import State

DATA = Path(__file__).parents[1] / "docs/gowalla.json"
PAPER_RESULT = 0.1830  # He et al., SIGIR 2020
RECIPES = {
    "Our fast recipe, our kernels": ["experiment=lightgcn_fast"],
    "Our default recipe, our kernels": [],
    "The paper's recipe, our kernels": ["experiment=lightgcn_paper"],
    "The paper's recipe, DGL's kernels": ["experiment=lightgcn_paper", "backend=dgl"],
}


@dataclass
class Arguments:
    measure: int = 0


def _curve(overrides: list[str], budget: int) -> list[tuple[float, float]]:
    config, data = trainer.configure("dataset=gowalla", *overrides), load("ranking", "dataset=gowalla")
    points: list[tuple[float, float]] = []
    with ops.use_backend(config.backend):
        start, seconds = time.perf_counter(), 0.0
        task = build_task(config, data, World(torch.device("cpu")))
        state = State(task, config.train)
        while len(points) < config.train.epochs and seconds < budget:
            task.model.start_epoch(len(points))
            for batch in task.batches(np.random.default_rng([config.seed, 1, len(points)])):
                task.loss(batch).loss.backward()
                state.step()
            seconds += time.perf_counter() - start
            points.append((round(seconds, 1), round(task.evaluator.metrics("test", config.eval)["recall@20"], 4)))
            start = time.perf_counter()
    return points


def main() -> None:
    from matplotlib.figure import Figure

    if budget := (arguments(Arguments, __doc__) if sys.argv[1:] else Arguments()).measure:
        DATA.write_text(json.dumps({name: _curve(overrides, budget) for name, overrides in RECIPES.items()}) + "\n")
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.axhline(PAPER_RESULT, color="grey", linestyle=":", label="The paper's result, after about 1,000 epochs")
    for name, points in json.loads(DATA.read_text()).items():
        axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=name)
    axes.set(xlabel="Seconds of training, 2 CPU cores", ylabel="Recall@20", xlim=(0, None), title="LightGCN on Gowalla")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", bbox_to_anchor=(1, 0.64), frameon=False)
    figure.savefig(DATA.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    run_command(main)
