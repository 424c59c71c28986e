"""Benchmarks of each operator's forward and backward pass, and of a DGL layer with our bridge on and off."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from benchmarks.measure import assert_agree, race
from benchmarks.table import Row, speedup_row
from benchmarks.workloads import CPU, computers_overrides, load_dataset, paper_task
from ops_ascend import dgl_bridge
from ops_ascend.runtime.dgl_import import import_dgl

WIDTHS = (16, 64, 100, 256)
MAX_SEGMENT_ROWS = 400_000  # `segment_reduce` takes a dense row for each edge, so it gets only a part of the graph


class _Case(NamedTuple):
    """An operator to time. `call` takes the library (ours or `dgl.ops`), a graph, and operands of those `shapes`."""

    name: str
    call: Callable[..., Tensor]
    shapes: list[tuple[int, ...]]


def _graphs(skewed_nodes: int) -> Iterator[ops.Graph]:
    """Yield Gowalla, Amazon Computers, and a random graph whose largest hub has 7% of the edges at full size."""
    yield paper_task(CPU).model.graph
    yield ops.Graph(*load_dataset("classification", *computers_overrides()).edges.T)
    generator = torch.Generator().manual_seed(0)
    ends = (skewed_nodes * torch.rand(2, 20 * skewed_nodes, generator=generator) ** 4).long()
    src, dst = torch.randperm(skewed_nodes)[ends]
    yield ops.Graph(src, dst, skewed_nodes, skewed_nodes)


def _cases(graph: ops.Graph, width: int) -> list[_Case]:
    degrees = graph.in_degrees().cpu()
    lengths = degrees[degrees.cumsum(0) <= MAX_SEGMENT_ROWS]
    features = (graph.num_src, width)
    edges = graph.num_edges
    heads: list[tuple[int, ...]] = [(graph.num_src, 4, width // 4), (edges, 4, 1)]
    return [
        _Case("copy_u_sum", lambda lib, g, x: lib.gspmm(g, "copy_lhs", "sum", x, None), [features]),
        _Case("u_mul_e_sum", lambda lib, g, x, w: lib.gspmm(g, "mul", "sum", x, w), [features, (edges, 1)]),
        _Case("copy_u_max", lambda lib, g, x: lib.gspmm(g, "copy_lhs", "max", x, None), [features]),
        _Case("u_dot_v", lambda lib, g, x, y: lib.gsddmm(g, "dot", x, y), [features, features]),
        _Case("edge_softmax", lambda lib, g, w: lib.edge_softmax(g, w), [(edges, width // 16, 1)]),
        _Case("batched SpMM", lambda lib, g, x, w: lib.gspmm(g, "mul", "sum", x, w), heads),
        _Case("segment_reduce", lambda lib, g, x: lib.segment_reduce(lengths, x, "sum"), [(int(lengths.sum()), width)]),
    ]


def _time_case(case: _Case, graph: ops.Graph, peer_library: Any, peer_graph: Any, peer_backend: str) -> list[float]:
    """Return our seconds and the peer's for a forward and a backward pass, after checking that they agree."""
    operands = [torch.randn(shape) for shape in case.shapes]
    if case.name == "copy_u_max":  # values must be distinct: in a tie, either winner's gradient would be right
        operands = [operands[0].argsort(0).float()]
    operands = [x.to(graph.device).requires_grad_() for x in operands]
    sample_output = case.call(ops, graph, *operands).detach()
    grad = torch.randn_like(sample_output) * sample_output.isfinite()

    def forward_and_backward(library: Any, g: Any, backend: str) -> list[Tensor]:
        with ops.use_backend(backend):
            out = case.call(library, g, *operands)
        return [out, *torch.autograd.grad(out, operands, grad)]

    ours = partial(forward_and_backward, ops, graph, "auto")
    peer = partial(forward_and_backward, peer_library, peer_graph, peer_backend)
    assert_agree(ours(), peer())
    return race(graph.device, ours, peer, seconds=0.6)


def _mean_row(name: str, timings: list[list[float]], peer_name: str, target: float) -> Row:
    """Return a row of geometric means over pairs of our seconds and the peer's, with the worst pair's speed-up."""
    our_mean = statistics.geometric_mean(ours for ours, _ in timings)
    peer_mean = statistics.geometric_mean(peer for _, peer in timings)
    worst_speedup = min(peer / ours for ours, peer in timings)
    row = speedup_row(name, our_mean, peer_name, peer_mean, target)
    row = row._replace(ratio=f"{row.ratio}, at least {worst_speedup:.2f}x")
    if worst_speedup < 1:
        row = row._replace(target=f"{row.target}, **one is slower**")
    return row


def sparse_operators(device: torch.device, widths: Sequence[int] = WIDTHS, skewed_nodes: int = 50_000) -> Iterator[Row]:
    """Time each sparse operator, forward and backward, beside DGL's on a CPU or plain torch on an accelerator.

    Args:
        device: Where the operators run.
        widths: The numbers of features of a node to time.
        skewed_nodes: The nodes of a generated graph with 20 edges a node. Gowalla and Amazon Computers are timed too.

    Yields:
        A row of the results table for each operator, with geometric means over graphs and widths; then one for all.
    """
    on_cpu = device.type == "cpu"
    timings = defaultdict(list)
    for host_graph in _graphs(skewed_nodes):
        graph = host_graph.to(device)
        if on_cpu:
            peer = (import_dgl().ops, graph.to_dgl().int(), "auto")
        else:
            peer = (ops, graph, "reference")
        for width in widths:
            for case in _cases(graph, width):
                timings[case.name].append(_time_case(case, graph, *peer))
    peer_name = "DGL" if on_cpu else "plain torch"
    for name, pairs in timings.items():
        yield _mean_row(name, pairs, peer_name, 1)
    yield _mean_row("All of them", [pair for pairs in timings.values() for pair in pairs], peer_name, 2)


def layers(
    device: torch.device,
    pdist_shape: tuple[int, int] = (2024, 3000),
    num_nodes: int = 280_000,
    num_edges: int = 2_000_000,
) -> Iterator[Row]:
    """Time DGL's `GATConv` with and without our kernels, and our `pdist` and `aggregate_log_softmax` beside others'.

    Args:
        device: The CPU.
        pdist_shape: The number of points and of features for `pdist`, which is timed beside `torch.pdist`.
        num_nodes: The nodes of the random graph for `aggregate_log_softmax`, which is timed beside DGL and torch.
        num_edges: The edges of that graph.

    Yields:
        Rows of the results table, each with both times and the speed-up.
    """
    yield _bridged_gat_row(device)
    points = torch.randn(pdist_shape)
    for p in (1, 2, torch.inf):
        assert_agree(ops.pdist(points, p), torch.pdist(points, p))
        ours, peer = race(device, partial(ops.pdist, points, p), partial(torch.pdist, points, p))
        yield speedup_row(f"`pdist`, {pdist_shape[0]} x {pdist_shape[1]}, p = {p}", ours, "torch", peer, 1.5)
    yield _fused_aggregation_row(device, num_nodes, num_edges)


def _bridged_gat_row(device: torch.device) -> Row:
    dgl = import_dgl()
    data = load_dataset("classification", *computers_overrides())
    graph = dgl.add_self_loop(ops.Graph(*data.edges.T).to_dgl()).int()
    x = torch.randn(len(data.labels), 64)
    layer = dgl.nn.GATConv(64, 16, 4)
    optimiser = torch.optim.Adam(layer.parameters(), lr=0.0)  # the weights stay, so that steps can be compared

    def step(bridged: bool) -> Any:
        if bridged:
            dgl_bridge.enable()
        else:
            dgl_bridge.disable()
        optimiser.zero_grad()
        out = layer(graph, x)
        out.square().mean().backward()
        optimiser.step()
        return out, layer.fc.weight.grad

    assert_agree(step(True), step(False))
    bridged, stock = race(device, partial(step, True), partial(step, False))
    return speedup_row("A step of DGL's `GATConv`, 4 heads of 16, bridge on", bridged, "bridge off", stock, 1.5)


def _fused_aggregation_row(device: torch.device, num_nodes: int, num_edges: int) -> Row:
    """Compare GCN's normalised sum followed by a log-softmax with the fastest of three peers."""
    dgl = import_dgl()
    src, dst = torch.randint(num_nodes, (2, num_edges))
    graph = ops.Graph(src, dst, num_nodes, num_nodes)
    x = torch.randn(num_nodes, 16, dtype=torch.float64)
    dst_scale = graph.in_degrees().clamp(min=1).double().rsqrt().unsqueeze(1)
    src_scale = graph.out_degrees().clamp(min=1).double().rsqrt().unsqueeze(1)

    dgl_graph = graph.to_dgl().int()
    order = dst.argsort()
    weights = (dst_scale[dst] * src_scale[src])[order, 0]
    columns = src[order].int()
    starts = F.pad(graph.in_degrees().cumsum(0), (1, 0)).int()[:-1]
    indices = torch.stack([dst[order], src[order]])
    matrix = torch.sparse_coo_tensor(indices, weights, (num_nodes, num_nodes), check_invariants=True).to_sparse_csr()
    bag_sums = partial(F.embedding_bag, columns, x, starts, mode="sum", per_sample_weights=weights)
    peers = {
        "DGL": lambda: dgl.ops.copy_u_sum(dgl_graph, x * src_scale).mul_(dst_scale).log_softmax(1),
        "torch CSR": lambda: (matrix @ x).log_softmax(1),
        "`embedding_bag`": lambda: bag_sums().log_softmax(1),
    }
    ours = partial(ops.aggregate_log_softmax, graph, x)
    for peer in peers.values():
        assert_agree(ours(), peer())
    our_seconds, *peer_seconds = race(device, ours, *peers.values())
    best_seconds, best_name = min(zip(peer_seconds, peers, strict=True))
    what = "Aggregation with log-softmax, 280k nodes, 16 classes, fp64"
    return speedup_row(what, our_seconds, f"{best_name}, the fastest of three", best_seconds, 1.5)
