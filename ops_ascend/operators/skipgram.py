"""Skip-gram with negative sampling (Mikolov et al., NeurIPS 2013), as message passing.

The pairs in a batch of walks always form the same graph: an edge from each position to every other one within
the window, and to a few slots of random nodes. So a step is a dot product on that graph's edges and a weighted
sum each way, and it runs wherever the kernels do.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ops_ascend.backends.choice import backend_for
from ops_ascend.backends.counter import key_of
from ops_ascend.checks import as_count, check_id_range
from ops_ascend.graph.graph import Graph
from ops_ascend.graph.indexing import assign
from ops_ascend.runtime.transfer import upload

TOKENS = 8192  # in a batch, at most
CROWD = 4  # a node that a batch holds more often than this moves no further
NOISE_SLOTS = 2**22


def skip_gram(
    walks: Tensor,
    num_nodes: int,
    dim: int = 64,
    window: int = 5,
    negatives: int = 5,
    epochs: int = 1,
    lr: float = 0.025,
    seed: int = 0,
) -> Tensor:
    """(num_nodes, dim) float32 embeddings, on the device of `walks`. A node with no context gets zeros.

    The expected gradient is word2vec's: a context at distance d counts (window - d + 1) / window, noise follows
    frequency^0.75, and the rate falls linearly to 0. Unlike there, a position's contexts share its negatives,
    and a batch is applied at once, so the result is the same for a seed.

    Args:
        walks: (n, length) ids, with -1 as padding.
    """
    if not isinstance(walks, Tensor) or walks.dim() != 2 or walks.dtype not in (torch.int32, torch.int64):
        raise TypeError("walks must be a two-dimensional tensor of int32 or int64 ids")
    sizes = {"num_nodes": num_nodes, "dim": dim, "window": window, "negatives": negatives, "epochs": epochs}
    for name, value in sizes.items():
        if not as_count(name, value):
            raise ValueError(f"{name} must be at least 1")
    if not 0 < lr < math.inf:
        raise ValueError(f"lr must be above 0 and finite, got {lr}")
    check_id_range("walks", walks[walks != -1], num_nodes)
    device, length = walks.device, walks.shape[1]
    # Row 0 of each table stands for the padding, and never moves.
    walks = walks[(walks >= 0).sum(1) > 1].int() + 1
    if not len(walks):
        return torch.zeros(num_nodes, dim, device=device)
    random = torch.Generator().manual_seed(key_of(seed, "skip-gram") % 2**63)
    counts = torch.bincount(walks.view(-1).cpu(), minlength=num_nodes + 1)
    counts[0] = 0
    noise = upload(_noise_table(counts), device)
    centres = upload((torch.rand(num_nodes + 1, dim, generator=random) - 0.5) / dim * (counts > 0).unsqueeze(1), device)

    per_batch = min(len(walks), max(1, min(TOKENS, CROWD * int((counts > 0).sum()) // 2) // length))
    step = _Step(centres, per_batch, length, window, negatives)
    batches = -(-len(walks) // per_batch)
    for epoch in range(epochs):
        order = upload(torch.randperm(len(walks), generator=random), device)
        for number, chosen in enumerate(order.split(per_batch)):
            tokens = walks.new_zeros(per_batch, length)
            tokens[: len(chosen)] = walks.index_select(0, chosen)
            slots = upload(torch.randint(len(noise), (tokens.numel(),), generator=random), device)
            rate = lr * (1 - (epoch * batches + number) / (epochs * batches))
            step(tokens.view(-1).long(), noise.index_select(0, slots).long(), rate)
    return centres[1:]


def _noise_table(counts: Tensor) -> Tensor:
    """Nodes, each repeated in proportion to its count^0.75."""
    bounds = (counts.double() ** 0.75).cumsum(0)
    slots = min(max(NOISE_SLOTS, 4 * len(counts)), 64 * len(counts))
    return torch.searchsorted(bounds, (torch.arange(slots, dtype=torch.float64) + 0.5) * (bounds[-1] / slots)).int()


class _Step:
    """One step of gradient ascent on `centres`, for batches of one shape."""

    def __init__(self, centres: Tensor, walks: int, length: int, window: int, negatives: int) -> None:
        self.centres, self.contexts = centres, torch.zeros_like(centres)
        self.crowds = centres.new_zeros(len(centres))
        tokens, window = walks * length, min(window, length - 1)
        position, shift = torch.arange(tokens).unsqueeze(1), torch.arange(-window, window + 1)
        inside = (shift != 0) & (position % length + shift >= 0) & (position % length + shift < length)
        # Neighbouring positions use different slots, and every slot serves as many positions.
        slots = tokens + (position + torch.arange(negatives) * (length + 1)) % tokens
        kept = torch.cat([inside, torch.ones_like(slots, dtype=torch.bool)], 1)
        weights = torch.cat([(window + 1 - shift.abs()) / window, torch.zeros(negatives)]).expand(tokens, -1)
        targets = torch.cat([position + shift, slots], 1)
        self.pairs = Graph(targets[kept], position.expand_as(kept)[kept], 2 * tokens, tokens).to(centres.device)
        self.weights = upload(weights[kept].view(-1, 1, 1), centres.device)
        self.labels = (self.weights > 0).float()

    def __call__(self, tokens: Tensor, noise: Tensor, rate: float) -> None:
        g, backend, targets = self.pairs, backend_for(tokens.device), torch.cat([tokens, noise])
        by_centre, by_target = g._adjacency("dst"), g._adjacency("src")
        here, there = (
            self.centres.index_select(0, tokens).unsqueeze(1),
            self.contexts.index_select(0, targets).unsqueeze(1),
        )
        # A negative counts as much as all of its position's contexts. Padding has none, and is none.
        real = (targets > 0).float().view(-1, 1, 1)
        contexts = backend.spmm(by_centre, "mul", real, self.weights, False)
        weights = torch.where(self.labels > 0, self.weights, contexts.index_select(0, g._end("dst")))
        errors = (self.labels - backend.sddmm(g, "dot", there, "src", here, "dst").sigmoid_()).mul_(weights)
        self._move(self.centres, tokens, backend.spmm(by_centre, "mul", there, errors, False), rate)
        self._move(self.contexts, targets, backend.spmm(by_target, "mul", here, errors, False), rate)

    def _move(self, table: Tensor, rows: Tensor, steps: Tensor, rate: float) -> None:
        """Steps taken at once do not see each other, so those of a crowded row are scaled down."""
        real = (rows > 0).float()
        crowds = self.crowds.index_add_(0, rows, real).index_select(0, rows)
        assign(self.crowds, rows, 0)
        scales = real * (rate * CROWD) / crowds.clamp(min=CROWD)
        table.index_add_(0, rows, steps.squeeze(1).mul_(scales.unsqueeze(1)))
