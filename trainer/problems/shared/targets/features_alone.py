"""The baseline that tells whether the graph helped: scikit-learn on each example's features, on a small budget."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
import scipy.special

from gnn_ascend.data.labelled import UNKNOWN, Labelled
from gnn_ascend.data.nodes import is_wide_and_sparse
from trainer.problems.shared.targets.evaluator import TargetEvaluator
from trainer.problems.shared.targets.kinds import BinaryTarget, MultilabelTarget, TargetKind
from trainer.reporting.report import Baseline

# These limits keep the baseline's time small beside that of training.
MAX_EXAMPLES = 20_000  # that are sampled for training, and again for validation
MAX_WORK = 5 * 10**7  # in one pass over the sample: its stored feature values, times the outputs
MIN_TREE_EXAMPLES = 200  # boosted trees are tried only on this many examples or more, so no sample is cut below it
MAX_TREE_FEATURES = 256
MAX_TREE_OUTPUTS = 10
RIDGES = (0.1, 1.0)  # the L2 penalties of the linear models
CHUNK = 2**22  # feature values that are predicted from at a time
GRAPH_DID_NOT_HELP = (
    "the graph did not help: a model on the features alone has a test {metric} of {theirs}, against {ours}"
)
T = TypeVar("T")


class _ScaledFeatures:
    """Gives examples' features to scikit-learn: scaled to a length of about 1, and sparse only where that pays."""

    def __init__(self, features: Any, train_examples: np.ndarray) -> None:
        self.features = features
        self.width = features.shape[1]
        sample = features[train_examples]
        num_nonzero = sample.nnz if scipy.sparse.issparse(sample) else int(np.count_nonzero(sample))
        self.as_sparse = is_wide_and_sparse(sample.shape, num_nonzero)
        self.scale = float(np.sqrt((sample * sample).sum(dtype=np.float64) / len(train_examples)))
        if self.scale == 0:
            self.scale = 1.0

    def of(self, examples: np.ndarray) -> Any:
        """Return the examples' scaled features, as a dense or a sparse (examples, width) matrix."""
        rows = self.features[examples] / self.scale
        if self.as_sparse:
            return scipy.sparse.csr_array(rows)
        if scipy.sparse.issparse(rows):
            return rows.toarray()
        return rows


def _candidate_models(data: Labelled, width: int, num_train_examples: int) -> list[Any]:
    """Return unfitted models: linear ones, and last boosted trees, if the data suits them."""
    from sklearn import ensemble, linear_model

    if data.target == "class":
        models = [linear_model.LogisticRegression(C=1 / ridge, max_iter=50) for ridge in RIDGES]
        trees = ensemble.HistGradientBoostingClassifier
    else:
        models = [linear_model.Ridge(ridge) for ridge in RIDGES]
        trees = ensemble.HistGradientBoostingRegressor
    is_narrow = width <= MAX_TREE_FEATURES and data.outputs <= MAX_TREE_OUTPUTS
    if is_narrow and num_train_examples >= MIN_TREE_EXAMPLES and data.target != "labels":
        models.append(trees(max_iter=60, max_leaf_nodes=15, max_bins=63, early_stopping=False, random_state=0))
    return models


def _as_model_outputs(model: Any, rows: Any, target: TargetKind) -> np.ndarray:
    """Return a scikit-learn model's predictions in the form of a model's outputs, which `target` can decode."""
    num_examples = rows.shape[0]
    if hasattr(model, "classes_"):
        # The floor keeps the logarithm finite for a class that the training sample lacked.
        probabilities = np.full((num_examples, len(target.classes)), 1e-30)
        probabilities[:, model.classes_] += model.predict_proba(rows)
        return np.log(probabilities)
    values = model.predict(rows).reshape(num_examples, -1)
    if isinstance(target, MultilabelTarget):  # decoding adds each label's log-odds, so they are taken off here
        return scipy.special.logit(values.clip(1e-6, 1 - 1e-6)) - scipy.special.logit(target.frequencies)
    return values


def _predict(model: Any, features: _ScaledFeatures, examples: np.ndarray, target: TargetKind) -> np.ndarray:
    """Return a fitted model's predictions for the examples, in the form of a model's outputs."""
    num_chunks = min(len(examples), 1 + len(examples) * features.width // CHUNK)
    chunks = np.array_split(examples, num_chunks)
    outputs = [_as_model_outputs(model, features.of(chunk), target) for chunk in chunks]
    return np.concatenate(outputs)


def best_on_validation(
    candidates: Sequence[T],
    predict: Callable[[T, np.ndarray], np.ndarray],
    data: Labelled,
    valid: np.ndarray,
    target: TargetKind,
) -> dict[str, float]:
    """Return the test metrics of the candidate baseline with the best first metric on validation, or else of the last.

    Args:
        predict: takes a candidate and the indices of examples, and returns what a model would output for them.
        valid: the indices of the validation examples to choose on.
    """
    target = copy.copy(target)  # the baseline chooses a threshold of its own
    truth = target.truth(data)
    if isinstance(target, BinaryTarget):
        target.threshold = None

    def predictions(candidate: T, examples: np.ndarray) -> np.ndarray:
        return target.decode(predict(candidate, examples))

    def first_validation_metric(candidate: T) -> float:
        return next(iter(target.metrics(truth[valid], predictions(candidate, valid)).values()))

    best = candidates[-1]
    if len(valid):
        best = max(candidates, key=first_validation_metric)
        if isinstance(target, BinaryTarget):
            target.threshold = target.best_threshold(truth[valid], predictions(best, valid))
    return target.metrics(truth[data.test], predictions(best, data.test))


def features_baseline(evaluator: TargetEvaluator, features: Any) -> list[Baseline]:
    """Return the baseline "features alone" in a list, or an empty list if there is none. All ranks must call this.

    Args:
        evaluator: has the data and its target.
        features: (examples, width) what the baseline may see of each example, or None.
    """
    world = evaluator.world
    metrics = world.broadcast(features_alone(features, evaluator.data, evaluator.target) if world.is_main else {})
    return [Baseline("features_baseline", "features alone", metrics, GRAPH_DID_NOT_HELP)] if metrics else []


def features_alone(all_features: Any, data: Labelled, target: TargetKind) -> dict[str, float]:
    """Return the test metrics of a model that sees each example's features and not the graph.

    Linear models, and boosted trees if the features are few, are fitted on a sample of the training examples.
    Validation chooses among them. The result is empty without features, or if the sample has only one class.

    Few features means at most 256, with at most 10 outputs. The sample has at most 20,000 examples.

    Args:
        all_features: (examples, width), dense or sparse, or None.
        data: the examples' targets and splits.
        target: the type of target (classes, labels or a number), which defines the metrics.
    """
    from sklearn.exceptions import ConvergenceWarning

    if all_features is None:
        return {}
    values_per_example = max(1, all_features.size // all_features.shape[0])  # a sparse `size` counts stored values
    sample_size = min(MAX_EXAMPLES, max(MIN_TREE_EXAMPLES, MAX_WORK // (values_per_example * data.outputs)))
    random = np.random.default_rng(0)
    train = np.sort(random.permutation(data.train)[:sample_size])
    valid = np.sort(random.permutation(data.valid)[:sample_size])
    truth = target.truth(data)
    if data.target == "class" and len(np.unique(truth[train])) < 2:
        return {}

    features = _ScaledFeatures(all_features, train)
    train_targets = target.loss_targets(data)[train]
    if data.target == "number":
        train_targets = train_targets.ravel()
    elif isinstance(target, MultilabelTarget):
        train_targets = np.where(train_targets == UNKNOWN, target.frequencies, train_targets)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the iterations are cut short on purpose
        warnings.filterwarnings("ignore", "The number of unique classes")
        models = _candidate_models(data, features.width, len(train))
        for model in models:
            model.fit(features.of(train), train_targets)

    return best_on_validation(models, lambda model, rows: _predict(model, features, rows, target), data, valid, target)
