"""R-GCN on DBLP, beside DGL's two forms of it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.measure import Row, agree, data_root, faster, race, task_of
from ops_ascend.runtime.dgl_import import import_dgl

PLAIN = "model=rgcn", "model.residual=false", "model.norm=none", "model.layers=3", "model.dropout=0"


def dblp_settings() -> list[str]:
    files = {"nodes": "author.csv.gz", "features": "author_features.npz"}
    files |= {f"relations.paper-{kind}": f"paper_{kind}.csv.gz" for kind in ("author", "conference", "term")}
    return ["dataset=graph", *(f"dataset.{key}={data_root() / 'own/dblp' / name}" for key, name in files.items())]


def _one_graph(task: Any) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    """With the edges sorted by type, which is `RelGraphConv`'s fast way."""
    dgl, g, layers = import_dgl(), task.graph, nn.ModuleList()
    for ours in task.model.layers:
        layers.append(layer := dgl.nn.RelGraphConv(*ours.weight.shape[1:], ours.relations))
        layer.load_state_dict({"linear_r.W": ours.weight, "loop_weight": ours.loop_weight, "h_bias": ours.h_bias})
    theirs, types = g.to_dgl(), g.types.long()

    def forward(h: Tensor) -> Tensor:
        for number, layer in enumerate(layers):
            h = layer(theirs, h.relu() if number else h, types, g.weights, presorted=True)
        return h[: len(task.data.node_ids)]

    return layers, forward


def _by_relation(task: Any) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    dgl, data = import_dgl(), task.data
    sizes = {"author": len(data.node_ids)} | {kind: len(ids) for kind, ids in data.other_ids.items()}
    starts, kinds, ends = np.cumsum([0, *sizes.values()]), list(sizes), {}
    for number in range(len(data.relations)):
        edges = data.edges[data.edge_types == number]
        sides = starts.searchsorted(edges[0], "right") - 1
        ends[kinds[sides[0]], str(number), kinds[sides[1]]] = tuple(torch.from_numpy(edges - starts[sides]).int().T)
    theirs, layers, loops = dgl.heterograph(ends, sizes), nn.ModuleList(), nn.ModuleList()
    for ours in task.model.layers:
        parts = {
            str(k): dgl.nn.GraphConv(*x.shape, "right", True, False, None, True) for k, x in enumerate(ours.weight)
        }
        for part, weight in zip(parts.values(), ours.weight, strict=True):
            part.load_state_dict({"weight": weight})
        layers.append(dgl.nn.HeteroGraphConv(parts))
        loops.append(loop := nn.Linear(*ours.loop_weight.shape))
        loop.load_state_dict({"weight": ours.loop_weight.T, "bias": ours.h_bias})

    def forward(x: Tensor) -> Tensor:
        h = dict(zip(kinds, x.split(list(sizes.values())), strict=True))
        for number, (layer, loop) in enumerate(zip(layers, loops, strict=True)):
            h = {kind: rows.relu() if number else rows for kind, rows in h.items()}
            h = {kind: rows + loop(h[kind]) for kind, rows in layer(theirs, h).items()}
        return h["author"]

    return nn.ModuleList([layers, loops]), forward


def rgcn(device: torch.device) -> Iterator[Row]:
    """The peers take the first layer's inputs from our model, and have its layers' weights."""
    task, state = task_of(*PLAIN, *dblp_settings())
    model, everyone = task.model, torch.arange(task.graph.num_src)
    labels = task.labels[: len(task.data.node_ids)]

    def ours() -> None:
        task.loss(next(task.batches(None))).loss.backward()
        state.step()

    def peer(layers: nn.Module, forward: Callable[[Tensor], Tensor]) -> Callable[[], None]:
        x = model.eval().inputs(task.features, everyone)
        agree(model([task.graph] * len(model.layers), x)[: len(labels)], forward(x))
        inputs = model.entry.parameters(), model.other_embedding.parameters()
        optimiser = torch.optim.Adam(itertools.chain(layers.parameters(), *inputs), 1e-3, fused=True)

        def epoch() -> None:
            F.cross_entropy(forward(model.inputs(task.features, everyone)), labels).backward()
            optimiser.step()
            optimiser.zero_grad()

        return epoch

    peers = {"`RelGraphConv`": peer(*_one_graph(task)), "`HeteroGraphConv`": peer(*_by_relation(task))}
    model.train()
    own, *times = race(device, ours, *peers.values(), rounds=5)
    for name, seconds in zip(peers, times, strict=True):
        yield faster("An epoch of R-GCN on DBLP", own, f"DGL's {name}", seconds, 2)
