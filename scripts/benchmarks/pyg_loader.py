"""A benchmark of sampled GraphSAGE: PyG's loader and layers on our bridge, beside DGL's loader and layers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.measure import assert_agree, race
from benchmarks.table import Row, speedup_row
from benchmarks.workloads import load_dataset
from ops_ascend import pyg_bridge
from ops_ascend.runtime.dgl_import import import_dgl

FANOUTS = [25, 10]  # from the batch's nodes outwards, which is PyG's order and the reverse of DGL's
BATCH_SIZE = 1024
HIDDEN_WIDTH = 128
DROPOUT = 0.5
TARGET = 1.5

PygModel = Callable[[Any, Any, float], Tensor]  # takes the layers, a batch and the dropout; gives the seeds' logits


def _on_needed_nodes(layers: Any, batch: Any, dropout: float) -> Tensor:
    """Compute each layer only for the nodes that the next one reads, as DGL's blocks do."""
    h = batch.x
    for depth, layer in enumerate(layers):
        num_hops = len(layers) - depth
        num_dst = sum(batch.num_sampled_nodes[:num_hops])
        num_edges = sum(batch.num_sampled_edges[:num_hops])
        h = layer((h, h[:num_dst]), batch.edge_index[:, :num_edges])
        if num_hops > 1:
            h = F.dropout(h.relu(), dropout)
    return h


def _on_all_nodes(layers: Any, batch: Any, dropout: float) -> Tensor:
    """Compute both layers for every sampled node, as most of PyG's examples do."""
    first, second = layers
    h = F.dropout(first(batch.x, batch.edge_index).relu(), dropout)
    return second(h, batch.edge_index)[: batch.batch_size]


def _dgl_logits(layers: Any, blocks: list[Any], x: Tensor, dropout: float) -> Tensor:
    first, second = layers
    return second(blocks[1], F.dropout(first(blocks[0], x).relu(), dropout))


def _step(optimiser: torch.optim.Optimizer, logits: Tensor, labels: Tensor) -> None:
    optimiser.zero_grad()
    F.cross_entropy(logits, labels).backward()
    optimiser.step()


def _epochs(num_nodes: int, num_edges: int, num_batches: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """Return two functions that train for an epoch: `pyg_epoch(model, dropout)` and `dgl_epoch(dropout)`.

    The bridge must be on. The models start from the same weights, and are first checked to agree.
    """
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader
    from torch_geometric.nn import SAGEConv

    dgl = import_dgl()
    sizes = (f"dataset.users={num_nodes}", f"dataset.edges={num_edges}")
    dataset = load_dataset("classification", "model=graphsage", "dataset=power_law", *sizes)
    x = torch.from_numpy(dataset.features)
    labels = torch.from_numpy(dataset.labels).long()
    data = Data(x, torch.from_numpy(dataset.edges).long().T.contiguous(), y=labels)
    train_nodes = torch.from_numpy(dataset.train).long()
    train_nodes = train_nodes[torch.randperm(len(train_nodes))[: num_batches * BATCH_SIZE]]
    loader = NeighborLoader(data, FANOUTS, train_nodes, batch_size=BATCH_SIZE, shuffle=True)
    dgl_graph = dgl.graph(tuple(data.edge_index), num_nodes=len(x)).formats("csc")
    dgl_sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1])

    widths = list(itertools.pairwise([x.shape[1], HIDDEN_WIDTH, int(labels.max()) + 1]))
    layers: Any = torch.nn.ModuleList(SAGEConv(*pair) for pair in widths)
    dgl_layers = torch.nn.ModuleList(dgl.nn.SAGEConv(*pair, "mean") for pair in widths)
    for layer, dgl_layer in zip(layers, dgl_layers, strict=True):
        weights = {"fc_neigh.weight": layer.lin_l.weight, "fc_self.weight": layer.lin_r.weight}
        dgl_layer.load_state_dict({**weights, "fc_self.bias": layer.lin_l.bias})
    batch = next(iter(loader))
    subgraph = dgl.graph(tuple(batch.edge_index), num_nodes=batch.num_nodes)
    expected = _dgl_logits(dgl_layers, [subgraph, subgraph], batch.x, 0)[: batch.batch_size]
    assert_agree([_on_needed_nodes(layers, batch, 0), _on_all_nodes(layers, batch, 0)], [expected, expected])

    optimiser = torch.optim.Adam(layers.parameters(), 1e-3, fused=True)
    dgl_optimiser = torch.optim.Adam(dgl_layers.parameters(), 1e-3, fused=True)

    def pyg_epoch(model: PygModel, dropout: float) -> None:
        for batch in loader:
            _step(optimiser, model(layers, batch, dropout), batch.y[: batch.batch_size])

    def dgl_epoch(dropout: float) -> None:
        for nodes in train_nodes[torch.randperm(len(train_nodes))].split(BATCH_SIZE):
            inputs, outputs, blocks = dgl_sampler.sample_blocks(dgl_graph, nodes)
            _step(dgl_optimiser, _dgl_logits(dgl_layers, blocks, x.index_select(0, inputs), dropout), labels[outputs])

    return pyg_epoch, dgl_epoch


def sampled_epoch(
    device: torch.device, num_nodes: int = 10**6, num_edges: int = 20_200_000, num_batches: int = 20
) -> Iterator[Row]:
    """Time an epoch of two `SAGEConv` layers on a generated graph, in PyG with the bridge and in stock DGL, on the CPU.

    Yields:
        Three rows of the results table. In the first two, PyG's model computes the same nodes as DGL's, without and
        with dropout. In the third it computes both layers on every sampled node.
    """
    pyg_bridge.enable()
    try:
        pyg_epoch, dgl_epoch = _epochs(num_nodes, num_edges, num_batches)
        ours, peer, ours_with_dropout, peer_with_dropout, on_all_nodes = race(
            device,
            partial(pyg_epoch, _on_needed_nodes, 0),
            partial(dgl_epoch, 0),
            partial(pyg_epoch, _on_needed_nodes, DROPOUT),
            partial(dgl_epoch, DROPOUT),
            partial(pyg_epoch, _on_all_nodes, 0),
        )
    finally:
        pyg_bridge.disable()
    what = f"{num_nodes:,} nodes: an epoch of PyG's `NeighborLoader` and `SAGEConv`, each layer on the nodes it needs"
    yield speedup_row(what, ours, "DGL", peer, TARGET)
    yield speedup_row("The same, with dropout", ours_with_dropout, "DGL", peer_with_dropout, TARGET)
    yield speedup_row("Both layers on every sampled node, without dropout", on_all_nodes, "DGL", peer, TARGET)
