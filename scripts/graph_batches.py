"""python scripts/graph_batches.py [only=nci1,esol] [rounds=5] [overrides=WORDS]

Time a training epoch of the default GINE on whole graphs, beside the same model in stock PyG with its DataLoader.
Both start from the same weights, and must give the same outputs. Only ours also averages its weights.
Real data comes from GNN_ASCEND_DATA."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from benchmarks.command_line import chosen_names, read_options
from benchmarks.measure import assert_agree, race
from benchmarks.workloads import data_root
from torch import Tensor, nn

import trainer
from gnn_ascend.data.graphs import Graphs
from trainer.cli.command import run_command
from trainer.parallel.world import World
from trainer.problems.graphs.task import graphs_per_batch
from trainer.training.building import build_task
from trainer.training.prepared import load_data
from trainer.training.state import State

DATASETS = ("nci1", "esol")


@dataclass
class Arguments:
    """The command line of graph_batches.py.

    Attributes:
        only: the datasets to time, separated by commas.
        rounds: the number of timed epochs of each side.
        overrides: more overrides for our run, separated by spaces. PyG's model follows them.
    """

    only: str = ",".join(DATASETS)
    rounds: int = 5
    overrides: str = ""


class PygNetwork(nn.Module):
    """Our pooled, residual GINE in PyG's layers, with a copy of its weights.

    Args:
        ours: the `PooledNetwork` to copy.
    """

    def __init__(self, ours: Any) -> None:
        from torch_geometric.nn import GINConv, GINEConv

        super().__init__()
        layers = ours.node_model.layers
        self.entry = copy.deepcopy(layers[0].entry)
        self.head = copy.deepcopy(ours.head)
        self.readout = ours.readout
        self.sum_scale = float(ours.sum_scale)
        self.dropout = layers[0].dropout
        self.convolutions = nn.ModuleList()
        self.norms = nn.ModuleList()
        for layer in layers:
            perceptron = copy.deepcopy(layer.convolution.nn)
            if layer.convolution.lin is None:
                convolution = GINConv(perceptron)
            else:
                convolution = GINEConv(perceptron, edge_dim=layer.convolution.lin.in_features)
            convolution.load_state_dict(layer.convolution.state_dict(), strict=False)  # all but PyG's constant `eps`
            self.convolutions.append(convolution)
            self.norms.append(nn.BatchNorm1d(self.entry.out_features))

    def forward(self, batch: Any) -> Tensor:
        """Return the (graphs, outputs) outputs for a PyG `Batch`."""
        from torch_geometric.nn import global_add_pool, global_max_pool, global_mean_pool

        x = self.entry(batch.x)
        edges = (batch.edge_index,) if batch.edge_attr is None else (batch.edge_index, batch.edge_attr)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = x + F.dropout(norm(convolution(x, *edges)).relu(), self.dropout, self.training)
        pools = {"sum": global_add_pool, "mean": global_mean_pool, "max": global_max_pool}
        parts = [pools[name](x, batch.batch) * (self.sum_scale if name == "sum" else 1) for name in self.readout]
        return self.head(torch.cat(parts, 1))


def as_pyg_dataset(data: Graphs, targets: np.ndarray) -> Any:
    """Return the training graphs as an `InMemoryDataset`, which is what PyG's `TUDataset` and `MoleculeNet` are."""
    from torch_geometric.data import Data, InMemoryDataset

    first_nodes = np.append(0, data.sizes.cumsum())
    first_edges = data.edges[:, 1].searchsorted(first_nodes)
    graphs = []
    for index in data.train:
        edges = slice(*first_edges[index : index + 2])
        graph = Data(
            x=torch.tensor(data.features[slice(*first_nodes[index : index + 2])]),
            edge_index=torch.tensor(data.edges[edges].T - first_nodes[index], dtype=torch.int64).contiguous(),
            y=torch.tensor(targets[[index]]),
        )
        if data.edge_features is not None:
            graph.edge_attr = torch.tensor(data.edge_features[edges])
        graphs.append(graph)
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def contenders(name: str, overrides: list[str]) -> tuple[Any, Any]:
    """Return two functions that each train for an epoch on the dataset with that name: ours, and PyG's."""
    from torch_geometric.loader import DataLoader

    files = [f"dataset.{key}={data_root()}/own/{name}/{key}.csv.gz" for key in ("graphs", "nodes", "edges")]
    config = trainer.configure("model=gine", "dataset=graphs", *files, *overrides)
    data: Any = load_data(config, {})
    task: Any = build_task(config, data, World(torch.device("cpu")))
    state = State(task, config.train)
    random = np.random.default_rng(0)

    batch_size = graphs_per_batch(config.train, data)
    dataset = as_pyg_dataset(data, task.evaluator.target.loss_targets(data))
    network = PygNetwork(task.model.trained)
    weight_decay = config.model["graph_l2"] / len(data.train)
    optimiser = torch.optim.Adam(network.parameters(), config.train.lr, weight_decay=weight_decay)
    loader = DataLoader(dataset, batch_size, shuffle=True)
    loss_function = F.cross_entropy if data.has_classes else F.mse_loss

    ours = task.model.trained.eval()(task.evaluator.batches.batch(data.train[:batch_size]))
    assert_agree(ours, network.eval()(next(iter(DataLoader(dataset, batch_size)))))
    task.model.train()
    network.train()

    def our_epoch() -> None:
        for batch in task.batches(random):
            task.loss(batch).loss.backward()
            state.step()

    def pyg_epoch() -> None:
        for batch in loader:
            optimiser.zero_grad()
            loss_function(network(batch), batch.y).backward()
            optimiser.step()

    return our_epoch, pyg_epoch


def main() -> None:
    """Print the median time of an epoch on each dataset for both sides, and their ratio."""
    options = read_options(Arguments, __doc__)
    for name in chosen_names("only", options.only, DATASETS):
        epochs = contenders(name, options.overrides.split())
        ours, theirs = race(torch.device("cpu"), *epochs, seconds=0, rounds=options.rounds)
        print(f"An epoch on {name}: ours {1000 * ours:.0f} ms, PyG {1000 * theirs:.0f} ms, {theirs / ours:.2f}x")


if __name__ == "__main__":
    run_command(main)
