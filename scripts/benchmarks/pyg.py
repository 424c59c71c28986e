"""A training step of PyG's layers: with the bridge, and in stock PyG with an `edge_index` and with a CSR matrix."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.lightgcn import paper_task
from benchmarks.measure import Row, agree, faster, load, race
from benchmarks.operators import computers_settings
from ops_ascend import pyg_bridge

WIDTH, TYPES = 64, 4


def _csr(entries: tuple[Tensor, Tensor], count: int) -> Tensor:
    edges, values = entries
    matrix = torch.sparse_coo_tensor(edges.flip(0), values, (count, count), check_invariants=True)
    return matrix.coalesce().to_sparse_csr()


def _raced(loss_on: Callable[[Tensor], Tensor], leaves: list[Tensor], *graphs: Tensor) -> list[float]:
    """The bridge on the first of `graphs`, then stock PyG on each. They take turns, and switching is not timed."""
    optimiser = torch.optim.Adam(leaves, 1e-4, fused=True)

    def step(graph: Tensor) -> None:
        loss_on(graph).backward()
        optimiser.step()
        optimiser.zero_grad()

    pyg_bridge.enable()
    ours = loss_on(graphs[0])
    pyg_bridge.disable()
    for graph in graphs:
        agree(ours, loss_on(graph))
    turns = []
    for _ in range(2):
        pyg_bridge.enable()
        times = race(graphs[0].device, partial(step, graphs[0]), seconds=0.5)
        pyg_bridge.disable()
        turns.append(times + race(graphs[0].device, *(partial(step, x) for x in graphs), seconds=0, rounds=1))
    return list(map(min, *turns))


def _lightgcn(nn: Any) -> list[float]:
    """The matrix is normalised once beforehand, which is the fastest way."""
    g = paper_task(torch.device("cpu")).model.graph
    edges, table = torch.stack(g.edges()), torch.randn(g.num_src, WIDTH, requires_grad=True)
    rows, layers = torch.randint(g.num_src, (3, 2048)), {torch.strided: nn.LGConv(), torch.sparse_csr: nn.LGConv(False)}

    def loss_on(graph: Tensor) -> Tensor:
        total = h = table
        for _ in range(3):
            total = total + (h := layers[graph.layout](h, graph))
        user, item, negative = total.index_select(0, rows.view(-1)).chunk(3)
        return F.softplus((user * (negative - item)).sum(1) / 16).mean()

    matrix = _csr(nn.conv.gcn_conv.gcn_norm(edges, None, g.num_src, add_self_loops=False), g.num_src)
    return _raced(loss_on, [table], edges, matrix)


def _two_layers(make: Callable[[int], Any], data: Any, kind: str, nn: Any) -> list[float]:
    x, edges, labels = torch.from_numpy(data.features), torch.from_numpy(data.edges).long().T.contiguous(), data.labels
    first, second, head = make(x.shape[1]), make(WIDTH), torch.nn.Linear(WIDTH, 10)
    model = torch.nn.ModuleList([first, second, head])
    more = [edges.sum(0) % TYPES] if kind == "RGCNConv" else []

    def loss_on(graph: Tensor) -> Tensor:
        first.normalize = second.normalize = kind == "GCNConv" and graph is edges
        h = second(first(x, graph, *more).relu(), graph, *more).relu()
        return F.cross_entropy(head(h), torch.from_numpy(labels))

    entries = nn.conv.gcn_conv.gcn_norm(edges) if kind == "GCNConv" else (edges, torch.ones(edges.shape[1]))
    matrices = [] if more else [_csr(entries, len(x))]  # RGCNConv takes none of torch's
    return _raced(loss_on, list(model.parameters()), edges, *matrices)


def rows(device: torch.device) -> Iterator[Row]:
    from torch_geometric import nn

    data = load("classification", "model=gcn", *computers_settings())
    layers: dict[str, Callable[[int], Any]] = {
        "GCNConv": lambda inputs: nn.GCNConv(inputs, WIDTH),
        "SAGEConv": lambda inputs: nn.SAGEConv(inputs, WIDTH),
        "GINConv": lambda inputs: nn.GINConv(torch.nn.Linear(inputs, WIDTH)),
        "GATConv": lambda inputs: nn.GATConv(inputs, 8, WIDTH // 8),
        "RGCNConv": lambda inputs: nn.RGCNConv(inputs, WIDTH, TYPES),
    }
    ratios = []
    for name in ("LGConv", *layers):
        ours, plain, *matrix = _two_layers(layers[name], data, name, nn) if name in layers else _lightgcn(nn)
        ratios.append(plain / ours)
        yield faster(f"A step of PyG's `{name}`, bridge on", ours, "`edge_index`", plain, None)
        yield from (faster("The same", ours, "a CSR matrix", seconds, 1) for seconds in matrix)
    mean = statistics.geometric_mean(ratios)
    yield "The geometric mean over `edge_index`", "", "", f"{mean:.2f}x", "4x" + ", **missed**" * (mean < 4)
