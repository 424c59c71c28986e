"""Spread the training nodes' labels, and a model's predictions, along a graph's edges.

The method is that of Zhou et al. (NeurIPS 2003): from Z = Y, repeat Z = αÂZ + (1 - α)Y. Only the labels of the split
"train" are ever read here, so no label that is scored can reach a prediction.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import scipy.sparse

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.errors import InputError
from trainer.problems.shared.targets.kinds import TargetKind

PROPAGATION_TERMS = ("model", "near_labels", "far_labels", "smoothed_model")
BIAS_PREFIX = "bias_"  # and then a class's name, among the weights of those terms
# The α of the near and of the far labels. The best reach differs widely between graphs, so validation weighs both.
LABEL_DECAYS = [0.5, 0.95]
LABEL_HOPS = 40
PREDICTION_DECAY = 0.8
PREDICTION_HOPS = 10
UNREACHED = 1e-20  # the weight of the training nodes' mean at each node, which decides only where no label arrives
# Above these sizes, times the number of outputs, labels are spread only if the user asks for it.
MAX_NODE_VALUES = 2**25
MAX_EDGE_VALUES = 2**29


def require_known_weights(weights: Mapping[str, float]) -> None:
    """Raise InputError if `model.propagation_weights` has a name that is neither a term's nor a bias's."""
    for name in weights:
        if name not in PROPAGATION_TERMS and not name.startswith(BIAS_PREFIX):
            names = ", ".join(PROPAGATION_TERMS)
            raise InputError(f"model.propagation_weights has {name!r}; its keys are {names} and {BIAS_PREFIX}CLASS")


def is_affordable(data: Nodes) -> bool:
    """Return whether spreading labels over this graph is cheap beside training on it."""
    return data.num_nodes * data.outputs <= MAX_NODE_VALUES and len(data.edges) * data.outputs <= MAX_EDGE_VALUES


class LabelPropagation:
    """Propagates over one graph, on the host. Nodes of other types and edges of all types pass values on alike.

    Args:
        data: the graph, whose training nodes give the labels.
        target: the type of target, with the statistics of the graph that the model was trained on.
    """

    def __init__(self, data: Nodes, target: TargetKind) -> None:
        self.data = data
        self.target = target
        self._known = target.as_expected(target.truth(data)[data.train])

    @cached_property
    def _adjacency(self) -> scipy.sparse.csr_array:
        """The matrix Â = D_in^-1/2 A D_out^-1/2 without self-loops, with a row for each destination."""
        data = self.data
        src, dst = data.edges.T
        weights = np.ones(len(src), np.float32) if data.weights is None else data.weights.astype(np.float32)
        weights[src == dst] = 0
        for ends, degrees in [(ends, np.bincount(ends, weights)) for ends in (src, dst)]:
            weights *= np.divide(1, np.sqrt(degrees), out=np.zeros(len(degrees), np.float32), where=degrees > 0)[ends]
        return scipy.sparse.csr_array((weights, (dst, src)), (data.num_nodes, data.num_nodes))

    def _spread(self, values: np.ndarray, nodes: np.ndarray, decays: list[float], hops: int) -> list[np.ndarray]:
        """Return, for each decay α, the (nodes to predict, width) result of spreading `values` from those `nodes`."""
        # The rounds unroll to a sum over the powers of Â, so that one sequence of products serves every decay.
        count = len(self.data.node_ids)
        current = np.zeros((self.data.num_nodes, values.shape[1]), np.float32)
        current[nodes] = values
        totals = [(1 - decay) * current[:count] for decay in decays]
        for hop in range(1, hops + 1):
            current = self._adjacency @ current
            for total, decay in zip(totals, decays, strict=True):
                total += (1 if hop == hops else 1 - decay) * decay**hop * current[:count]
        return totals

    def _weighted_means(
        self, values: np.ndarray, nodes: np.ndarray, decays: list[float], hops: int
    ) -> list[np.ndarray]:
        """Spread `values`, and divide by the weight that reaches each node, so that its degree drops out."""
        prior = self.target.expected(self.target.prior_logits())
        means = []
        for totals in self._spread(np.column_stack([values, np.ones(len(values))]), nodes, decays, hops):
            means.append((totals[:, :-1] + UNREACHED * prior) / (totals[:, -1:] + UNREACHED))
        return means

    @cached_property
    def label_estimates(self) -> list[np.ndarray]:
        """For each of the `LABEL_DECAYS`, every node's probabilities or value, from the training labels alone."""
        if self.target.kind != "class":
            return self._weighted_means(self._known, self.data.train, LABEL_DECAYS, LABEL_HOPS)
        prior = self.target.expected(self.target.prior_logits())
        estimates = []
        for masses in self._spread(self._known, self.data.train, LABEL_DECAYS, LABEL_HOPS):
            # Every class gets the same total, so that one with many or well-connected nodes does not flood the graph.
            masses = masses / masses.sum(0).clip(min=UNREACHED) + UNREACHED * prior
            estimates.append((masses / masses.sum(1, keepdims=True)).astype(np.float32))
        return estimates

    def terms(self, outputs: np.ndarray) -> np.ndarray:
        """Return the (terms, nodes, outputs) logits to blend, from the model's (nodes, outputs) outputs for all.

        The last term is the smoothing step of Huang et al. (ICLR 2021): it spreads the model's predictions, with the
        true labels in the place of those for the training nodes.
        """
        target = self.target
        logits = target.to_logits(outputs)
        guesses = target.expected(logits)
        guesses[self.data.train] = self._known
        (smoothed,) = self._weighted_means(guesses, np.arange(len(guesses)), [PREDICTION_DECAY], PREDICTION_HOPS)
        estimates = [*self.label_estimates, smoothed]
        return np.stack([logits, *map(target.logits_of_expected, estimates)], dtype=np.float32)


def name_weights(weights: np.ndarray, biases: np.ndarray, target: TargetKind) -> dict[str, float]:
    """Return the (terms,) weights and the (outputs,) biases by name, as `model.propagation_weights` holds them."""
    names = [*PROPAGATION_TERMS, *_bias_names(target)]
    return {name: float(f"{value:.4g}") for name, value in zip(names, [*weights, *biases], strict=True)}


def blend(terms: np.ndarray, weights: Mapping[str, float], target: TargetKind) -> np.ndarray:
    """Return the weighted sum of (terms, nodes, outputs) logits, in the form of a model's outputs.

    Args:
        weights: the result of `name_weights`. A name that it lacks, such as a new class's in a refit, counts as 0.
    """
    logits = np.array([weights.get(name, 0.0) for name in _bias_names(target)], np.float32)
    for name, term in zip(PROPAGATION_TERMS, terms, strict=True):
        if weights.get(name):  # 0 times a log-probability of -inf would be NaN
            logits = logits + weights[name] * term
    return target.from_logits(np.broadcast_to(logits, terms.shape[1:]))


def _bias_names(target: TargetKind) -> list[str]:
    names = ["value"] if target.kind == "number" else target.classes
    return [f"{BIAS_PREFIX}{name}" for name in names]
