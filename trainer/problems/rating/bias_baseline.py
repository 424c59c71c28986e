"""The trivial rating model: a global mean, and a ridge-penalised bias for each user and item."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.splits import random_share

RIDGES = (0.5, 1, 2, 3, 5, 7, 10, 15, 25, 50)
SWEEPS = 25


def fit(pairs: np.ndarray, values: np.ndarray, ridge: float, sizes: np.ndarray) -> tuple[float, list[np.ndarray]]:
    """The mean, and the biases of that many users and items, by alternating least squares."""
    sides, mean = [np.ascontiguousarray(side, np.intp) for side in pairs.T], values.mean(dtype=np.float64)
    counts = [np.bincount(side, minlength=size) + ridge for side, size in zip(sides, sizes, strict=True)]
    biases = [np.zeros(size) for size in sizes]
    for this in (1, 0) * SWEEPS:
        biases[this] = (
            np.bincount(sides[this], values - mean - biases[1 - this][sides[1 - this]], sizes[this]) / counts[this]
        )
    return float(mean), biases


def fit_and_predict(pairs: np.ndarray, values: np.ndarray, ridge: float, wanted: np.ndarray) -> np.ndarray:
    mean, biases = fit(pairs, values, ridge, np.maximum(pairs.max(0), wanted.max(0)) + 1)
    return mean + biases[0][wanted[:, 0]] + biases[1][wanted[:, 1]]


def predict_test(data: Ratings) -> np.ndarray:
    """The ridge is chosen on validation, or on a tenth of the training ratings, and the fit uses both parts."""
    pairs, values = (
        np.concatenate([data.train, data.valid]),
        np.concatenate([data.values["train"], data.values["valid"]]),
    )
    held = np.arange(len(pairs)) >= len(data.train)
    held = held if held.any() else random_share(len(pairs), 0.1, np.random.default_rng(0))

    def error(ridge: float) -> float:
        return float(np.square(fit_and_predict(pairs[~held], values[~held], ridge, pairs[held]) - values[held]).sum())

    return fit_and_predict(pairs, values, min(RIDGES, key=error) if held.any() else 5, data.test)
