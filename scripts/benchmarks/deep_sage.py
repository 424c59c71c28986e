"""Benchmarks of GraphSAGE with its default settings: on a whole graph, and on one of the size of ogbn-products."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.measure import assert_agree, race
from benchmarks.processes import measure_in_new_process, peak_gigabytes, run_trainer
from benchmarks.table import Row, limit_row, speedup_row
from benchmarks.workloads import task_and_state
from gnn_ascend.models.layers.residual import MOMENTUM
from ops_ascend.runtime.dgl_import import import_dgl
from trainer.parallel.world import World
from trainer.run_folder import RunFolder
from trainer.training.building import build_task
from trainer.training.state import State

# As in ogbn-products.
NUM_FEATURES = 100
NUM_CLASSES = 47
SPLIT_SHARES = {"train": 0.08, "valid": 0.02, "test": 0.9}
SAME_CLASS_SHARE = 0.8  # of the edges
# Source for `measure_in_new_process`.
PREDICT = """
import sys, trainer
def work():
    trainer.load_run(sys.argv[1], "cpu").predict(sys.argv[2])
"""


class _DglResidualSage(torch.nn.Module):
    """Our GraphSAGE's residual layers with the same weights, written with DGL's `SAGEConv` and torch's modules."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        dgl = import_dgl()
        first, last = model.layers[0], model.layers[-1]
        width = first.entry.out_features
        self.dropout = first.dropout
        self.entry = torch.nn.Linear(first.entry.in_features, width)
        self.convolutions = torch.nn.ModuleList(dgl.nn.SAGEConv(width, width, "mean") for _ in model.layers)
        self.norms = torch.nn.ModuleList(torch.nn.BatchNorm1d(width, momentum=MOMENTUM) for _ in model.layers)
        self.head = torch.nn.Linear(width, last.head.out_features)
        self.entry.load_state_dict(first.entry.state_dict())
        self.head.load_state_dict(last.head.state_dict())
        for convolution, layer in zip(self.convolutions, model.layers, strict=True):
            convolution.load_state_dict(layer.convolution.state_dict())

    def forward(self, graphs: list[Any], features: Tensor) -> Tensor:
        """Return the (nodes, classes) log-probabilities, given a DGL graph or block for each layer."""
        h = self.entry(features)
        for graph, convolution, norm in zip(graphs, self.convolutions, self.norms, strict=True):
            update = F.dropout(norm(convolution(graph, h)).relu_(), self.dropout, self.training)
            h = update + (h if len(h) == len(update) else h[: len(update)])
        logits: Tensor = self.head(F.dropout(h, self.dropout, self.training))
        return logits.log_softmax(1)


def _train_epoch(task: Any, state: State) -> None:
    for batch in task.batches(np.random.default_rng(0)):
        task.loss(batch).loss.backward()
        state.step()


def whole_graph(device: torch.device, num_nodes: int = 100_000, num_edges: int = 2_020_000) -> Iterator[Row]:
    """Measure the default GraphSAGE on a generated graph with 64 features, beside the same layers in DGL, on the CPU.

    Yields:
        Rows of the results table: a training step's time, and a whole run's peak memory for each node.
    """
    sizes = (f"dataset.users={num_nodes}", f"dataset.edges={num_edges}", "dataset.features=64")
    overrides = ("model=graphsage", "dataset=power_law", *sizes, "dataset.valid=0.1", "device=cpu")
    task, state = task_and_state(*overrides)
    peer = _DglResidualSage(task.model)
    optimiser = torch.optim.Adam(peer.parameters(), state.settings.lr, fused=True)
    num_layers = len(task.model.layers)
    peer_graphs = [task.graph.to_dgl()] * num_layers
    with torch.no_grad():
        ours = task.model.eval().log_probabilities([task.graph] * num_layers, task.features)
        assert_agree(ours, peer.eval()(peer_graphs, task.features))
    task.model.train()
    peer.train()

    def peer_step() -> None:
        optimiser.zero_grad()
        F.nll_loss(peer(peer_graphs, task.features), task.labels).backward()
        optimiser.step()

    our_seconds, peer_seconds = race(device, lambda: _train_epoch(task, state), peer_step, rounds=7)
    yield speedup_row("A step of the default GraphSAGE on 100k nodes", our_seconds, "DGL", peer_seconds, 2)
    idle = peak_gigabytes(run_trainer("model=graphsage", "train.epochs=5", "device=cpu"))
    peak = peak_gigabytes(run_trainer(*overrides, "train.epochs=5"))
    yield limit_row("A run's peak memory", peak, " GB", None)
    yield limit_row("Above that of a run on the toy set, for each node", 1e6 * (peak - idle) / num_nodes, " kB", 8)


def write_products(folder: Path, num_nodes: int, num_edges: int) -> list[str]:
    """Write a graph like ogbn-products, with skewed degrees and noisy features. Return the overrides that read it."""
    random = np.random.default_rng(0)
    nodes = np.arange(num_nodes)
    labels = nodes % NUM_CLASSES
    splits = pd.Categorical.from_codes(random.choice(3, num_nodes, p=list(SPLIT_SHARES.values())), list(SPLIT_SHARES))
    pd.DataFrame({"node": nodes, "label": labels, "split": splits}).to_parquet(folder / "nodes.parquet")
    features = random.standard_normal((num_nodes, NUM_FEATURES), np.float32)
    features[nodes, labels] += 1
    np.save(folder / "features.npy", features)
    src, dst = (num_nodes * random.random((2, num_edges), np.float32) ** 1.5).astype(np.int32)
    in_same_class = dst - dst % NUM_CLASSES + src % NUM_CLASSES
    dst = np.where(random.random(num_edges, np.float32) < SAME_CLASS_SHARE, in_same_class, dst)
    pd.DataFrame({"src": src % num_nodes, "dst": dst % num_nodes}).to_parquet(folder / "edges.parquet")
    files = {"nodes": "nodes.parquet", "edges": "edges.parquet", "features": "features.npy"}
    return ["dataset=graph", *(f"dataset.{key}={folder / name}" for key, name in files.items())]


def _sampled_epoch_row(device: torch.device, run: RunFolder) -> Row:
    """Time an epoch with a run's sampled model, beside DGL's sampler with the same layers, fan-outs and batches."""
    dgl = import_dgl()
    config = run.config()
    task: Any = build_task(config, run.data(), World(device))
    state = State(task, config.train)
    peer = _DglResidualSage(task.model)
    optimiser = torch.optim.Adam(peer.parameters(), config.train.lr, fused=True)
    peer_graph = task.graph.to_dgl().formats("csc")
    sampler = dgl.dataloading.NeighborSampler(task.model.fanouts)

    def peer_epoch() -> None:
        for nodes in task.train_nodes[torch.randperm(len(task.train_nodes))].tensor_split(task.steps):
            inputs, outputs, blocks = sampler.sample_blocks(peer_graph, nodes.to(peer_graph.idtype))
            optimiser.zero_grad()
            F.nll_loss(peer(blocks, task.features.index_select(0, inputs)), task.labels[outputs]).backward()
            optimiser.step()

    our_seconds, peer_seconds = race(device, lambda: _train_epoch(task, state), peer_epoch, seconds=0, rounds=1)
    return speedup_row(f"An epoch of {task.steps} sampled steps", our_seconds, "DGL", peer_seconds, None)


def products(
    device: torch.device, num_nodes: int = 2_400_000, num_edges: int = 60_000_000, overrides: tuple[str, ...] = ()
) -> Iterator[Row]:
    """Train GraphSAGE for one epoch on files of the size of ogbn-products, with no other setting, and predict.

    Args:
        device: The CPU.
        num_nodes, num_edges: The size of the generated graph. Each edge passes messages both ways.
        overrides: Further settings. A small graph needs `model.fanouts`, since it would be taken whole.

    Yields:
        Rows of the results table: the time and the peak memory of both commands, and an epoch's time beside DGL's.
    """
    with tempfile.TemporaryDirectory() as folder:
        dataset = write_products(Path(folder), num_nodes, num_edges)
        run_dir = f"{folder}/run"
        settings = ("model=graphsage", *dataset, *overrides, "train.epochs=1", "device=cpu")
        result = run_trainer(*settings, run_dir=run_dir, env={"GNN_ASCEND_CACHE": f"{folder}/cache"})
        yield limit_row("2.4M nodes and 60M edges: from files to one epoch's metrics", result["wall"], " s", None)
        yield limit_row("Its peak memory", peak_gigabytes(result), " GB", 12)
        seconds, gigabytes = measure_in_new_process(PREDICT, run_dir, f"{folder}/out.parquet")
        yield limit_row("Predicting for all nodes", seconds, " s", None)
        yield limit_row("Its peak memory", gigabytes, " GB", 12)
        yield _sampled_epoch_row(device, RunFolder(run_dir))
