"""The baseline that tells whether the graph helped: scikit-learn on the nodes' own features, within a small budget."""

from __future__ import annotations

import copy
import warnings
from typing import Any

import numpy as np
import scipy.sparse
import scipy.special

from gnn_ascend.data.nodes import Nodes, is_wide_and_sparse
from trainer.problems.nodes.targets import BinaryTarget, MultilabelTarget, NodeTarget

# These limits keep the baseline's time small beside that of training.
MAX_NODES = 20_000  # that are sampled for training, and again for validation
MAX_WORK = 5 * 10**7  # in one pass over the sample: its stored feature values, times the outputs
MIN_TREE_NODES = 200  # boosted trees are tried only on this many nodes or more, so no sample is cut below it
MAX_TREE_FEATURES = 256
MAX_TREE_OUTPUTS = 10
RIDGES = (0.1, 1.0)  # the L2 penalties of the linear models
CHUNK = 2**22  # feature values that are predicted from at a time


class _ScaledFeatures:
    """Gives nodes' features to scikit-learn: scaled to a length of about 1, and sparse only where that pays."""

    def __init__(self, features: Any, train_nodes: np.ndarray) -> None:
        self.features = features
        self.width = features.shape[1]
        sample = features[train_nodes]
        num_nonzero = sample.nnz if scipy.sparse.issparse(sample) else int(np.count_nonzero(sample))
        self.as_sparse = is_wide_and_sparse(sample.shape, num_nonzero)
        self.scale = float(np.sqrt((sample * sample).sum(dtype=np.float64) / len(train_nodes)))
        if self.scale == 0:
            self.scale = 1.0

    def of(self, nodes: np.ndarray) -> Any:
        """Return the nodes' scaled features, as a dense or a sparse (nodes, width) matrix."""
        rows = self.features[nodes] / self.scale
        if self.as_sparse:
            return scipy.sparse.csr_array(rows)
        if scipy.sparse.issparse(rows):
            return rows.toarray()
        return rows


def _candidate_models(data: Nodes, width: int, num_train_nodes: int) -> list[Any]:
    """Return unfitted models: linear ones, and last boosted trees, if the data suits them."""
    from sklearn import ensemble, linear_model

    if data.target == "class":
        models = [linear_model.LogisticRegression(C=1 / ridge, max_iter=50) for ridge in RIDGES]
        trees = ensemble.HistGradientBoostingClassifier
    else:
        models = [linear_model.Ridge(ridge) for ridge in RIDGES]
        trees = ensemble.HistGradientBoostingRegressor
    is_narrow = width <= MAX_TREE_FEATURES and data.outputs <= MAX_TREE_OUTPUTS
    if is_narrow and num_train_nodes >= MIN_TREE_NODES and data.target != "labels":
        models.append(trees(max_iter=60, max_leaf_nodes=15, max_bins=63, early_stopping=False, random_state=0))
    return models


def _as_node_model_outputs(model: Any, rows: Any, target: NodeTarget) -> np.ndarray:
    """Return a scikit-learn model's predictions in the form of a node model's outputs, which `target` can decode."""
    num_nodes = rows.shape[0]
    if hasattr(model, "classes_"):
        # The floor keeps the logarithm finite for a class that the training sample lacked.
        probabilities = np.full((num_nodes, len(target.classes)), 1e-30)
        probabilities[:, model.classes_] += model.predict_proba(rows)
        return np.log(probabilities)
    values = model.predict(rows).reshape(num_nodes, -1)
    if isinstance(target, MultilabelTarget):  # decoding adds each label's log-odds, so they are taken off here
        return scipy.special.logit(values.clip(1e-6, 1 - 1e-6)) - scipy.special.logit(target.frequencies)
    return values


def _predict(model: Any, features: _ScaledFeatures, nodes: np.ndarray, target: NodeTarget) -> np.ndarray:
    """Return a fitted model's decoded predictions for the nodes."""
    num_chunks = min(len(nodes), 1 + len(nodes) * features.width // CHUNK)
    chunks = np.array_split(nodes, num_chunks)
    outputs = [_as_node_model_outputs(model, features.of(chunk), target) for chunk in chunks]
    return target.decode(np.concatenate(outputs))


def features_alone(data: Nodes, target: NodeTarget) -> dict[str, float]:
    """Return the test metrics of a model that sees each node's features and not the graph.

    Linear models, and boosted trees if the features are few, are fitted on a sample of the training nodes. Validation
    chooses among them. The result is empty if the data has no features, or the sample has only one class.

    Few features means at most 256, with at most 10 outputs. The sample has at most 20,000 nodes.

    Args:
        data: the nodes, with their features, targets and splits.
        target: the type of target (classes, labels or a number), which defines the metrics.
    """
    from sklearn.exceptions import ConvergenceWarning

    if data.features is None:
        return {}
    values_per_node = max(1, data.features.size // data.features.shape[0])  # a sparse `size` counts stored values
    sample_size = min(MAX_NODES, max(MIN_TREE_NODES, MAX_WORK // (values_per_node * data.outputs)))
    random = np.random.default_rng(0)
    train = np.sort(random.permutation(data.train)[:sample_size])
    valid = np.sort(random.permutation(data.valid)[:sample_size])
    truth = target.truth(data)
    if data.target == "class" and len(np.unique(truth[train])) < 2:
        return {}

    features = _ScaledFeatures(data.features, train)
    train_targets = target.loss_targets(data)[train]
    if data.target == "number":
        train_targets = train_targets.ravel()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the iterations are cut short on purpose
        warnings.filterwarnings("ignore", "The number of unique classes")
        models = _candidate_models(data, features.width, len(train))
        for model in models:
            model.fit(features.of(train), train_targets)

    target = copy.copy(target)  # the baseline chooses a threshold of its own

    def first_validation_metric(model: Any) -> float:
        metrics = target.metrics(truth[valid], _predict(model, features, valid, target))
        return next(iter(metrics.values()))

    best = models[-1]
    if len(valid):
        best = max(models, key=first_validation_metric)
        if isinstance(target, BinaryTarget):
            target.threshold = target.best_threshold(truth[valid], _predict(best, features, valid, target))
    return target.metrics(truth[data.test], _predict(best, features, data.test, target))
