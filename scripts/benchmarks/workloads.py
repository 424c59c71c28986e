"""The datasets and training tasks that several scripts use."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

import trainer
from gnn_ascend.data.source import Request
from ops_ascend.runtime.cache import cache_folder
from trainer.parallel.world import World
from trainer.training.building import build_task
from trainer.training.prepared import load_data
from trainer.training.state import State

CPU = torch.device("cpu")
PAPER_RECIPE = ("experiment=lightgcn_paper", "dataset=gowalla")


def data_root() -> Path:
    """Return the folder of the real datasets: GNN_ASCEND_DATA, or else the cache of downloads."""
    return Path(trainer.configure().data_root or cache_folder("datasets"))


def _graph_overrides(folder: str, files: dict[str, str]) -> list[str]:
    return ["dataset=graph", *(f"dataset.{key}={data_root() / folder / name}" for key, name in files.items())]


def computers_overrides() -> list[str]:
    """Return the command-line overrides that select the Amazon Computers graph as the dataset."""
    return _graph_overrides("own/computers", {"edges": "edges.csv", "nodes": "nodes.csv", "features": "features.npz"})


def dblp_overrides() -> list[str]:
    """Return the command-line overrides that select the heterogeneous DBLP graph, whose authors have labels."""
    files = {"nodes": "author.csv.gz", "features": "author_features.npz"}
    for node_type in ("author", "conference", "term"):
        files[f"relations.paper-{node_type}"] = f"paper_{node_type}.csv.gz"
    return _graph_overrides("own/dblp", files)


def load_dataset(task: str, *overrides: str) -> Any:
    """Load the dataset that the overrides select, split by seed 0. `task` is ranking, rating or classification."""
    return trainer.configure(*overrides).source().load(Request(task, 0, data_root()))


def task_and_state(*overrides: str) -> tuple[Any, State]:
    """Build what training needs on the CPU, from command-line overrides such as "model=gat".

    Returns:
        The `Task`, which has the model in training mode and gives its batches and loss; and the `State`, which holds
        the optimiser and takes its steps.
    """
    config = trainer.configure(*overrides)
    task = build_task(config, load_data(config, {}), World(CPU))
    return task, State(task, config.train)


def paper_task(device: torch.device) -> Any:
    """Return the `Task` that trains LightGCN on Gowalla with the recipe of the LightGCN paper."""
    return build_task(trainer.configure(*PAPER_RECIPE), load_dataset("ranking", *PAPER_RECIPE), World(device))
