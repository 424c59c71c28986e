"""LightGCN's kernels on Gowalla, at width 64."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
import trainer
from benchmarks.measure import Row, agree, faster, load, race
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.models.lightgcn import LightGCN
from ops_ascend.runtime.dgl_import import import_dgl
from trainer.parallel.world import World
from trainer.problems.task import Task
from trainer.training.building import build_task
from trainer.training.state import State

PAPER = "experiment=lightgcn_paper", "dataset=gowalla"


def paper_task(device: torch.device) -> Task[LightGCN, Interactions, Any]:
    return build_task(trainer.configure(*PAPER), load("ranking", *PAPER), World(device))


def _normalisation(g: ops.Graph) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    (src, dst), scale = g.edges(), g.in_degrees().clamp(min=1).float().rsqrt()
    return src, dst, scale.unsqueeze(1), scale[src] * scale[dst]


def rows(device: torch.device) -> Iterator[Row]:
    task = paper_task(device)
    yield from _spmm(task.model.graph.to(device))
    names, times = step_times(task)
    for name, seconds in zip(names[1:], times[1:], strict=True):
        yield faster("A step of the paper's recipe", times[0], name, seconds, {"DGL": 3.2, "torch COO": 15}.get(name))
    yield _half(task.model.graph.to(device))


def _spmm(g: ops.Graph) -> Iterator[Row]:
    src, dst, _, weights = _normalisation(g)
    x, order = torch.randn(g.num_src, 64, device=g.device), dst.cpu().argsort(stable=True).to(g.device)
    offsets = F.pad(g.in_degrees().cumsum(0), (1, 0))
    columns, starts, sorted_weights = src[order].int(), offsets[:-1].int(), weights[order]
    grouped = ops.Graph(src[order].cpu(), dst[order].cpu(), g.num_src, g.num_dst).to(g.device)
    contenders = [
        lambda: ops.gspmm(grouped, "mul", "sum", x, sorted_weights.unsqueeze(1)),
        lambda: ops.gspmm(g, "mul", "sum", x, weights.unsqueeze(1)),
        lambda: F.embedding_bag(columns, x, starts, mode="sum", per_sample_weights=sorted_weights),
    ]
    if g.device.type == "cuda":
        matrix = torch.sparse_csr_tensor(offsets.int(), columns, sorted_weights, (g.num_dst, g.num_src))
        contenders.append(lambda: matrix @ x)
    for run in contenders[1:]:
        agree(contenders[0](), run())
    times = race(g.device, *contenders, seconds=6)
    yield faster("Weighted SpMM, edges in the peer's order", times[0], "`embedding_bag`", times[2], 1.2)
    yield faster("Weighted SpMM, edges in the file's order", times[1], "`embedding_bag`", times[2], 1.2)
    if g.device.type == "cuda":
        yield faster("Weighted SpMM", times[0], "cuSPARSE", times[3], None)
    if g.device.type == "cpu":
        dgl, theirs = import_dgl(), g.to_dgl().int()
        contenders = [lambda: ops.gspmm(g, "copy_lhs", "sum", x), lambda: dgl.ops.copy_u_sum(theirs, x)]
        agree(*(run() for run in contenders))
        ours, peer = race(g.device, *contenders, seconds=6)
        yield faster("Unweighted SpMM", ours, "DGL", peer, 2)


def _half(g: ops.Graph) -> Row:
    x, rows = (
        torch.randn(g.num_src, 64, device=g.device, requires_grad=True),
        torch.arange(0, g.num_src, 5, device=g.device),
    )

    def both_ways(half: bool) -> tuple[Tensor, ...]:
        return torch.autograd.grad(ops.propagate(g, x, 3, rows, False, half).square().sum(), x)

    half, whole = race(g.device, lambda: both_ways(True), lambda: both_ways(False))
    return faster("Three layers, forward and backward, with `model.half=true`", half, "without", whole, None)


def step_times(task: Task[LightGCN, Interactions, Any], fastest_only: bool = False) -> tuple[list[str], list[float]]:
    """Ours first. All use our sampler and fused Adam; the sampling of an epoch is shared among its steps."""
    g, state = task.model.graph.to(task.world.device), State(task, trainer.configure(*PAPER).train)
    src, dst, scale, weights = _normalisation(g)
    hops: dict[str, Callable[[Tensor], Tensor]] = {}
    if g.device.type == "cpu":
        dgl, theirs = import_dgl(), g.to_dgl().int()
        hops["DGL"] = lambda h: dgl.ops.copy_u_sum(theirs, h * scale) * scale
    else:
        hops["torch `index_add`"] = lambda h: (
            torch.zeros_like(h).index_add_(0, dst, (h * scale).index_select(0, src)) * scale
        )
    if g.device.type != "npu" and not fastest_only:
        matrix = torch.sparse_coo_tensor(
            torch.stack([dst, src]), weights, (g.num_dst, g.num_src), check_invariants=True
        ).coalesce()
        hops["torch COO"] = lambda h: torch.sparse.mm(matrix, h)
    batches = list(task.batches(np.random.default_rng(0)))

    def ours(batch: Any) -> Tensor:
        loss = task.loss(batch).loss
        loss.backward()
        state.step()
        return loss.detach()

    def peer(hop: Callable[[Tensor], Tensor]) -> Callable[[Any], Tensor]:
        table = task.model.embedding.detach().clone().requires_grad_()
        optimiser = torch.optim.AdamW([table], 1e-3, weight_decay=0, fused=True)

        def step(batch: Any) -> Tensor:
            nodes, h, total = task.model.rows(*batch.samples).T.reshape(-1), table, table
            for _ in range(3):
                h = hop(h)
                total = total + h
            user, item, negative = (total.index_select(0, nodes) / 4).chunk(3)
            loss = F.softplus((user * (negative - item)).sum(1)).mean()
            loss = loss + 1e-4 / 2 * table.index_select(0, nodes).square().sum() / len(user)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            return loss.detach()

        return step

    steps = [ours, *map(peer, hops.values())]
    first, *others = (torch.stack([step(batch) for batch in batches[:3]]) for step in steps)
    for losses in others:
        agree(first, losses)

    def eight(step: Callable[[Any], Tensor]) -> Callable[[], Any]:
        source = itertools.cycle(batches)
        return lambda: [step(next(source)) for _ in range(8)]

    (sampling,) = race(g.device, lambda: list(task.batches(np.random.default_rng(0))), seconds=0)
    return ["ours", *hops], [t / 8 + sampling / len(batches) for t in race(g.device, *map(eight, steps))]
