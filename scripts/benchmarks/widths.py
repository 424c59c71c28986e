"""Benchmarks of neighbour sums at many widths, beside two peers and beside the limit that memory sets.

The limit is the time of a kernel that only fetches the same rows.
"""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from benchmarks.measure import Contender, assert_agree, race
from benchmarks.table import Row, speedup_row, verdict
from benchmarks.workloads import load_dataset
from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import even_ranges, prefetch_distance
from ops_ascend.backends.cpu.row_order import PASSES_BEFORE_REORDERING
from ops_ascend.backends.cpu.vector import at, full, load, prefetch, store, unpack
from ops_ascend.runtime.dgl_import import import_dgl

WIDTHS = (1, 4, 20, 48, 64, 100, 256, 512)
FLOATS_PER_CACHE_LINE = 16


def _fetch_rows_kernel(signature: str, width: int, ahead: int) -> Body:
    """Return a kernel that reads one value from each cache line of each gathered row, prefetching `ahead` rows."""

    def body(packed: int, start: int, stop: int) -> None:
        columns, x, out = unpack(packed, signature)
        total = full(out, 0, 1)
        for edge in range(start, stop):
            if ahead:
                prefetch(x, at(columns, min(edge + ahead, stop - 1)) * width, width)
            row = load(x, at(columns, edge) * width + width - 1, 1)
            for lane in range(0, width - 1, FLOATS_PER_CACHE_LINE):
                row = row + load(x, at(columns, edge) * width + lane, 1)
            total = total + row
        store(out, 0, total)  # or the compiler would remove the reads

    return body


class _SumBenchmark:
    """One graph in each library's format. Every contender computes a neighbour sum and the features' gradient."""

    def __init__(self, edges: Tensor, num_nodes: int) -> None:
        # `embedding_bag` needs the edges sorted by destination, and for the gradient by source.
        src, dst = edges[edges[:, 1].argsort(stable=True)].T.contiguous()
        self.order_by_source = src.argsort(stable=True)
        self.graph = ops.Graph(src, dst, num_nodes, num_nodes)
        self.dgl_graph = self.graph.to_dgl().int()
        self.weights = torch.rand(len(src), 1)
        self.forward_ids = src.int()
        self.backward_ids = dst[self.order_by_source].int()
        self.forward_starts = F.pad(self.graph.in_degrees().cumsum(0), (1, 0))[:-1].int()
        self.backward_starts = F.pad(self.graph.out_degrees().cumsum(0), (1, 0))[:-1].int()

    def settle(self) -> None:
        """Use the graph as the start of any training does, until our back end has chosen the order of its rows."""
        for _ in range(PASSES_BEFORE_REORDERING * torch.get_num_threads() + 1):
            self.contenders(64, weighted=False)["ours"]()

    def contenders(self, width: int, weighted: bool) -> dict[str, Contender]:
        """Return the functions to time on new random features, by name: "ours", "limit", then the peers."""
        x = torch.randn(self.graph.num_src, width, requires_grad=True)
        grad = torch.randn(self.graph.num_src, width)
        values = x.detach()
        op = "mul" if weighted else "copy_lhs"
        weights = self.weights if weighted else None

        def with_autograd(library: Any, graph: Any) -> list[Tensor]:
            out = library.gspmm(graph, op, "sum", x, weights)
            return [out, *torch.autograd.grad(out, x, grad)]

        def with_embedding_bag() -> list[Tensor]:
            forward_weights = backward_weights = None
            if weighted:
                forward_weights = self.weights[:, 0]
                backward_weights = forward_weights.index_select(0, self.order_by_source)
            bag = F.embedding_bag
            return [
                bag(self.forward_ids, values, self.forward_starts, mode="sum", per_sample_weights=forward_weights),
                bag(self.backward_ids, grad, self.backward_starts, mode="sum", per_sample_weights=backward_weights),
            ]

        def only_fetch_rows() -> None:
            for ids, table in ((self.forward_ids, values), (self.backward_ids, grad)):
                constants = (width, prefetch_distance(table, width))
                ranges = even_ranges(len(ids), len(ids) * width)
                launch(_fetch_rows_kernel, constants, ranges, ids, table, torch.zeros(1))

        contenders: dict[str, Contender] = {
            "ours": partial(with_autograd, ops, self.graph),
            "limit": only_fetch_rows,
            "embedding_bag": with_embedding_bag,
        }
        if not weighted:  # DGL's weighted sum is several times slower than `embedding_bag`'s
            contenders["DGL"] = partial(with_autograd, import_dgl().ops, self.dgl_graph)
        return contenders

    def speedups(self, device: torch.device, width: int, weighted: bool) -> tuple[float, float]:
        """Return our sum's speed-up over the faster peer, and over the kernel that only fetches rows."""
        contenders = self.contenders(width, weighted)
        assert_agree(contenders["ours"](), contenders["embedding_bag"]())
        ours, limit, *peers = race(device, *contenders.values(), seconds=0.3)
        return min(peers) / ours, limit / ours


def _graphs(random_nodes: int, random_edges: int) -> dict[str, tuple[Tensor, int]]:
    """Return the (edges, 2) edges and the number of nodes of each graph, by its name."""
    data = load_dataset("ranking", "dataset=gowalla")
    pairs = torch.from_numpy(data.train).long() + torch.tensor([0, data.num_users])
    generator = torch.Generator().manual_seed(0)
    return {
        "Gowalla": (torch.cat([pairs, pairs.flip(1)]), data.num_users + data.num_items),
        "a random graph": (torch.randint(random_nodes, (random_edges, 2), generator=generator), random_nodes),
    }


def neighbour_sums(
    device: torch.device, widths: Sequence[int] = WIDTHS, random_nodes: int = 60_000, random_edges: int = 10**6
) -> Iterator[Row]:
    """Time plain and weighted neighbour sums, with their gradients, beside the faster of DGL and `embedding_bag`.

    Args:
        device: The CPU. Each sum runs with one thread and with all threads.
        widths: The numbers of features of a node to time.
        random_nodes: The nodes of a random graph, which is timed after Gowalla's.
        random_edges: The edges of that graph.

    Yields:
        A row of the results table for each graph, thread count and kind of sum, with the speed-up at each width; then
        one for all.
    """
    all_threads = torch.get_num_threads()
    all_speedups: list[float] = []
    for name, (edges, num_nodes) in _graphs(random_nodes, random_edges).items():
        torch.set_num_threads(all_threads)
        benchmark = _SumBenchmark(edges, num_nodes)
        benchmark.settle()
        for threads, weighted in itertools.product(sorted({1, all_threads}), (False, True)):
            torch.set_num_threads(threads)
            speedups = [benchmark.speedups(device, width, weighted) for width in widths]
            over_peer, over_limit = zip(*speedups, strict=True)
            all_speedups += over_peer
            yield Row(
                what=f"{'Weighted sum' if weighted else 'Sum'} on {name}, {threads} threads, widths {widths}",
                ours=f"{statistics.geometric_mean(over_limit):.2f}x against the limit",
                peer="the faster peer",
                ratio=", ".join(f"{speedup:.2f}" for speedup in over_peer),
                target=verdict("1x", min(over_peer) < 1),
            )
    torch.set_num_threads(all_threads)
    mean = statistics.geometric_mean(all_speedups)
    ratio = f"{mean:.2f}x, at least {min(all_speedups):.2f}x"
    yield Row("All of them", peer="the faster peer", ratio=ratio, target=verdict("1.5x", mean < 1.5))


def first_sums(
    device: torch.device, width: int = 48, num_nodes: int = 60_000, num_edges: int = 10**6, calls: int = 20
) -> Iterator[Row]:
    """Time a new random graph's first plain sums with their gradients, beside DGL's, on the CPU.

    Both sides have made one call before, which compiles and converts the graph.

    Yields:
        A row of the results table with the total time of that many `calls`, and one for ten times as many.
    """
    edges = torch.randint(num_nodes, (num_edges, 2), generator=torch.Generator().manual_seed(0))
    contenders = _SumBenchmark(edges, num_nodes).contenders(width, weighted=False)
    seconds: dict[str, list[float]] = {"ours": [], "DGL": []}
    for _ in range(10 * calls + 1):
        for name, durations in seconds.items():
            start = time.perf_counter()
            contenders[name]()
            durations.append(time.perf_counter() - start)
    for count in (calls, 10 * calls):
        ours, peer = (sum(durations[1 : count + 1]) for durations in seconds.values())
        yield speedup_row(f"A random graph's first {count} sums of width {width}", ours, "DGL", peer, 1)
