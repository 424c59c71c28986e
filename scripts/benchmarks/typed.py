"""A benchmark of R-GCN on the heterogeneous DBLP graph, beside DGL's two forms of that model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.measure import Contender, assert_agree, race
from benchmarks.table import Row, speedup_row
from benchmarks.workloads import dblp_overrides, task_and_state
from ops_ascend.runtime.dgl_import import import_dgl

PLAIN_RGCN = ("model=rgcn", "model.residual=false", "model.norm=none", "model.layers=3", "model.dropout=0")
Forward = Callable[[Tensor], Tensor]  # from the first layer's inputs for all nodes to the authors' logits


def _rel_graph_conv_model(task: Any) -> tuple[nn.Module, Forward]:
    """Copy our layers into DGL's `RelGraphConv`. The edges are sorted by type, which is that layer's fast path."""
    dgl = import_dgl()
    layers = nn.ModuleList()
    for ours in task.model.layers:
        _, input_width, output_width = ours.weight.shape
        layer = dgl.nn.RelGraphConv(input_width, output_width, ours.relations)
        layer.load_state_dict({"linear_r.W": ours.weight, "loop_weight": ours.loop_weight, "h_bias": ours.h_bias})
        layers.append(layer)
    dgl_graph = task.graph.to_dgl()
    edge_types = task.graph.types.long()

    def forward(h: Tensor) -> Tensor:
        for depth, layer in enumerate(layers):
            if depth:
                h = h.relu()
            h = layer(dgl_graph, h, edge_types, task.graph.weights, presorted=True)
        return h[: len(task.data.node_ids)]

    return layers, forward


def _heterograph(data: Any, node_counts: dict[str, int]) -> Any:
    """Convert our graph, whose node types lie end to end in one range of ids, to a DGL heterograph."""
    node_types = list(node_counts)
    first_ids = np.cumsum([0, *node_counts.values()])
    edges_by_type = {}
    for relation in range(len(data.relations)):
        edges = data.edges[data.edge_types == relation]
        end_types = first_ids.searchsorted(edges[0], "right") - 1  # all of a relation's edges join the same two types
        src, dst = torch.from_numpy(edges - first_ids[end_types]).int().T
        edges_by_type[node_types[end_types[0]], str(relation), node_types[end_types[1]]] = (src, dst)
    return import_dgl().heterograph(edges_by_type, node_counts)


def _hetero_graph_conv_model(task: Any) -> tuple[nn.Module, Forward]:
    """Copy our layers into DGL's `HeteroGraphConv`: a `GraphConv` for each relation, and a linear self-loop."""
    dgl = import_dgl()
    data = task.data
    node_counts = {"author": len(data.node_ids)} | {node_type: len(ids) for node_type, ids in data.other_ids.items()}
    dgl_graph = _heterograph(data, node_counts)
    layers = nn.ModuleList()
    self_loops = nn.ModuleList()
    for ours in task.model.layers:
        convolutions = {}
        for relation, weight in enumerate(ours.weight):
            convolution = dgl.nn.GraphConv(*weight.shape, norm="right", bias=False, allow_zero_in_degree=True)
            convolution.load_state_dict({"weight": weight})
            convolutions[str(relation)] = convolution
        layers.append(dgl.nn.HeteroGraphConv(convolutions))
        self_loop = nn.Linear(*ours.loop_weight.shape)
        self_loop.load_state_dict({"weight": ours.loop_weight.T, "bias": ours.h_bias})
        self_loops.append(self_loop)

    def forward(x: Tensor) -> Tensor:
        h = dict(zip(node_counts, x.split(list(node_counts.values())), strict=True))
        for depth, (layer, self_loop) in enumerate(zip(layers, self_loops, strict=True)):
            if depth:
                h = {node_type: values.relu() for node_type, values in h.items()}
            h = {node_type: sums + self_loop(h[node_type]) for node_type, sums in layer(dgl_graph, h).items()}
        return h["author"]

    return nn.ModuleList([layers, self_loops]), forward


def _peer_epoch(task: Any, layers: nn.Module, forward: Forward) -> Contender:
    """Return a function that trains a peer's layers for an epoch, after checking their logits against our model's."""
    model = task.model
    all_nodes = torch.arange(task.graph.num_src)
    labels = task.labels[: len(task.data.node_ids)]
    model.eval()
    x = model.inputs(task.features, all_nodes)
    assert_agree(model([task.graph] * len(model.layers), x)[: len(labels)], forward(x))
    model.train()
    parameters = itertools.chain(layers.parameters(), model.entry.parameters(), model.other_embedding.parameters())
    optimiser = torch.optim.Adam(parameters, 1e-3, fused=True)

    def epoch() -> None:
        F.cross_entropy(forward(model.inputs(task.features, all_nodes)), labels).backward()
        optimiser.step()
        optimiser.zero_grad()

    return epoch


def rgcn(device: torch.device) -> Iterator[Row]:
    """Time an epoch of R-GCN on DBLP, here and with DGL's `RelGraphConv` and `HeteroGraphConv`, on the CPU.

    DGL's layers start from our layers' weights, and take the first layer's inputs from our model.

    Yields:
        A row of the results table for each of DGL's two layers, with both times and the speed-up.
    """
    task, state = task_and_state(*PLAIN_RGCN, *dblp_overrides())

    def our_epoch() -> None:
        task.loss(next(task.batches(None))).loss.backward()
        state.step()

    peers = {
        "`RelGraphConv`": _peer_epoch(task, *_rel_graph_conv_model(task)),
        "`HeteroGraphConv`": _peer_epoch(task, *_hetero_graph_conv_model(task)),
    }
    our_seconds, *peer_seconds = race(device, our_epoch, *peers.values(), rounds=5)
    for name, seconds in zip(peers, peer_seconds, strict=True):
        yield speedup_row("An epoch of R-GCN on DBLP", our_seconds, f"DGL's {name}", seconds, 2)
