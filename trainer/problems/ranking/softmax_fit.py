"""Fit the weights of a linear ranking score to short lists of candidates, by a softmax loss."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

L2 = 3e-3  # the penalty on each weight, in units of its feature's spread within a list
LEAST_MODEL_WEIGHT = 0.02  # in those units. The others are stored as multiples of it, so it must not be 0
MAX_ITERATIONS = 200


class Candidates(NamedTuple):
    """Lists of candidate items with their features, best first, for the cases whose list holds a right item.

    Attributes:
        users: (cases,) the index of each case's user.
        features: (cases, candidates, 1 + terms) float32: the model's own score, and then each term of the signals.
        is_padding: (cases, candidates) marks the places that a short list leaves empty.
        gains: (cases, candidates) what each right item is worth, which adds up to about 1 for a perfect list. Others
            have 0.
    """

    users: np.ndarray
    features: np.ndarray
    is_padding: np.ndarray
    gains: np.ndarray

    def first(self, length: int) -> Candidates:
        """Return only the first `length` candidates of each list, for the cases that still have a right item then."""
        kept = self.gains[:, :length].any(1)
        return Candidates(self.users[kept], *(table[kept, :length] for table in self[1:]))


class Fit(NamedTuple):
    """The result of `fit_weights`.

    Attributes:
        weights: (terms,) each term's weight, where the model's own score has the weight 1.
        losses: (cases,) each case's cross-entropy.
    """

    weights: np.ndarray
    losses: np.ndarray


def fit_weights(candidates: Candidates, terms: np.ndarray, least_weights: np.ndarray) -> Fit:
    """Find the weights under which a softmax over each list gives the right items the highest probability.

    Args:
        candidates: the lists.
        terms: (n,) the indices of the terms that may have a weight.
        least_weights: (all terms,) the lowest weight of each term, which may be -inf.

    Returns:
        The weights of all terms, which are 0 outside `terms`, and each case's loss.
    """
    from scipy.optimize import minimize  # slow to import

    num_cases, num_candidates, _ = candidates.features.shape
    features = candidates.features[..., np.append(0, terms + 1)]
    # A bound is relative to the model's weight. With each bounded term at its bound in the model's score, it is 0.
    is_bounded = np.isfinite(least_weights[terms])
    offsets = np.where(is_bounded, least_weights[terms], 0).astype(np.float32)
    features[..., 0] += features[..., 1:] @ offsets

    is_listed = ~candidates.is_padding[..., None]
    features -= (features * is_listed).sum(1, keepdims=True) / is_listed.sum(1, keepdims=True, dtype=np.float32)
    features *= is_listed
    spreads = np.sqrt(np.square(features).sum((0, 1), dtype=np.float64) / is_listed.sum())
    spreads[spreads < 1e-6] = np.inf  # such a term tells no candidates apart, and so gets no weight
    matrix = (features / spreads.astype(np.float32)).reshape(num_cases * num_candidates, -1)
    total_gains = candidates.gains.sum(1, dtype=np.float64)
    padding_logits = np.where(candidates.is_padding, np.float32(-1e30), np.float32(0))
    gains = candidates.gains.astype(np.float32)

    def losses_and_errors(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each case's loss, and its gradient by each candidate's logit."""
        logits = (matrix @ weights.astype(np.float32)).reshape(num_cases, num_candidates) + padding_logits
        logits -= logits.max(1, keepdims=True)
        odds = np.exp(logits)
        sums = odds.sum(1)
        losses = total_gains * np.log(sums) - np.einsum("nc,nc->n", gains, logits)
        odds *= (total_gains / sums).astype(np.float32)[:, None]
        return losses, odds - gains

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        losses, errors = losses_and_errors(weights)
        gradient = errors.ravel() @ matrix / total_gains.sum()
        return losses.sum() / total_gains.sum() + L2 * weights @ weights, gradient + 2 * L2 * weights

    bounds = [(LEAST_MODEL_WEIGHT, None), *((0 if bounded else None, None) for bounded in is_bounded)]
    start = np.append(0.5, np.zeros(len(terms)))
    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-7}
    with threadpool_limits(1, "blas"):  # the products are so small that NumPy's and SciPy's threads only contend
        solution = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    model_weight = solution[0] / (spreads[0] if np.isfinite(spreads[0]) else 1)
    weights = np.zeros(len(least_weights))
    weights[terms] = np.where(np.isfinite(spreads[1:]), solution[1:] / spreads[1:] / model_weight + offsets, 0)
    return Fit(weights, losses_and_errors(solution)[0])
