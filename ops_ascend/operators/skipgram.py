"""Skip-gram with negative sampling (Mikolov et al., NeurIPS 2013), computed as message passing.

A *token* is one position in a batch of walks. The training pairs of a batch always form the same graph: each token is
joined to every other token within the window, and to a few slots that hold random nodes. So a step is a dot product on
that graph's edges and a weighted sum in each direction, and it runs wherever the kernels do.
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

MAX_BATCH_TOKENS = 8192  # unless a single walk is longer
MAX_FULL_UPDATES = 4  # if a batch holds a node more often than this, its updates are scaled down to this many in all
NOISE_TABLE_SIZE = 2**22  # the usual number of entries in the table that negatives are drawn from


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
    """Train node embeddings on random walks by skip-gram with negative sampling, as DeepWalk does with word2vec.

    For each node v of a walk and each node c within `window` steps of it, training raises

        log sigmoid(embedding[v] · context[c]) + Σ log sigmoid(-embedding[v] · context[n]) over random nodes n

    The expected gradient is word2vec's: a context at distance d counts (window - d + 1) / window, negatives are drawn
    in proportion to frequency^0.75, and the learning rate falls linearly to 0. Unlike in word2vec, the contexts of one
    position share its negatives, and a batch is applied at once, so on a CPU a seed always gives the same result.

    Args:
        walks: (num_walks, length) int32 or int64 node ids with -1 as padding, as `random_walk` returns them.
        num_nodes: The number of nodes. All ids must be below it.
        dim: The size of an embedding.
        window: The greatest distance between a node and its context, in steps.
        negatives: The number of random nodes for each position of a walk.
        epochs: The number of passes over the walks.
        lr: The learning rate at the start.
        seed: The random seed.

    Returns:
        (num_nodes, dim) float32 embeddings on the device of `walks`. A node that has no context in any walk gets zeros.

    Raises:
        ValueError: If an id is out of range, a size is below 1, or `lr` is not positive and finite.
    """
    if not isinstance(walks, Tensor) or walks.dim() != 2 or walks.dtype not in (torch.int32, torch.int64):
        raise TypeError("walks must be a two-dimensional tensor of int32 or int64 ids")
    sizes = {"num_nodes": num_nodes, "dim": dim, "window": window, "negatives": negatives, "epochs": epochs}
    for name, value in sizes.items():
        if as_count(name, value) == 0:
            raise ValueError(f"{name} must be at least 1")
    if not 0 < lr < math.inf:
        raise ValueError(f"lr must be above 0 and finite, got {lr}")
    check_id_range("walks", walks[walks != -1], num_nodes)

    device = walks.device
    walk_length = walks.shape[1]
    has_pairs = (walks >= 0).sum(1) > 1
    # Shift the ids by one. Row 0 of each table then stands for the padding, and is never updated.
    walks = walks[has_pairs].int() + 1
    if len(walks) == 0:
        return torch.zeros(num_nodes, dim, device=device)
    generator = torch.Generator().manual_seed(key_of(seed, "skip-gram") % 2**63)
    frequencies = torch.bincount(walks.view(-1).cpu(), minlength=num_nodes + 1)
    frequencies[0] = 0
    noise_table = upload(_noise_table(frequencies), device)
    embeddings = (torch.rand(num_nodes + 1, dim, generator=generator) - 0.5) / dim
    embeddings = upload(embeddings * (frequencies > 0).unsqueeze(1), device)

    # With few nodes, batches shrink until the average node appears half of MAX_FULL_UPDATES times in one.
    num_seen_nodes = int((frequencies > 0).sum())
    tokens_per_batch = min(MAX_BATCH_TOKENS, MAX_FULL_UPDATES * num_seen_nodes // 2)
    walks_per_batch = min(len(walks), max(1, tokens_per_batch // walk_length))
    batches_per_epoch = -(-len(walks) // walks_per_batch)  # rounds up
    model = _SkipGramModel(embeddings, walks_per_batch, walk_length, window, negatives)
    for epoch in range(epochs):
        order = upload(torch.randperm(len(walks), generator=generator), device)
        for batch_number, walk_ids in enumerate(order.split(walks_per_batch)):
            tokens = walks.new_zeros(walks_per_batch, walk_length)  # a short last batch is filled with padding
            tokens[: len(walk_ids)] = walks.index_select(0, walk_ids)
            draws = upload(torch.randint(len(noise_table), (tokens.numel(),), generator=generator), device)
            progress = (epoch * batches_per_epoch + batch_number) / (epochs * batches_per_epoch)
            model.step(tokens.view(-1).long(), noise_table.index_select(0, draws).long(), lr * (1 - progress))
    return embeddings[1:]


def _noise_table(frequencies: Tensor) -> Tensor:
    """Build an int32 table of node ids in which each node is repeated in proportion to its frequency^0.75."""
    cumulative = (frequencies.double() ** 0.75).cumsum(0)
    size = max(NOISE_TABLE_SIZE, 4 * len(frequencies))  # at least 4 entries for the average node
    size = min(size, 64 * len(frequencies))  # and at most 64
    midpoints = (torch.arange(size, dtype=torch.float64) + 0.5) * (cumulative[-1] / size)
    return torch.searchsorted(cumulative, midpoints).int()


class _SkipGramModel:
    """The two tables of skip-gram, and the graph of training pairs for batches of one shape.

    The graph's destinations are a batch's tokens. Its sources, the *targets*, are the same tokens followed by as many
    slots for random nodes.

    Attributes:
        embeddings: (num_nodes + 1, dim) each node's vector as the centre of a window. It is updated in place.
        contexts: (num_nodes + 1, dim) each node's vector as a context or as a negative.
        pairs: The graph, with an edge from a target to a token for each training pair.
        window_weights: (num_pairs, 1, 1) a context's weight by its distance, and 0 for a negative.
        labels: (num_pairs, 1, 1) 1 for a context and 0 for a negative.
    """

    def __init__(self, embeddings: Tensor, num_walks: int, walk_length: int, window: int, negatives: int) -> None:
        self.embeddings = embeddings
        self.contexts = torch.zeros_like(embeddings)
        self._occurrences = embeddings.new_zeros(len(embeddings))  # scratch space, all zeros between updates

        # Lay the candidate pairs out as a table: a row for each token, and a column for each shift, then each negative.
        num_tokens = num_walks * walk_length
        window = min(window, walk_length - 1)
        token = torch.arange(num_tokens).unsqueeze(1)
        shift = torch.arange(-window, window + 1)
        place_in_walk = token % walk_length + shift
        is_context = (shift != 0) & (place_in_walk >= 0) & (place_in_walk < walk_length)
        # Neighbouring tokens use different slots, and every slot serves the same number of tokens.
        noise_slots = num_tokens + (token + torch.arange(negatives) * (walk_length + 1)) % num_tokens
        is_pair = torch.cat([is_context, torch.ones_like(noise_slots, dtype=torch.bool)], 1)
        weights = torch.cat([(window + 1 - shift.abs()) / window, torch.zeros(negatives)]).expand(num_tokens, -1)
        targets = torch.cat([token + shift, noise_slots], 1)

        pairs = Graph(targets[is_pair], token.expand_as(is_pair)[is_pair], 2 * num_tokens, num_tokens)
        self.pairs = pairs.to(embeddings.device)
        self.window_weights = upload(weights[is_pair].view(-1, 1, 1), embeddings.device)
        self.labels = (self.window_weights > 0).float()

    def step(self, tokens: Tensor, noise: Tensor, lr: float) -> None:
        """Take one step of gradient ascent on both tables.

        Args:
            tokens: (num_tokens,) the batch's walks, flattened, as int64 rows of the tables. 0 is padding.
            noise: (num_tokens,) the random node in each slot, likewise.
            lr: The learning rate.
        """
        backend = backend_for(tokens.device)
        targets = torch.cat([tokens, noise])
        by_token = self.pairs._adjacency("dst")
        by_target = self.pairs._adjacency("src")
        token_vectors = self.embeddings.index_select(0, tokens).unsqueeze(1)
        target_vectors = self.contexts.index_select(0, targets).unsqueeze(1)

        # A token's contexts share its negatives, so each negative weighs as much as those contexts together. Padding
        # adds nothing to that weight.
        is_node = (targets > 0).float().view(-1, 1, 1)
        context_totals = backend.spmm(by_token, "mul", is_node, self.window_weights, False)
        is_context = self.labels > 0
        negative_weights = context_totals.index_select(0, self.pairs._end("dst"))
        pair_weights = torch.where(is_context, self.window_weights, negative_weights)

        # The derivative of a pair's log-likelihood by its score is label - sigmoid(score).
        scores = backend.sddmm(self.pairs, "dot", target_vectors, "src", token_vectors, "dst")
        errors = (self.labels - scores.sigmoid_()).mul_(pair_weights)
        self._update(self.embeddings, tokens, backend.spmm(by_token, "mul", target_vectors, errors, False), lr)
        self._update(self.contexts, targets, backend.spmm(by_target, "mul", token_vectors, errors, False), lr)

    def _update(self, table: Tensor, rows: Tensor, gradients: Tensor, lr: float) -> None:
        """Add lr * `gradients`, (n, 1, dim), into the (n,) `rows` of `table`, except for padding.

        Updates that are applied at once do not see each other, so those of a row that occurs often are scaled down.
        """
        is_node = (rows > 0).float()
        occurrences = self._occurrences.index_add_(0, rows, is_node).index_select(0, rows)
        assign(self._occurrences, rows, 0)
        scales = is_node * (lr * MAX_FULL_UPDATES) / occurrences.clamp(min=MAX_FULL_UPDATES)
        table.index_add_(0, rows, gradients.squeeze(1).mul_(scales.unsqueeze(1)))
