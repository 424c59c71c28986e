"""Sums at many widths, beside both peers and beside the limit: a kernel that only fetches the same rows."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from benchmarks.measure import Row, agree, load, race
from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import even_ranges, prefetch_distance
from ops_ascend.backends.cpu.vector import at, full, prefetch, store, unpack
from ops_ascend.backends.cpu.vector import load as lanes_at
from ops_ascend.runtime.dgl_import import import_dgl

WIDTHS = (1, 4, 20, 48, 64, 100, 256, 512)


def _touch(signature: str, width: int, ahead: int) -> Body:
    """Reads one value from each cache line of each gathered row, and writes nothing."""

    def body(packed: int, start: int, stop: int) -> None:
        columns, x, out = unpack(packed, signature)
        total = full(out, 0, 1)
        for k in range(start, stop):
            if ahead:
                prefetch(x, at(columns, min(k + ahead, stop - 1)) * width, width)
            row = lanes_at(x, at(columns, k) * width + width - 1, 1)
            for lane in range(0, width - 1, 16):
                row = row + lanes_at(x, at(columns, k) * width + lane, 1)
            total = total + row
        store(out, 0, total)

    return body


def _graphs() -> Iterator[tuple[str, Tensor, Tensor, int]]:
    """Edges are grouped by destination, as `embedding_bag` needs them."""
    data = load("ranking", "dataset=gowalla")
    pairs = torch.from_numpy(data.train).long() + torch.tensor([0, data.num_users])
    graphs = {
        "Gowalla": (torch.cat([pairs, pairs.flip(1)]), data.num_users + data.num_items),
        "a random graph": (torch.randint(60_000, (1_000_000, 2), generator=torch.Generator().manual_seed(0)), 60_000),
    }
    for name, (edges, nodes) in graphs.items():
        src, dst = edges[edges[:, 1].argsort(stable=True)].T.contiguous()
        yield name, src, dst, nodes


class _Sums:
    """Each contender gives the sum and its gradient for the features."""

    def __init__(self, src: Tensor, dst: Tensor, nodes: int) -> None:
        self.g = ops.Graph(src, dst, nodes, nodes)
        self.theirs, self.order, self.weights = self.g.to_dgl().int(), src.argsort(stable=True), torch.rand(len(src), 1)
        starts = (F.pad(x.cumsum(0), (1, 0))[:-1].int() for x in (self.g.in_degrees(), self.g.out_degrees()))
        self.bags = list(zip((src.int(), dst[self.order].int()), starts, strict=True))
        for _ in range(10):  # as in any training, the graph has been used
            self.contenders(64, False)[0]()

    def contenders(self, width: int, weighted: bool) -> list[Callable[[], Any]]:
        """Ours, the limit, then the peers. DGL's weighted sum is several times slower than `embedding_bag`'s."""
        x, grad = torch.randn(self.g.num_src, width, requires_grad=True), torch.randn(self.g.num_src, width)
        op, weights, tables = "mul" if weighted else "copy_lhs", self.weights if weighted else None, (x.detach(), grad)

        def with_autograd(library: Any, g: Any) -> Callable[[], Any]:
            return lambda: (out := library.gspmm(g, op, "sum", x, weights), *torch.autograd.grad(out, x, grad))

        def bag() -> list[Tensor]:
            both = (self.weights[:, 0], self.weights[:, 0].index_select(0, self.order)) if weighted else (None, None)
            parts = zip(self.bags, tables, both, strict=True)
            return [F.embedding_bag(ids, y, starts, mode="sum", per_sample_weights=w) for (ids, starts), y, w in parts]

        def limit() -> None:
            for (ids, _), y in zip(self.bags, tables, strict=True):
                launch(
                    _touch,
                    (width, prefetch_distance(y, width)),
                    even_ranges(len(ids), len(ids) * width),
                    ids,
                    y,
                    torch.zeros(1),
                )

        return [
            with_autograd(ops, self.g),
            limit,
            bag,
            *[with_autograd(import_dgl().ops, self.theirs)] * (not weighted),
        ]


def rows(device: torch.device) -> Iterator[Row]:
    threads, ratios = torch.get_num_threads(), []
    for name, *edges in _graphs():
        sums = _Sums(*edges)  # type: ignore[arg-type]
        for count, weighted in itertools.product(sorted({1, threads}), (False, True)):
            torch.set_num_threads(count)
            peers, limits = [], []
            for width in WIDTHS:
                contenders = sums.contenders(width, weighted)
                agree(contenders[0](), contenders[2]())
                ours, limit, *theirs = race(device, *contenders, seconds=0.3)
                peers.append(min(theirs) / ours)
                limits.append(limit / ours)
            ratios += peers
            what = f"{'Weighted sum' if weighted else 'Sum'} on {name}, {count} threads, widths {WIDTHS}"
            against = ", ".join(f"{x:.2f}" for x in peers)
            yield (
                what,
                f"{statistics.geometric_mean(limits):.2f}x against the limit",
                "the faster peer",
                against,
                "1x" + ", **missed**" * (min(peers) < 1),
            )
    torch.set_num_threads(threads)
    mean = statistics.geometric_mean(ratios)
    yield (
        "All of them",
        "",
        "the faster peer",
        f"{mean:.2f}x, at least {min(ratios):.2f}x",
        "1.5x" + ", **missed**" * (mean < 1.5),
    )
