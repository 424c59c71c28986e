"""python scripts/graph_tasks.py [only=GROUP,GROUP] [on=test] [seeds=3] [overrides=WORDS]

Node models with their default settings, on the jobs of docs/graphs.md. `on=valid` shows no test figure.
Groups: unseen, twitch, wikipedia, labels, links, citations, reddit, minesweeper, squirrel, dblp.
Real data comes from GNN_ASCEND_DATA."""

from __future__ import annotations

import contextlib
import io
import itertools
import sys
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from benchmarks.measure import data_root
from benchmarks.typed import dblp_settings
from sklearn.linear_model import LogisticRegression

import trainer
from gnn_ascend.errors import require_choice
from gnn_ascend.models.graphsage import GraphSAGE
from ops_ascend.runtime.dgl_import import import_dgl
from trainer.cli.command import run_command
from trainer.cli.overrides import arguments

GROUPS = ("unseen", "twitch", "wikipedia", "labels", "links", "citations", "reddit", "minesweeper", "squirrel", "dblp")


@dataclass
class Arguments:
    only: str = ",".join(GROUPS)
    on: str = "test"
    seeds: int = 3
    overrides: str = ""


class _DglLayer(torch.nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layer, self.graph = import_dgl().nn.SAGEConv(inputs, outputs, "mean"), None

    def forward(self, g: Any, x: torch.Tensor) -> torch.Tensor:
        self.graph = self.graph or g.to_dgl()
        return self.layer(self.graph, x)


class OnDgl(GraphSAGE):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.layers = torch.nn.ModuleList(itertools.starmap(_DglLayer, itertools.pairwise(self.widths)))


@dataclass
class Trial:
    given: Arguments
    seed: int
    folder: str

    def train(self, words: str, **tables: Any) -> tuple[dict[str, float], dict[str, Any]]:
        own = f"seed={self.seed}", f"run_dir={tempfile.mkdtemp(dir=self.folder)}", *self.given.overrides.split()
        result = trainer.train(trainer.configure(*words.split(), *own), tables=tables)
        return result[self.given.on], result

    def _tables(self, name: str) -> dict[str, pd.DataFrame]:
        return {x: pd.read_csv(data_root() / "own" / name / f"{x}.csv") for x in ("nodes", "edges")}

    def unseen(self) -> dict[str, float]:
        nodes, edges = self._tables("computers").values()
        features = scipy.sparse.load_npz(data_root() / "own/computers/features.npz").tocsr()
        new = np.random.default_rng(self.seed).random(len(nodes)) < 0.2
        kept = edges[edges.isin(set(nodes["node"][~new])).all(axis=1)]
        own, result = self.train(
            "model=graphsage dataset=graph", nodes=nodes[~new], edges=kept, features=features[~new]
        )
        if self.given.on == "valid":
            return {"Computers": own["accuracy"]}
        answers = trainer.load_run(result["run_dir"]).predict_nodes(nodes, edges, features)
        return {"Computers, unseen nodes": (answers["label"] == nodes["label"].astype(str))[new].mean()}

    def twitch(self) -> dict[str, float]:
        own, result = self.train("model=graphsage dataset=graph dataset.label=mature", **self._tables("twitch/ENGB"))
        if self.given.on == "valid":
            return {"ENGB": own["accuracy"]}
        run = trainer.load_run(result["run_dir"])
        other = run.on_graph(*self._tables("twitch/PTBR").values(), labelled=True)
        (first, second), scores = (x.predictor.data for x in (run, other)), other.evaluate()
        plain = LogisticRegression(max_iter=1000).fit(first.features[first.train], first.labels[first.train])
        return {
            "ENGB": own["accuracy"],
            "ENGB, logistic regression": plain.score(first.features[first.test], first.labels[first.test]),
            "PTBR": scores["test"]["accuracy"],
            "PTBR, logistic regression": plain.score(second.features, second.labels),
            "PTBR, ENGB's majority class": scores["baseline"]["accuracy"],
        }

    def wikipedia(self) -> dict[str, float]:
        own, _ = self.train("model=graphsage dataset=graph dataset.label=log_traffic", **self._tables("wikipedia"))
        return {"Wikipedia R²": own["r2"]}

    def labels(self) -> dict[str, float]:
        rated, kinds = (
            pd.read_csv(data_root() / "yelp_hin" / name, sep="\t", header=None, dtype=str)
            for name in ("user_business.dat", "business_category.dat")
        )
        edges = pd.DataFrame({"src": "u" + rated[0], "dst": "b" + rated[1]})
        nodes = pd.DataFrame({"node": pd.unique(edges.to_numpy().ravel())})
        nodes["label"] = nodes["node"].map(kinds.groupby("b" + kinds[0])[1].agg("|".join))
        models = {"ours": "", "on DGL's SAGEConv": f"model._target_={__name__}.OnDgl"}
        return {
            f"Yelp micro-F1, {name}": self.train(f"model=graphsage dataset=graph {x}", nodes=nodes, edges=edges)[0][
                "micro_f1"
            ]
            for name, x in models.items()
        }

    def links(self) -> dict[str, float]:
        own, result = self.train("model=graphsage dataset=cora model.objective=links")
        theirs = {f"Adamic-Adar {name}": x for name, x in result["baseline"].items() if self.given.on == "test"}
        other = self.train("model=graphsage dataset=citeseer model.objective=links")[0]["auc"]
        return {f"Cora links, {name}": x for name, x in (own | theirs).items()} | {"Citeseer links, auc": other}

    def _beside_features(self, name: str, words: str, models: str, metric: str) -> dict[str, float]:
        figures = {}
        for model in models.split():
            own, result = self.train(f"model={model} {words}")
            figures[f"{name} {metric}, {model}"] = own[metric]
        alone = {f"{name} {metric}, features alone": result["features_baseline"][metric]}
        return figures | (alone if self.given.on == "test" else {})

    def _own(self, name: str, features: str | None, models: str, metric: str) -> dict[str, float]:
        files = {"nodes": "nodes.csv.gz", "edges": "edges.csv.gz", "features": features}
        words = (f"dataset.{key}={data_root() / 'own' / name / file}" for key, file in files.items() if file)
        return self._beside_features(name, " ".join(["dataset=graph", *words]), models, metric)

    def citations(self) -> dict[str, float]:
        cora, citeseer = (
            self._beside_features(x, f"dataset={x}", "graphsage gcn gat", "accuracy") for x in ("cora", "citeseer")
        )
        return cora | citeseer

    def reddit(self) -> dict[str, float]:
        return self._own("reddit", "features.npy", "graphsage", "auroc")

    def minesweeper(self) -> dict[str, float]:
        return self._own("minesweeper", None, "graphsage gcn gat", "auroc")

    def squirrel(self) -> dict[str, float]:
        return self._own("squirrel", "features.npz", "gcn", "accuracy")

    def dblp(self) -> dict[str, float]:
        return self._beside_features("dblp", " ".join(dblp_settings()), "rgcn", "accuracy")


def main() -> None:
    given = arguments(Arguments, __doc__) if sys.argv[1:] else Arguments()
    require_choice("on", given.on, ("test", "valid"))
    for group in given.only.split(","):
        require_choice("only", group, GROUPS)
    for group in given.only.split(","):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            results = pd.DataFrame(getattr(Trial(given, seed, folder), group)() for seed in range(given.seeds))
        for name, values in results.items():
            print(f"{name}: {values.mean():.4f}  ({' '.join(f'{x:.4f}' for x in values)})", flush=True)


if __name__ == "__main__":
    run_command(main)
