"""Benchmarks of LightGCN's kernels on Gowalla, at width 64."""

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
from benchmarks.measure import Contender, assert_agree, race
from benchmarks.table import Row, speedup_row
from benchmarks.workloads import PAPER_RECIPE, paper_task
from ops_ascend.runtime.dgl_import import import_dgl
from trainer.training.state import State

# The peers repeat these settings of conf/experiment/lightgcn_paper.yaml.
WIDTH = 64
LAYERS = 3
LEARNING_RATE = 1e-3
L2 = 1e-4

STEPS_PER_CALL = 8
STEP_TARGETS = {"DGL": 3.2, "torch COO": 15}  # the least wanted speed-up over each peer

Hop = Callable[[Tensor], Tensor]  # one layer of propagation, from (nodes, width) to (nodes, width)
TrainStep = Callable[[Any], Tensor]  # trains on a batch, and returns its loss


def kernels(device: torch.device) -> Iterator[Row]:
    """Time our sparse-dense products and a LightGCN training step on Gowalla, beside DGL's and torch's, on `device`.

    Yields:
        Rows of the results table, each with our time, the other implementation's time and the speed-up.
    """
    task = paper_task(device)
    yield from _weighted_spmm_rows(task.model.graph.to(device))
    if device.type == "cpu":
        yield _unweighted_spmm_row(task.model.graph)
    our_seconds, peer_seconds = step_times(task)
    for name, seconds in peer_seconds.items():
        yield speedup_row("A step of the paper's recipe", our_seconds, name, seconds, STEP_TARGETS.get(name))
    yield _half_precision_row(task.model.graph.to(device))


def _normalisation(graph: ops.Graph) -> tuple[Tensor, Tensor]:
    """Return 1 / sqrt(degree) for each node, (nodes, 1), and its product over each edge's ends, (edges,)."""
    src, dst = graph.edges()
    scale = graph.in_degrees().clamp(min=1).float().rsqrt()
    return scale.unsqueeze(1), scale[src] * scale[dst]


def _weighted_spmm_rows(graph: ops.Graph) -> Iterator[Row]:
    device = graph.device
    src, dst = graph.edges()
    _, weights = _normalisation(graph)
    x = torch.randn(graph.num_src, WIDTH, device=device)

    # The peers need the edges sorted by destination, and are fastest with int32 indices.
    order = dst.cpu().argsort(stable=True).to(device)
    offsets = F.pad(graph.in_degrees().cumsum(0), (1, 0))
    starts = offsets[:-1].int()
    columns = src[order].int()
    sorted_weights = weights[order]
    sorted_graph = ops.Graph(src[order].cpu(), dst[order].cpu(), graph.num_src, graph.num_dst).to(device)
    contenders = {
        "sorted": lambda: ops.gspmm(sorted_graph, "mul", "sum", x, sorted_weights.unsqueeze(1)),
        "unsorted": lambda: ops.gspmm(graph, "mul", "sum", x, weights.unsqueeze(1)),
        "bag": lambda: F.embedding_bag(columns, x, starts, mode="sum", per_sample_weights=sorted_weights),
    }
    if device.type == "cuda":
        matrix = torch.sparse_csr_tensor(offsets.int(), columns, sorted_weights, (graph.num_dst, graph.num_src))
        contenders["cuSPARSE"] = lambda: matrix @ x
    first, *others = contenders.values()
    for other in others:
        assert_agree(first(), other())

    seconds = dict(zip(contenders, race(device, first, *others, seconds=6), strict=True))
    bag = ("`embedding_bag`", seconds["bag"])
    yield speedup_row("Weighted SpMM, edges in the peer's order", seconds["sorted"], *bag, 1.2)
    yield speedup_row("Weighted SpMM, edges in the file's order", seconds["unsorted"], *bag, 1.2)
    if device.type == "cuda":
        yield speedup_row("Weighted SpMM", seconds["sorted"], "cuSPARSE", seconds["cuSPARSE"], None)


def _unweighted_spmm_row(graph: ops.Graph) -> Row:
    dgl = import_dgl()
    dgl_graph = graph.to_dgl().int()
    x = torch.randn(graph.num_src, WIDTH)

    def ours() -> Tensor:
        return ops.gspmm(graph, "copy_lhs", "sum", x)

    def peer() -> Tensor:
        return dgl.ops.copy_u_sum(dgl_graph, x)

    assert_agree(ours(), peer())
    our_seconds, peer_seconds = race(graph.device, ours, peer, seconds=6)
    return speedup_row("Unweighted SpMM", our_seconds, "DGL", peer_seconds, 2)


def _half_precision_row(graph: ops.Graph) -> Row:
    x = torch.randn(graph.num_src, WIDTH, device=graph.device, requires_grad=True)
    batch_nodes = torch.arange(0, graph.num_src, 5, device=graph.device)

    def forward_and_backward(half: bool) -> tuple[Tensor, ...]:
        return torch.autograd.grad(ops.propagate(graph, x, LAYERS, batch_nodes, False, half).square().sum(), x)

    half, full = race(graph.device, lambda: forward_and_backward(True), lambda: forward_and_backward(False))
    return speedup_row("Three layers, forward and backward, with `model.half=true`", half, "without", full, None)


def _peer_hops(graph: ops.Graph, fastest_only: bool) -> dict[str, Hop]:
    """Return each peer's layer of normalised propagation on the graph's device, the fastest first."""
    src, dst = graph.edges()
    scale, weights = _normalisation(graph)
    hops: dict[str, Hop] = {}
    if graph.device.type == "cpu":
        dgl = import_dgl()
        dgl_graph = graph.to_dgl().int()
        hops["DGL"] = lambda h: dgl.ops.copy_u_sum(dgl_graph, h * scale) * scale
    else:
        hops["torch `index_add`"] = lambda h: (
            torch.zeros_like(h).index_add_(0, dst, (h * scale).index_select(0, src)) * scale
        )
    if graph.device.type != "npu" and not fastest_only:
        shape = (graph.num_dst, graph.num_src)
        matrix = torch.sparse_coo_tensor(torch.stack([dst, src]), weights, shape, check_invariants=True).coalesce()
        hops["torch COO"] = lambda h: torch.sparse.mm(matrix, h)
    return hops


def _peer_step(model: Any, hop: Hop) -> TrainStep:
    """Return a BPR training step in plain torch, which propagates with `hop` and starts from the model's weights."""
    table = model.embedding.detach().clone().requires_grad_()
    optimiser = torch.optim.AdamW([table], LEARNING_RATE, weight_decay=0, fused=True)

    def step(batch: Any) -> Tensor:
        nodes = model.rows(*batch.samples).T.reshape(-1)  # the users, then the items, then the negatives
        h = table
        total = table
        for _ in range(LAYERS):
            h = hop(h)
            total = total + h
        user, item, negative = (total.index_select(0, nodes) / (LAYERS + 1)).chunk(3)
        loss = F.softplus((user * (negative - item)).sum(1)).mean()
        loss = loss + L2 / 2 * table.index_select(0, nodes).square().sum() / len(user)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def step_times(task: Any, fastest_peer_only: bool = False) -> tuple[float, dict[str, float]]:
    """Time a LightGCN training step with our kernels and with other libraries', after checking that losses agree.

    All sides use our sampler and a fused Adam. Each step's time includes its share of sampling an epoch.

    Args:
        task: The model with its data and device, as `workloads.paper_task` builds it for Gowalla.
        fastest_peer_only: Whether to time only DGL (on an accelerator, `index_add`), and skip torch's COO product.

    Returns:
        Our seconds for a step, and a dict from each other implementation's name to its seconds.
    """
    device = task.world.device
    state = State(task, trainer.configure(*PAPER_RECIPE).train)
    hops = _peer_hops(task.model.graph.to(device), fastest_peer_only)

    def sample_epoch() -> list[Any]:
        return list(task.batches(np.random.default_rng(0)))

    def our_step(batch: Any) -> Tensor:
        loss = task.loss(batch).loss
        loss.backward()
        state.step()
        return loss.detach()

    batches = sample_epoch()
    steps = [our_step, *(_peer_step(task.model, hop) for hop in hops.values())]
    our_losses, *peers_losses = [torch.stack([step(batch) for batch in batches[:3]]) for step in steps]
    for losses in peers_losses:
        assert_agree(our_losses, losses)

    def several_steps(step: TrainStep) -> Contender:
        endless_batches = itertools.cycle(batches)
        return lambda: [step(next(endless_batches)) for _ in range(STEPS_PER_CALL)]

    (sampling_seconds,) = race(device, sample_epoch, seconds=0)
    call_seconds = race(device, *map(several_steps, steps))
    ours, *peers = [seconds / STEPS_PER_CALL + sampling_seconds / len(batches) for seconds in call_seconds]
    return ours, dict(zip(hops, peers, strict=True))
