"""python scripts/reproduce.py [only=GROUP,GROUP]

Train the shipped recipes and print their test metrics, as the mean over seeds from 0.
Real data comes from GNN_ASCEND_DATA. Groups: gowalla, fast, best, filters, lastfm, nodes, herec."""

from __future__ import annotations

import contextlib
import io
import tempfile
import time
from dataclasses import dataclass
from typing import Any

from benchmarks.command_line import chosen_names, read_options

import trainer
from trainer.cli.command import run_command

# Whatever imports torch is imported inside the functions: `run_command` must first decide how torch loads.

PRINTED_METRICS = 4  # the first of each split
YELP = "model=herec dataset=yelp_hin"
# Each group's recipes, as the number of seeds and the overrides. COMPUTERS stands for the files of Amazon Computers.
RECIPES = {
    "gowalla": [(3, "dataset=gowalla")],
    "fast": [(3, "dataset=gowalla experiment=lightgcn_fast")],
    "best": [(1, "dataset=gowalla experiment=lightgcn_best")],
    "filters": [
        (1, "dataset=gowalla model=chebycf"),
        (3, "dataset=gowalla experiment=lightgcn_filtered"),
        (1, "dataset=lastfm model=chebycf"),
        (3, "dataset=lastfm experiment=lightgcn_filtered"),
    ],
    "lastfm": [
        (3, "dataset=lastfm"),
        (3, "dataset=lastfm experiment=lightgcn_fast"),
        (1, "dataset=lastfm experiment=lightgcn_paper train.epochs=360"),  # its best epoch on validation
        (3, "dataset=lastfm model=simgcl"),
    ],
    "nodes": [
        (10, "model=graphsage dataset=cora"),
        (10, "model=graphsage dataset=citeseer"),
        (10, "model=gcn dataset=cora"),
        (10, "model=gcn dataset=citeseer"),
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
    """The command line of reproduce.py.

    Attributes:
        only: the groups of recipes to train, separated by commas.
    """

    only: str = ",".join(RECIPES)


def overrides_of(recipe: str) -> list[str]:
    """Split `recipe`, command-line overrides joined by spaces, into a list of those overrides.

    The word COMPUTERS is replaced by the overrides that select the files of the Amazon Computers graph.
    """
    from benchmarks.workloads import computers_overrides

    overrides = []
    for word in recipe.split():
        overrides += computers_overrides() if word == "COMPUTERS" else [word]
    return overrides


def _train(recipe: str, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        return trainer.train(trainer.configure(*overrides_of(recipe), f"seed={seed}", f"run_dir={folder}"))


def print_recipe_results(recipe: str, seeds: int) -> None:
    """Train with each seed from 0 to `seeds - 1`, and print the mean test metrics of the model and of its baseline.

    `recipe` is the command-line overrides joined by spaces, such as "dataset=lastfm model=simgcl".
    """
    from benchmarks.accuracy import format_mean

    start = time.perf_counter()
    results = [_train(recipe, seed) for seed in range(seeds)]
    print(f"{recipe}: {seeds} seeds, {(time.perf_counter() - start) / seeds:.0f} s each")
    for section in ("test", "baseline"):
        for metric in list(results[0][section])[:PRINTED_METRICS]:
            values = [result[section][metric] for result in results]
            print(f"  {section} {metric} {format_mean(values)}", flush=True)


def main() -> None:
    """Train the configurations in `RECIPES` that the command line's `only=` names, and print their test metrics."""
    options = read_options(Arguments, __doc__)
    groups = chosen_names("only", options.only, RECIPES)
    for group in groups:
        for seeds, recipe in RECIPES[group]:
            print_recipe_results(recipe, seeds)


if __name__ == "__main__":
    run_command(main)
