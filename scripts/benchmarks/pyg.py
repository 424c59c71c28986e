"""Benchmarks of a training step of PyG's layers: on our bridge, and in stock PyG with each of its graph formats."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.measure import assert_agree, race
from benchmarks.table import Row, speedup_row, verdict
from benchmarks.workloads import CPU, computers_overrides, load_dataset, paper_task
from ops_ascend import pyg_bridge

WIDTH = 64
NUM_EDGE_TYPES = 4
NUM_CLASSES = 10  # of Amazon Computers
LAYER_NAMES = ("LGConv", "GCNConv", "SAGEConv", "GINConv", "GATConv", "RGCNConv")


def _csr_adjacency(edge_index: Tensor, weights: Tensor, num_nodes: int) -> Tensor:
    """Return the sparse matrix that PyG takes in place of `edge_index`. It has a row for each destination."""
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), weights, (num_nodes, num_nodes), check_invariants=True)
    return matrix.coalesce().to_sparse_csr()


def _time_steps(loss_on: Callable[[Tensor], Tensor], parameters: list[Tensor], graphs: list[Tensor]) -> list[float]:
    """Return the seconds of a step: with the bridge on the first of `graphs`, then in stock PyG on each of them.

    The two take turns twice, and each keeps its better time. Switching the bridge is not timed.
    """
    edge_index = graphs[0]
    optimiser = torch.optim.Adam(parameters, 1e-4, fused=True)

    def step(graph: Tensor) -> None:
        loss_on(graph).backward()
        optimiser.step()
        optimiser.zero_grad()

    pyg_bridge.enable()
    bridged_loss = loss_on(edge_index)
    pyg_bridge.disable()
    for graph in graphs:
        assert_agree(bridged_loss, loss_on(graph))
    turns = []
    for _ in range(2):
        pyg_bridge.enable()
        bridged = race(edge_index.device, partial(step, edge_index), seconds=0.5)
        pyg_bridge.disable()
        stock = race(edge_index.device, *(partial(step, graph) for graph in graphs), seconds=0, rounds=1)
        turns.append(bridged + stock)
    return [min(first, second) for first, second in zip(*turns, strict=True)]


def _time_lightgcn() -> list[float]:
    """Time three layers of `LGConv` on Gowalla. The CSR matrix is normalised beforehand, which is PyG's fastest way."""
    from torch_geometric import nn

    gowalla = paper_task(CPU).model.graph
    num_nodes = gowalla.num_src
    edge_index = torch.stack(gowalla.edges())
    table = torch.randn(num_nodes, WIDTH, requires_grad=True)
    triples = torch.randint(num_nodes, (3, 2048))
    layer_by_layout = {torch.strided: nn.LGConv(), torch.sparse_csr: nn.LGConv(normalize=False)}

    def loss_on(graph: Tensor) -> Tensor:
        h = table
        total = table
        for _ in range(3):
            h = layer_by_layout[graph.layout](h, graph)
            total = total + h
        user, item, negative = total.index_select(0, triples.view(-1)).chunk(3)
        # Each vector is a sum of 4 terms where LightGCN takes their mean, so a product is 16 times too large.
        return F.softplus((user * (negative - item)).sum(1) / 16).mean()

    normalised_edges, weights = nn.conv.gcn_conv.gcn_norm(edge_index, None, num_nodes, add_self_loops=False)
    return _time_steps(loss_on, [table], [edge_index, _csr_adjacency(normalised_edges, weights, num_nodes)])


def _new_layer(name: str, input_width: int) -> Any:
    from torch_geometric import nn

    if name == "GINConv":
        return nn.GINConv(torch.nn.Linear(input_width, WIDTH))
    if name == "GATConv":
        return nn.GATConv(input_width, 8, heads=WIDTH // 8)
    if name == "RGCNConv":
        return nn.RGCNConv(input_width, WIDTH, NUM_EDGE_TYPES)
    return getattr(nn, name)(input_width, WIDTH)


def _time_classifier(name: str, data: Any) -> list[float]:
    """Time a node classifier with two of the named PyG layers and a linear head."""
    from torch_geometric import nn

    x = torch.from_numpy(data.features)
    edge_index = torch.from_numpy(data.edges).long().T.contiguous()
    first = _new_layer(name, x.shape[1])
    second = _new_layer(name, WIDTH)
    head = torch.nn.Linear(WIDTH, NUM_CLASSES)
    graphs = [edge_index]
    extra_arguments = []
    if name == "RGCNConv":  # which takes edge types, and no sparse matrix of torch's
        extra_arguments.append(edge_index.sum(0) % NUM_EDGE_TYPES)
    elif name == "GCNConv":
        normalised_edges, weights = nn.conv.gcn_conv.gcn_norm(edge_index)
        graphs.append(_csr_adjacency(normalised_edges, weights, len(x)))
    else:
        graphs.append(_csr_adjacency(edge_index, torch.ones(edge_index.shape[1]), len(x)))

    def loss_on(graph: Tensor) -> Tensor:
        # GCN's matrix is already normalised. In `SAGEConv` this flag means an L2 norm, which stays off.
        first.normalize = second.normalize = name == "GCNConv" and graph is edge_index
        h = first(x, graph, *extra_arguments).relu()
        h = second(h, graph, *extra_arguments).relu()
        return F.cross_entropy(head(h), torch.from_numpy(data.labels))

    return _time_steps(loss_on, list(torch.nn.ModuleList([first, second, head]).parameters()), graphs)


def layers(device: torch.device) -> Iterator[Row]:
    """Time a training step of six PyG layers on the CPU, with our kernels patched in and in stock PyG.

    Yields:
        Rows of the results table: each layer's speed-up over stock PyG on an `edge_index` and, where the layer takes
        one, on a CSR matrix. The last row has the geometric mean of the speed-ups on an `edge_index`.
    """
    data = load_dataset("classification", "model=gcn", *computers_overrides())
    speedups = []
    for name in LAYER_NAMES:
        times = _time_lightgcn() if name == "LGConv" else _time_classifier(name, data)
        bridged, on_edge_index, *on_matrix = times
        speedups.append(on_edge_index / bridged)
        yield speedup_row(f"A step of PyG's `{name}`, bridge on", bridged, "`edge_index`", on_edge_index, None)
        if on_matrix:
            yield speedup_row("The same", bridged, "a CSR matrix", on_matrix[0], 1)
    mean = statistics.geometric_mean(speedups)
    yield Row("The geometric mean over `edge_index`", ratio=f"{mean:.2f}x", target=verdict("4x", mean < 4))
