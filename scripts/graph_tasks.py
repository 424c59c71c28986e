"""python scripts/graph_tasks.py [only=GROUP,GROUP] [on=test] [seeds=3] [overrides=WORDS]

Train node models with their default settings on the jobs of docs/reference/graphs.md, and print their accuracy.
`on=valid` shows no test figure.
Groups: unseen, twitch, wikipedia, labels, links, citations, reddit, minesweeper, squirrel, dblp, aminer, esol, nci1.
nci1 has ten folds with one seed, and takes the longest.
Real data comes from GNN_ASCEND_DATA."""

from __future__ import annotations

import contextlib
import io
import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from benchmarks.accuracy import print_means
from benchmarks.command_line import chosen_names, read_options
from benchmarks.workloads import data_root, dblp_overrides
from sklearn.linear_model import LogisticRegression

import trainer
from gnn_ascend.errors import require_choice
from gnn_ascend.models.graphsage import GraphSAGE
from ops_ascend.runtime.dgl_import import import_dgl
from trainer.cli.command import run_command

# Each is a method of `Trial`.
GROUPS = (
    "unseen", "twitch", "wikipedia", "labels", "links", "citations", "reddit", "minesweeper", "squirrel", "dblp",
    "aminer", "esol", "nci1",
)  # fmt: skip
ONE_SEED = ("nci1",)  # its folds take the place of seeds
SAGE_ON_TABLES = ("model=graphsage", "dataset=graph")
THREE_MODELS = ("graphsage", "gcn", "gat")
Figures = dict[str, float]  # by the name to print


@dataclass
class Arguments:
    """The command line of graph_tasks.py.

    Attributes:
        only: the groups to run, separated by commas.
        on: the split to report, "test" or "valid".
        seeds: the number of seeds to average over.
        overrides: more overrides for every run, separated by spaces.
    """

    only: str = ",".join(GROUPS)
    on: str = "test"
    seeds: int = 3
    overrides: str = ""


class _DglLayer(torch.nn.Module):
    """DGL's `SAGEConv` behind our layers' interface. It converts the first graph that it gets, and keeps that one."""

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        self.layer = import_dgl().nn.SAGEConv(input_width, output_width, "mean")
        self.dgl_graph = None

    def forward(self, graph: Any, x: torch.Tensor) -> torch.Tensor:
        """Return the layer's (nodes, output_width) outputs for the whole graph."""
        if self.dgl_graph is None:
            self.dgl_graph = graph.to_dgl()
        return self.layer(self.dgl_graph, x)


class OnDgl(GraphSAGE):
    """GraphSAGE with DGL's `SAGEConv` layers in place of ours, to compare accuracy under the same trainer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.layers = torch.nn.ModuleList(_DglLayer(*widths) for widths in itertools.pairwise(self.widths))


def _read_graph(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    folder = data_root() / "own" / name
    return pd.read_csv(folder / "nodes.csv"), pd.read_csv(folder / "edges.csv")


def _file_overrides(name: str, features_file: str | None = None) -> list[str]:
    folder = data_root() / "own" / name
    overrides = ["dataset=graph", f"dataset.nodes={folder}/nodes.csv.gz", f"dataset.edges={folder}/edges.csv.gz"]
    if features_file:
        overrides.append(f"dataset.features={folder / features_file}")
    return overrides


def _collection_overrides(name: str) -> list[str]:
    files = [f"dataset.{key}={data_root()}/own/{name}/{key}.csv.gz" for key in ("graphs", "nodes", "edges")]
    return ["model=gine", "dataset=graphs", *files]


@dataclass
class Trial:
    """The accuracy benchmarks of graph models, for one seed.

    Each public method trains models on one job, and returns a dict from a label to print to a metric's value.

    Attributes:
        options: the command line, which gives the split to report and more overrides.
        seed: the random seed of every run.
        folder: where the runs are written.
    """

    options: Arguments
    seed: int
    folder: str

    def _train(self, *overrides: str, **tables: Any) -> tuple[Figures, dict[str, Any]]:
        """Train a run. Return its metrics on the reported split, and the whole result of `trainer.train`."""
        run_dir = tempfile.mkdtemp(dir=self.folder)
        user_overrides = self.options.overrides.split()
        config = trainer.configure(*overrides, f"seed={self.seed}", f"run_dir={run_dir}", *user_overrides)
        result = trainer.train(config, tables=tables)
        return result[self.options.on], result

    def _compare_models(self, name: str, dataset: Sequence[str], models: Sequence[str], metric: str) -> Figures:
        """Return each model's metric on a dataset, and on the test split that of the baseline that sees no edges."""
        figures = {}
        for model in models:
            metrics, result = self._train(f"model={model}", *dataset)
            figures[f"{name} {metric}, {model}"] = metrics[metric]
        if self.options.on == "test":
            figures[f"{name} {metric}, features alone"] = result["features_baseline"][metric]
        return figures

    def unseen(self) -> Figures:
        """Train GraphSAGE on Amazon Computers without a fifth of the nodes, and return its accuracy on those nodes."""
        nodes, edges = _read_graph("computers")
        features = scipy.sparse.load_npz(data_root() / "own/computers/features.npz").tocsr()
        is_new = np.random.default_rng(self.seed).random(len(nodes)) < 0.2
        old_nodes = nodes[~is_new]
        old_edges = edges[edges.isin(set(old_nodes["node"])).all(axis=1)]
        metrics, result = self._train(*SAGE_ON_TABLES, nodes=old_nodes, edges=old_edges, features=features[~is_new])
        if self.options.on == "valid":
            return {"Computers": metrics["accuracy"]}
        predictions = trainer.load_run(result["run_dir"]).predict_nodes(nodes, edges, features)
        is_right = predictions["label"] == nodes["label"]
        return {"Computers, unseen nodes": is_right[is_new].mean()}

    def twitch(self) -> Figures:
        """Train GraphSAGE on Twitch's English graph (ENGB), and test it there and on the Portuguese graph (PTBR).

        Returns:
            Accuracies by a label to print: GraphSAGE's and logistic regression's on both graphs, and that of ENGB's
            majority class on PTBR. With `on=valid` there is only GraphSAGE's on ENGB.
        """
        nodes, edges = _read_graph("twitch/ENGB")
        metrics, result = self._train(*SAGE_ON_TABLES, "dataset.label=mature", nodes=nodes, edges=edges)
        if self.options.on == "valid":
            return {"ENGB": metrics["accuracy"]}
        run = trainer.load_run(result["run_dir"])
        transferred = run.on_graph(*_read_graph("twitch/PTBR"), labelled=True)
        transfer_metrics = transferred.evaluate()
        english = run.predictor.data
        portuguese = transferred.predictor.data
        linear = LogisticRegression(max_iter=1000).fit(english.features[english.train], english.labels[english.train])
        return {
            "ENGB": metrics["accuracy"],
            "ENGB, logistic regression": linear.score(english.features[english.test], english.labels[english.test]),
            "PTBR": transfer_metrics["test"]["accuracy"],
            "PTBR, logistic regression": linear.score(portuguese.features, portuguese.labels),
            "PTBR, ENGB's majority class": transfer_metrics["baseline"]["accuracy"],
        }

    def wikipedia(self) -> Figures:
        """Return the R² of GraphSAGE's regression of the log traffic of Wikipedia pages."""
        nodes, edges = _read_graph("wikipedia")
        metrics, _ = self._train(*SAGE_ON_TABLES, "dataset.label=log_traffic", nodes=nodes, edges=edges)
        return {"Wikipedia R²": metrics["r2"]}

    def labels(self) -> Figures:
        """Return the micro-F1 of predicting Yelp businesses' categories (multi-label), on our layers and on DGL's."""
        folder = data_root() / "yelp_hin"
        ratings = pd.read_csv(folder / "user_business.dat", sep="\t", header=None, dtype=str)
        categories = pd.read_csv(folder / "business_category.dat", sep="\t", header=None, dtype=str)
        # Users and businesses are both numbered from 1, so a prefix keeps their ids apart.
        edges = pd.DataFrame({"src": "u" + ratings[0], "dst": "b" + ratings[1]})
        nodes = pd.DataFrame({"node": pd.unique(edges.to_numpy().ravel())})
        nodes["label"] = nodes["node"].map(categories.groupby("b" + categories[0])[1].agg("|".join))
        ours, _ = self._train(*SAGE_ON_TABLES, nodes=nodes, edges=edges)
        on_dgl, _ = self._train(*SAGE_ON_TABLES, f"model._target_={__name__}.OnDgl", nodes=nodes, edges=edges)
        return {"Yelp micro-F1, ours": ours["micro_f1"], "Yelp micro-F1, on DGL's SAGEConv": on_dgl["micro_f1"]}

    def links(self) -> Figures:
        """Return GraphSAGE's link prediction metrics on Cora, beside Adamic-Adar's, and its AUC on Citeseer."""
        cora, result = self._train("model=graphsage", "dataset=cora", "model.objective=links")
        figures = {f"Cora links, {name}": value for name, value in cora.items()}
        if self.options.on == "test":
            figures |= {f"Cora links, Adamic-Adar {name}": value for name, value in result["baseline"].items()}
        citeseer, _ = self._train("model=graphsage", "dataset=citeseer", "model.objective=links")
        return figures | {"Citeseer links, auc": citeseer["auc"]}

    def citations(self) -> Figures:
        """Return the accuracy of GraphSAGE, GCN and GAT on Cora and Citeseer."""
        figures: Figures = {}
        for name in ("cora", "citeseer"):
            figures |= self._compare_models(name, [f"dataset={name}"], THREE_MODELS, "accuracy")
        return figures

    def reddit(self) -> Figures:
        """Return GraphSAGE's AUROC on the Reddit graph, which has two classes."""
        return self._compare_models("reddit", _file_overrides("reddit", "features.npy"), ["graphsage"], "auroc")

    def minesweeper(self) -> Figures:
        """Return the AUROC of GraphSAGE, GCN and GAT on the Minesweeper graph."""
        return self._compare_models("minesweeper", _file_overrides("minesweeper"), THREE_MODELS, "auroc")

    def squirrel(self) -> Figures:
        """Return GCN's accuracy on the Squirrel graph."""
        return self._compare_models("squirrel", _file_overrides("squirrel", "features.npz"), ["gcn"], "accuracy")

    def dblp(self) -> Figures:
        """Return R-GCN's accuracy on the authors of the heterogeneous DBLP graph."""
        return self._compare_models("dblp", dblp_overrides(), ["rgcn"], "accuracy")

    def aminer(self) -> Figures:
        """Return R-GCN's accuracy on AMiner's papers, which have 20 labels a class, beside label propagation's."""
        folder = data_root() / "own/aminer"
        relations = [f"dataset.relations.paper-{x}={folder}/paper_{x}.csv.gz" for x in ("author", "reference")]
        metrics, result = self._train("model=rgcn", "dataset=graph", f"dataset.nodes={folder}/paper.csv.gz", *relations)
        figures = {"aminer accuracy, rgcn": metrics["accuracy"]}
        if self.options.on == "test":
            figures["aminer accuracy, label propagation"] = result["propagation_baseline"]["accuracy"]
        return figures

    def _on_whole_graphs(self, name: str, metric: str, *overrides: str) -> Figures:
        """Return GINE's metric on a collection of graphs, and on the test split that of the baseline without edges."""
        metrics, result = self._train(*_collection_overrides(name), *overrides)
        figures = {f"{name} {metric}, gine": metrics[metric]}
        if "std" in result:
            figures[f"{name} {metric}, deviation over the folds"] = result["std"][self.options.on][metric]
        if self.options.on == "test":
            figures[f"{name} {metric}, features alone"] = result["features_baseline"][metric]
        return figures

    def esol(self) -> Figures:
        """Return the RMSE of GINE's regression of the solubility of ESOL's molecules."""
        return self._on_whole_graphs("esol", "rmse")

    def nci1(self) -> Figures:
        """Return GINE's mean accuracy over ten folds of NCI1's molecules."""
        return self._on_whole_graphs("nci1", "accuracy", "dataset.folds=10")


def main() -> None:
    """Run the graph benchmarks that the command line's `only=` names, and print each metric's mean over the seeds."""
    options = read_options(Arguments, __doc__)
    require_choice("on", options.on, ("test", "valid"))
    groups = chosen_names("only", options.only, GROUPS)
    for group in groups:
        run_group = getattr(Trial, group)
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            figures = [
                run_group(Trial(options, seed, folder)) for seed in range(1 if group in ONE_SEED else options.seeds)
            ]
        print_means(figures)


if __name__ == "__main__":
    run_command(main)
