"""Each operator's forward and backward pass, and DGL's own layers with the bridge on and off."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import ops_ascend as ops
from benchmarks.lightgcn import paper_task
from benchmarks.measure import Row, agree, data_root, faster, load, race
from ops_ascend import dgl_bridge
from ops_ascend.runtime.dgl_import import import_dgl

WIDTHS = (16, 64, 100, 256)
SEGMENT_ROWS = 400_000


def computers_settings() -> list[str]:
    files = {"edges": "edges.csv", "nodes": "nodes.csv", "features": "features.npz"}
    return ["dataset=graph", *(f"dataset.{key}={data_root() / 'own/computers' / name}" for key, name in files.items())]


def _graphs() -> Iterator[ops.Graph]:
    yield paper_task(torch.device("cpu")).model.graph
    yield ops.Graph(*load("classification", *computers_settings()).edges.T)
    ends = (50_000 * torch.rand(2, 1_000_000, generator=torch.Generator().manual_seed(0)) ** 4).long()
    src, dst = torch.randperm(50_000)[ends]
    yield ops.Graph(src, dst, 50_000, 50_000)  # its largest hub has 7% of the edges


def _calls(g: ops.Graph, width: int) -> Iterator[tuple[str, Callable[..., Tensor], list[tuple[int, ...]]]]:
    """Names, calls on (library, graph, operands) and the operands' shapes."""
    n, e, degrees = g.num_src, g.num_edges, g.in_degrees().cpu()
    lengths = degrees[degrees.cumsum(0) <= SEGMENT_ROWS]
    yield "copy_u_sum", lambda lib, g, x: lib.gspmm(g, "copy_lhs", "sum", x, None), [(n, width)]
    yield "u_mul_e_sum", lambda lib, g, x, w: lib.gspmm(g, "mul", "sum", x, w), [(n, width), (e, 1)]
    yield "copy_u_max", lambda lib, g, x: lib.gspmm(g, "copy_lhs", "max", x, None), [(n, width)]
    yield "u_dot_v", lambda lib, g, x, y: lib.gsddmm(g, "dot", x, y), [(n, width), (n, width)]
    yield "edge_softmax", lambda lib, g, w: lib.edge_softmax(g, w), [(e, width // 16, 1)]
    yield "batched SpMM", lambda lib, g, x, w: lib.gspmm(g, "mul", "sum", x, w), [(n, 4, width // 4), (e, 4, 1)]
    yield "segment_reduce", lambda lib, g, x: lib.segment_reduce(lengths, x, "sum"), [(int(lengths.sum()), width)]


def _both_ways(
    forward: Callable[..., Tensor], leaves: list[Tensor], grad: Tensor, backend: str = "auto"
) -> list[Tensor]:
    with ops.use_backend(backend):
        out = forward(*leaves)
    return [out, *torch.autograd.grad(out, leaves, grad)]


def rows(device: torch.device) -> Iterator[Row]:
    on_cpu = device.type == "cpu"
    times: dict[str, list[list[float]]] = {}
    for g in (graph.to(device) for graph in _graphs()):
        theirs = (import_dgl().ops, g.to_dgl().int()) if on_cpu else (ops, g)
        for name, call, shapes in (entry for width in WIDTHS for entry in _calls(g, width)):
            leaves = [torch.randn(shape) for shape in shapes]
            if name == "copy_u_max":  # with ties, either winner's gradient would be right
                leaves = [leaves[0].argsort(0).float()]
            leaves = [x.to(device).requires_grad_() for x in leaves]
            out = call(ops, g, *leaves).detach()
            grad = torch.randn_like(out) * out.isfinite()
            ours = partial(_both_ways, partial(call, ops, g), leaves, grad)
            peer = partial(_both_ways, partial(call, *theirs), leaves, grad, "auto" if on_cpu else "reference")
            agree(ours(), peer())
            times.setdefault(name, []).append(race(device, ours, peer, seconds=0.6))
    times["All of them"] = [pair for pairs in times.values() for pair in pairs]
    for name, pairs in times.items():
        ours_mean, peer_mean = map(statistics.geometric_mean, zip(*pairs, strict=True))
        least = min(peer / ours for ours, peer in pairs)
        row = faster(name, ours_mean, "DGL" if on_cpu else "plain torch", peer_mean, 2 if name == "All of them" else 1)
        yield *row[:3], f"{row[3]}, at least {least:.2f}x", row[4] + ", **one is slower**" * (least < 1)


def layers(device: torch.device) -> Iterator[Row]:
    dgl, data = import_dgl(), load("classification", *computers_settings())
    g, x = dgl.add_self_loop(ops.Graph(*data.edges.T).to_dgl()).int(), torch.randn(len(data.labels), 64)
    layer = dgl.nn.GATConv(64, 16, 4)
    optimiser = torch.optim.Adam(layer.parameters(), 0.0)

    def step(bridged: bool) -> Any:
        (dgl_bridge.enable if bridged else dgl_bridge.disable)()
        optimiser.zero_grad()
        out = layer(g, x)
        out.square().mean().backward()
        optimiser.step()
        return out, layer.fc.weight.grad

    agree(step(True), step(False))
    on, off = race(device, partial(step, True), partial(step, False))
    yield faster("A step of DGL's `GATConv`, 4 heads of 16, bridge on", on, "bridge off", off, 1.5)

    points = torch.randn(2024, 3000)
    for p in (1, 2, torch.inf):
        agree(ops.pdist(points, p), torch.pdist(points, p))
        ours, peer = race(device, partial(ops.pdist, points, p), partial(torch.pdist, points, p))
        yield faster(f"`pdist`, 2024 x 3000, p = {p}", ours, "torch", peer, 1.5)
    yield _fused(device)


def _fused(device: torch.device) -> Row:
    n, dgl = 280_000, import_dgl()
    src, dst = torch.randint(n, (2, 2_000_000))
    g, x = ops.Graph(src, dst, n, n), torch.randn(n, 16, dtype=torch.float64)
    here, there = (degrees.clamp(min=1).double().rsqrt().unsqueeze(1) for degrees in (g.in_degrees(), g.out_degrees()))
    theirs = g.to_dgl().int()
    order = dst.argsort()
    weights, columns = (here[dst] * there[src])[order, 0], src[order].int()
    offsets = torch.nn.functional.pad(g.in_degrees().cumsum(0), (1, 0)).int()
    matrix = torch.sparse_coo_tensor(
        torch.stack([dst[order], src[order]]), weights, (n, n), check_invariants=True
    ).to_sparse_csr()
    bag = partial(torch.nn.functional.embedding_bag, columns, x, offsets[:-1], mode="sum", per_sample_weights=weights)
    peers = {
        "DGL": lambda: dgl.ops.copy_u_sum(theirs, x * there).mul_(here).log_softmax(1),
        "torch CSR": lambda: (matrix @ x).log_softmax(1),
        "`embedding_bag`": lambda: bag().log_softmax(1),
    }
    for run in peers.values():
        agree(ops.aggregate_log_softmax(g, x), run())
    ours, *others = race(device, lambda: ops.aggregate_log_softmax(g, x), *peers.values())
    best, name = min(zip(others, peers, strict=True))
    return faster(
        "Aggregation with log-softmax, 280k nodes, 16 classes, fp64", ours, f"{name}, the fastest of three", best, 1.5
    )
