"""The baseline for ratings: the global mean, plus a ridge-penalised bias for each user and each item."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.splits import random_share

RIDGES = (0.5, 1, 2, 3, 5, 7, 10, 15, 25, 50)  # the penalties that validation chooses among
DEFAULT_RIDGE = 5  # where nothing chooses
ITERATIONS = 25  # of alternating least squares
FALLBACK_VALIDATION = 0.1  # the fraction of the training ratings that validates, if the data has no such split


class BiasModel(NamedTuple):
    """Predicts a rating as the global mean, plus the user's bias, plus the item's bias.

    Attributes:
        mean: the mean training rating.
        user_biases: (num_users,) what each user adds to the mean.
        item_biases: (num_items,) what each item adds to the mean.
    """

    mean: float
    user_biases: np.ndarray
    item_biases: np.ndarray

    def predict(self, pairs: np.ndarray) -> np.ndarray:
        """Return the predicted rating of each of the (pairs, 2) user-item pairs."""
        return self.mean + self.user_biases[pairs[:, 0]] + self.item_biases[pairs[:, 1]]


def fit(pairs: np.ndarray, ratings: np.ndarray, ridge: float, num_users: int, num_items: int) -> BiasModel:
    """Fit the mean rating, and a bias for each user and item, by alternating least squares.

    Args:
        pairs: (ratings, 2) the user and the item of each rating.
        ridge: the L2 penalty on a bias. It acts as that many more ratings with a residual of 0.
    """
    users, items = (np.ascontiguousarray(column, np.intp) for column in pairs.T)
    mean = ratings.mean(dtype=np.float64)
    user_counts = np.bincount(users, minlength=num_users) + ridge
    item_counts = np.bincount(items, minlength=num_items) + ridge
    user_biases = np.zeros(num_users)
    item_biases = np.zeros(num_items)
    for _ in range(ITERATIONS):
        item_biases = np.bincount(items, ratings - mean - user_biases[users], num_items) / item_counts
        user_biases = np.bincount(users, ratings - mean - item_biases[items], num_users) / user_counts
    return BiasModel(float(mean), user_biases, item_biases)


def fit_and_predict(pairs: np.ndarray, ratings: np.ndarray, ridge: float, query_pairs: np.ndarray) -> np.ndarray:
    """Fit the mean and the biases to the `ratings` of `pairs`, and return the predicted ratings of `query_pairs`.

    Args:
        pairs, query_pairs: (n, 2) user and item indices.
        ridge: the L2 penalty on each user's and each item's bias.
    """
    num_users, num_items = np.maximum(pairs.max(0), query_pairs.max(0)) + 1
    return fit(pairs, ratings, ridge, num_users, num_items).predict(query_pairs)


def predict_test(data: Ratings) -> np.ndarray:
    """Fit the baseline mean + user's bias + item's bias, and return its (pairs,) ratings for the test pairs.

    The ridge penalty is chosen on the validation split, or else on a tenth of the training ratings. The final fit uses
    the training and the validation ratings.
    """
    pairs = np.concatenate([data.train, data.valid])
    ratings = np.concatenate([data.values["train"], data.values["valid"]])
    if len(data.valid):
        is_held_out = np.arange(len(pairs)) >= len(data.train)
    else:
        is_held_out = random_share(len(pairs), FALLBACK_VALIDATION, np.random.default_rng(0))

    def squared_error(ridge: float) -> float:
        predicted = fit_and_predict(pairs[~is_held_out], ratings[~is_held_out], ridge, pairs[is_held_out])
        return float(np.square(predicted - ratings[is_held_out]).sum())

    best_ridge = min(RIDGES, key=squared_error) if is_held_out.any() else DEFAULT_RIDGE
    return fit_and_predict(pairs, ratings, best_ridge, data.test)
