"""python scripts/side_information.py [only=sparse,cold,herec] [on=test] [seeds=3] [dataset=yelp_hin]

What relations add to a recommender, as Recall@20 with a set's ratings taken as clicks.
`sparse` is LightGCN with and without them. `cold` holds a tenth of the items out whole, and ranks those among
themselves. `herec` is HERec with and without its fusion. `on=valid` never sees a test pair.
Real data comes from GNN_ASCEND_DATA."""

from __future__ import annotations

import contextlib
import io
import sys
import tempfile
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from benchmarks.measure import data_root
from sklearn.feature_extraction.text import TfidfTransformer

import trainer
from gnn_ascend.data.network import Network
from gnn_ascend.data.source import Request
from gnn_ascend.errors import require_choice
from trainer.cli.command import run_command
from trainer.cli.overrides import arguments

FEW = 5  # training clicks
K = 20


@dataclass
class Arguments:
    only: str = "sparse,cold,herec"
    on: str = "test"
    seeds: int = 3
    dataset: str = "yelp_hin"


def _recalls(lists: pd.DataFrame, held: pd.DataFrame) -> pd.Series:
    return held.merge(lists, how="left")["rank"].notna().groupby(held["user"].to_numpy()).mean()


class Trial:
    """One split of the set, given to the trainer as tables, with the set's own defaults."""

    def __init__(self, given: Arguments, seed: int) -> None:
        self.words = [f"dataset={given.dataset}", f"seed={seed}"]
        self.random = np.random.default_rng([seed, given.on == "valid"])
        source = trainer.configure(*self.words, f"dataset.valid={0.2 if given.on == 'valid' else 0}").source()
        data = source.load(Request("ranking", seed, data_root(), uses=("relations",)))
        assert isinstance(data, Network)
        self.data, self.metapaths = data, trainer.configure(*self.words).dataset["metapaths"]
        self.train, self.held = (pd.DataFrame(getattr(data, x), columns=["user", "item"]) for x in ("train", given.on))

    def trained(self, clicks: pd.DataFrame, relations: bool, *words: str) -> Any:
        own = trainer.configure("dataset=interactions", "dataset.valid=0").dataset
        own |= {"metapaths": self.metapaths} if "model=herec" in words else {}
        sides = {name: pd.DataFrame(pairs, columns=name.split("-")) for name, pairs in self.data.relations.items()}
        with tempfile.TemporaryDirectory() as folder:
            config = replace(trainer.configure(*self.words, *words, f"run_dir={folder}/run"), dataset=own)
            # A run needs a test set. One pair of the table itself serves, so that no held-out pair is known to it.
            tables = {"path": clicks[1:], "test_path": clicks[:1], "relations": sides if relations else {}}
            return trainer.load_run(trainer.train(config, tables=tables)["run_dir"])

    def sparse(self) -> dict[str, float]:
        found, counts = {}, self.train["user"].value_counts()
        for label, relations in (("with relations", True), ("without", False)):
            recalls = _recalls(self.trained(self.train, relations).recommend(self.held["user"].unique()), self.held)
            found[f"LightGCN {label}"] = recalls.mean()
            found[f"LightGCN {label}, under {FEW} clicks"] = recalls[counts[recalls.index].to_numpy() < FEW].mean()
        return found

    def cold(self) -> dict[str, float]:
        items = np.sort(self.random.permutation(self.data.num_items)[: self.data.num_items // 10])
        clicks = pd.concat([self.train, self.held])
        kept, held = clicks[~clicks["item"].isin(items)], clicks[clicks["item"].isin(items)]
        held = held[held["user"].isin(kept["user"])]
        users = held["user"].unique()
        ours = self.trained(kept, True).recommend(users, items=items)

        def ones(pairs: np.ndarray, *shape: int) -> Any:
            return scipy.sparse.csr_array((np.ones(len(pairs)), pairs.T), shape)

        sizes = self.data.sizes
        terms = [ones(x, *map(sizes.__getitem__, name.split("-"))) for name, x in self.data.relations.items()]
        profiles = TfidfTransformer().fit_transform(scipy.sparse.hstack(terms))
        scores = (ones(kept.to_numpy(), sizes["user"], sizes["item"])[users] @ profiles @ profiles[items].T).toarray()
        best = items[np.argsort(-scores, kind="stable")[:, :K]]
        matched = pd.DataFrame({"user": users.repeat(K), "item": best.ravel(), "rank": 0})
        found = {"LightGCN": _recalls(ours, held).mean(), "TF-IDF": _recalls(matched, held).mean()}
        return {f"New items: {name}": x for name, x in (found | {"chance": K / len(items)}).items()}

    def herec(self) -> dict[str, float]:
        found, users = {}, self.held["user"].unique()
        for fusion in ("nonlinear", "none"):
            run = self.trained(self.train, True, "model=herec", f"model.fusion={fusion}")
            found[f"HERec, fusion={fusion}"] = _recalls(run.recommend(users), self.held).mean()
        popular = self.train["item"].value_counts().index[: K + self.train["user"].value_counts().max()]
        had = self.train.groupby("user")["item"].agg(set)
        rows = [(user, item, 0) for user in users for item in popular[~popular.isin(had[user])][:K]]
        lists = pd.DataFrame(rows, columns=["user", "item", "rank"])
        return found | {"Most popular": _recalls(lists, self.held).mean()}


def main() -> None:
    given = arguments(Arguments, __doc__) if sys.argv[1:] else Arguments()
    require_choice("on", given.on, ("test", "valid"))
    for group in given.only.split(","):
        require_choice("only", group, ("sparse", "cold", "herec"))
    for group in given.only.split(","):
        with contextlib.redirect_stdout(io.StringIO()):
            results = pd.DataFrame(getattr(Trial(given, seed), group)() for seed in range(given.seeds))
        for name, values in results.items():
            print(f"{name}: {values.mean():.4f}  ({' '.join(f'{x:.4f}' for x in values)})", flush=True)


if __name__ == "__main__":
    run_command(main)
