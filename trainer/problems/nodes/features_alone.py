"""The baseline that tells whether the graph helped: scikit-learn on the nodes' own features, within a small budget."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import scipy.special

from gnn_ascend.data.nodes import Nodes, is_wide_and_sparse
from trainer.problems.nodes.targets import SeveralLabels, Target, TwoClasses

MOST_NODES = 20_000  # that train, and that choose among the models
MOST_WORK = 5 * 10**7  # of one pass over the training nodes: their features times the outputs
TREE_NODES, TREE_WIDTH, TREE_CLASSES = 200, 256, 10  # trees need at least so many nodes, and at most so many of these
CHUNK = 2**22  # values that are predicted from at a time


def _models(data: Nodes, nodes: int) -> Iterator[Any]:
    from sklearn import ensemble, linear_model

    classes = data.target == "class"
    for ridge in (0.1, 1.0):
        yield linear_model.LogisticRegression(C=1 / ridge, max_iter=50) if classes else linear_model.Ridge(ridge)
    narrow = data.features.shape[1] <= TREE_WIDTH and data.outputs <= TREE_CLASSES
    if narrow and nodes >= TREE_NODES and data.target != "labels":
        kind = ensemble.HistGradientBoostingClassifier if classes else ensemble.HistGradientBoostingRegressor
        yield kind(max_iter=60, max_leaf_nodes=15, max_bins=63, early_stopping=False, random_state=0)


def _outputs(model: Any, x: Any, target: Target) -> np.ndarray:
    """As a node model's."""
    if hasattr(model, "classes_"):
        out = np.full((x.shape[0], len(target.classes)), 1e-30)
        out[:, model.classes_] += model.predict_proba(x)
        return np.log(out)
    out = model.predict(x).reshape(x.shape[0], -1)
    if isinstance(target, SeveralLabels):
        return scipy.special.logit(out.clip(1e-6, 1 - 1e-6)) - scipy.special.logit(target.shares)
    return out


def features_alone(data: Nodes, target: Target) -> dict[str, float]:
    """The test metrics of the model that validation prefers: a linear one, or boosted trees on narrow features."""
    from sklearn.exceptions import ConvergenceWarning

    if (features := data.features) is None:
        return {}
    random, truth, width = np.random.default_rng(0), target.truth(data), features.shape[1]
    cost = max(1, features.size // features.shape[0]) * data.outputs
    train, valid = (
        np.sort(random.permutation(x)[: min(MOST_NODES, max(TREE_NODES, MOST_WORK // cost))])
        for x in (data.train, data.valid)
    )
    if data.target == "class" and len(np.unique(truth[train])) < 2:
        return {}
    x = features[train]
    sparse = is_wide_and_sparse(x.shape, x.nnz if scipy.sparse.issparse(x) else int(np.count_nonzero(x)))
    scale = float(np.sqrt((x * x).sum(dtype=np.float64) / len(train))) or 1.0  # rows get a length of about 1

    def rows(nodes: np.ndarray) -> Any:
        x = features[nodes] / scale
        return scipy.sparse.csr_array(x) if sparse else x.toarray() if scipy.sparse.issparse(x) else x

    def predicted(model: Any, nodes: np.ndarray, judge: Target) -> np.ndarray:
        parts = np.array_split(nodes, min(len(nodes), 1 + len(nodes) * width // CHUNK))
        return judge.decoded(np.concatenate([_outputs(model, rows(part), target) for part in parts]))

    goals, judge = target.goals(data)[train], copy.copy(target)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the budget ends it
        warnings.filterwarnings("ignore", "The number of unique classes")
        models = [
            x.fit(rows(train), goals.ravel() if data.target == "number" else goals) for x in _models(data, len(train))
        ]
    best = models[-1]
    if len(valid):
        best = max(models, key=lambda x: next(iter(judge.scores(truth[valid], predicted(x, valid, judge)).values())))
        if isinstance(judge, TwoClasses):
            judge.threshold = judge.best_threshold(truth[valid], predicted(best, valid, judge))
    return judge.scores(truth[data.test], predicted(best, data.test, judge))
