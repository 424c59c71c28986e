"""python scripts/side_information.py [only=sparse,cold,herec] [on=test] [seeds=3] [dataset=yelp_hin]

Measure what relations, such as an item's category, add to a recommender: Recall@20, with ratings taken as clicks.
`sparse` compares LightGCN with and without relations. `cold` holds a tenth of the items out (cold start), and ranks
those items among themselves. `herec` compares HERec with and without its fusion of meta-path embeddings.
`on=valid` never sees a test pair. Real data comes from GNN_ASCEND_DATA."""

from __future__ import annotations

import contextlib
import io
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from benchmarks.accuracy import config_for_tables, print_means, recall_per_user, training_tables
from benchmarks.command_line import chosen_names, read_options
from benchmarks.workloads import data_root
from sklearn.feature_extraction.text import TfidfTransformer

import trainer
from gnn_ascend.data.network import Network
from gnn_ascend.data.source import Request
from gnn_ascend.errors import require_choice
from trainer.cli.command import run_command

GROUPS = ("sparse", "cold", "herec")  # each is a method of `Trial`
FEW_CLICKS = 5  # users with fewer training clicks are also reported apart
K = 20


@dataclass
class Arguments:
    """The command line of side_information.py.

    Attributes:
        only: the groups to run, separated by commas.
        on: the split to report, "test" or "valid".
        seeds: the number of seeds to average over. Each seed has its own split.
        dataset: a public dataset that has relations.
    """

    only: str = ",".join(GROUPS)
    on: str = "test"
    seeds: int = 3
    dataset: str = "yelp_hin"


def _binary_matrix(pairs: np.ndarray, num_rows: int, num_columns: int) -> Any:
    return scipy.sparse.csr_array((np.ones(len(pairs)), pairs.T), (num_rows, num_columns))


class Trial:
    """Measurements of what relations, such as an item's category, add to a recommender, on one seed's split.

    Each public method trains models, and returns a dict from a label to print to a Recall@20. The trainer gets the
    split as DataFrames, with the defaults that are tuned for the dataset.

    Args:
        options: the command line, which names the dataset and the split to report.
        seed: the random seed of the split and of every run.
    """

    def __init__(self, options: Arguments, seed: int) -> None:
        on_valid = options.on == "valid"
        self.overrides = [f"dataset={options.dataset}", f"seed={seed}"]
        self.random = np.random.default_rng([seed, on_valid])
        source = trainer.configure(*self.overrides, f"dataset.valid={0.2 if on_valid else 0}").source()
        data = source.load(Request("ranking", seed, data_root(), uses=("relations",)))
        assert isinstance(data, Network)
        self.data = data
        self.metapaths = trainer.configure(*self.overrides).dataset["metapaths"]
        self.train = pd.DataFrame(data.train, columns=["user", "item"])
        self.held_out = pd.DataFrame(data.valid if on_valid else data.test, columns=["user", "item"])

    def _trained_run(self, clicks: pd.DataFrame, *overrides: str, with_relations: bool, **dataset_settings: Any) -> Any:
        relations = {}
        if with_relations:
            for name, pairs in self.data.relations.items():
                relations[name] = pd.DataFrame(pairs, columns=name.split("-"))
        with tempfile.TemporaryDirectory() as folder:
            config = config_for_tables(*self.overrides, *overrides, f"run_dir={folder}/run", **dataset_settings)
            result = trainer.train(config, tables=training_tables(clicks) | {"relations": relations})
            return trainer.load_run(result["run_dir"])

    def sparse(self) -> dict[str, float]:
        """Train LightGCN with and without relations, such as an item's category.

        Returns:
            Each model's Recall@20 by a label to print: for all users, and for those with fewer than `FEW_CLICKS` (5)
            training clicks.
        """
        click_counts = self.train["user"].value_counts()
        figures = {}
        for label, with_relations in (("with relations", True), ("without", False)):
            run = self._trained_run(self.train, with_relations=with_relations)
            recalls = recall_per_user(run.recommend(self.held_out["user"].unique()), self.held_out)
            has_few_clicks = click_counts[recalls.index].to_numpy() < FEW_CLICKS
            figures[f"LightGCN {label}"] = recalls.mean()
            figures[f"LightGCN {label}, under {FEW_CLICKS} clicks"] = recalls[has_few_clicks].mean()
        return figures

    def cold(self) -> dict[str, float]:
        """Hide all clicks on a tenth of the items (cold start), and rank those items among themselves.

        Training knows them only by their relations, such as their category.

        Returns:
            The Recall@20 of LightGCN, of TF-IDF similarity and of chance, by a label to print.
        """
        new_items = np.sort(self.random.permutation(self.data.num_items)[: self.data.num_items // 10])
        clicks = pd.concat([self.train, self.held_out])
        is_new = clicks["item"].isin(new_items)
        train = clicks[~is_new]
        held_out = clicks[is_new]
        held_out = held_out[held_out["user"].isin(train["user"])]
        users = held_out["user"].unique()
        by_lightgcn = self._trained_run(train, with_relations=True).recommend(users, items=new_items)
        by_tf_idf = self._recommend_by_tf_idf(train, users, new_items)
        return {
            "New items: LightGCN": recall_per_user(by_lightgcn, held_out).mean(),
            "New items: TF-IDF": recall_per_user(by_tf_idf, held_out).mean(),
            "New items: chance": K / len(new_items),
        }

    def _recommend_by_tf_idf(self, clicks: pd.DataFrame, users: np.ndarray, candidates: np.ndarray) -> pd.DataFrame:
        """Rank the candidates by their similarity to each user's clicked items. An item's terms are its relations."""
        sizes = self.data.sizes
        terms = []
        for name, pairs in self.data.relations.items():
            item_type, term_type = name.split("-")
            terms.append(_binary_matrix(pairs, sizes[item_type], sizes[term_type]))
        profiles = TfidfTransformer().fit_transform(scipy.sparse.hstack(terms))
        histories = _binary_matrix(clicks.to_numpy(), sizes["user"], sizes["item"])[users]
        scores = (histories @ profiles @ profiles[candidates].T).toarray()
        best = candidates[np.argsort(-scores, kind="stable")[:, :K]]
        return pd.DataFrame({"user": users.repeat(K), "item": best.ravel(), "rank": 0})

    def herec(self) -> dict[str, float]:
        """Return HERec's recall with and without its meta-path embeddings, and that of the most popular items."""
        users = self.held_out["user"].unique()
        figures = {}
        for fusion in ("nonlinear", "none"):
            overrides = ("model=herec", f"model.fusion={fusion}")
            run = self._trained_run(self.train, *overrides, with_relations=True, metapaths=self.metapaths)
            figures[f"HERec, fusion={fusion}"] = recall_per_user(run.recommend(users), self.held_out).mean()
        figures["Most popular"] = recall_per_user(self._recommend_most_popular(users), self.held_out).mean()
        return figures

    def _recommend_most_popular(self, users: np.ndarray) -> pd.DataFrame:
        longest_history = self.train["user"].value_counts().max()
        popular = self.train["item"].value_counts().index[: K + longest_history]  # so that K unseen items remain
        seen = self.train.groupby("user")["item"].agg(set)
        rows = []
        for user in users:
            unseen = popular[~popular.isin(seen[user])]
            rows += [(user, item, 0) for item in unseen[:K]]
        return pd.DataFrame(rows, columns=["user", "item", "rank"])


def main() -> None:
    """Run the measurements that the command line's `only=` names, and print each Recall@20's mean over the seeds."""
    options = read_options(Arguments, __doc__)
    require_choice("on", options.on, ("test", "valid"))
    groups = chosen_names("only", options.only, GROUPS)
    for group in groups:
        run_group = getattr(Trial, group)
        with contextlib.redirect_stdout(io.StringIO()):
            figures = [run_group(Trial(options, seed)) for seed in range(options.seeds)]
        print_means(figures)


if __name__ == "__main__":
    run_command(main)
