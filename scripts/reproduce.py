"""python scripts/reproduce.py [only=GROUP,GROUP]

Train the shipped recipes and print their test metrics, as the mean over seeds from 0.
Real data comes from GNN_ASCEND_DATA. Groups: gowalla, fast, best, filters, lastfm, nodes, herec."""

from __future__ import annotations

import contextlib
import io
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass

import trainer
from gnn_ascend.errors import require_choice
from trainer.cli.command import run_command
from trainer.cli.overrides import arguments

YELP = "model=herec dataset=yelp_hin"
# Group -> the number of seeds, and the overrides.
RUNS = {
    "gowalla": [(3, "dataset=gowalla")],
    "fast": [(3, "dataset=gowalla experiment=lightgcn_fast")],
    "best": [(1, "dataset=gowalla experiment=lightgcn_best")],
    "filters": [
        (1, "dataset=gowalla model=chebycf"),
        (3, "dataset=gowalla experiment=lightgcn_filtered"),
        (1, "dataset=lastfm model=chebycf"),
        (3, "dataset=lastfm experiment=lightgcn_filtered"),
    ],
    # On validation, the paper's recipe is best after 360 epochs.
    "lastfm": [
        (3, "dataset=lastfm"),
        (3, "dataset=lastfm experiment=lightgcn_fast"),
        (1, "dataset=lastfm experiment=lightgcn_paper train.epochs=360"),
        (3, "dataset=lastfm model=simgcl"),
    ],
    "nodes": [
        *((10, f"model={model} dataset={data}") for model in ("graphsage", "gcn") for data in ("cora", "citeseer")),
        (3, "model=graphsage model.fanouts=[25,10] train.batch_size=512 train.epochs=15 COMPUTERS"),
    ],
    "herec": [
        (5, YELP),
        (5, f"{YELP} model.fusion=none model.l2_neighbours=null"),
        (3, f"{YELP} experiment=herec_paper"),
        (3, "model=herec dataset=amazon_hin"),
    ],
}


@dataclass
class Arguments:
    only: str = ",".join(RUNS)


def _train(overrides: str, seed: int) -> dict:
    from benchmarks.operators import computers_settings

    words = [part for word in overrides.split() for part in (computers_settings() if word == "COMPUTERS" else [word])]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        return trainer.train(trainer.configure(*words, f"seed={seed}", f"run_dir={folder}"))


def main() -> None:
    groups = (arguments(Arguments, __doc__) if sys.argv[1:] else Arguments()).only.split(",")
    for group in groups:
        require_choice("only", group, RUNS)
    for seeds, overrides in (run for group in groups for run in RUNS[group]):
        start = time.perf_counter()
        results = [_train(overrides, seed) for seed in range(seeds)]
        print(f"{overrides}: {seeds} seeds, {(time.perf_counter() - start) / seeds:.0f} s each")
        for part, name in [(x, y) for x in ("test", "baseline") for y in list(results[0][x])[:4]]:
            values = [result[part][name] for result in results]
            print(
                f"  {part} {name} {statistics.mean(values):.4f}  ({' '.join(f'{x:.4f}' for x in values)})", flush=True
            )


if __name__ == "__main__":
    run_command(main)
