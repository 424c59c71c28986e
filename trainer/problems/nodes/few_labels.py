"""Decide on validation whether the known labels help a node model, and measure label propagation as a baseline."""

from __future__ import annotations

import numpy as np

from gnn_ascend.log import log
from trainer.config.settings import is_lower_better
from trainer.problems.nodes.propagation import LabelPropagation, blend, name_weights
from trainer.problems.shared.targets.blending import fit_blend
from trainer.problems.shared.targets.features_alone import best_on_validation
from trainer.problems.shared.targets.kinds import TargetKind

# Propagation must gain this many standard errors. With less, it would be turned on for the noise of validation.
REQUIRED_GAIN = 2.0
RESAMPLES = 20  # of the validation nodes, from which the standard error is estimated
MIN_VALIDATION_NODES = 10


def _fit_weights(terms: np.ndarray, truth: np.ndarray, target: TargetKind) -> dict[str, float]:
    return name_weights(*fit_blend(terms, truth, target, with_biases=True, bounds=(0.0, None)), target)


def _helps(terms: np.ndarray, truth: np.ndarray, target: TargetKind, monitor: str | None) -> bool:
    """Return whether a blend of the validation nodes' terms clearly beats the model alone, in the metric `monitor`.

    Each half of the nodes is predicted with weights that were fitted on the other half.
    """
    if len(truth) < MIN_VALIDATION_NODES:
        return False
    random = np.random.default_rng(0)
    is_first_half = random.permutation(len(truth)) % 2 == 0
    blended = np.empty_like(terms[0])
    for half in (is_first_half, ~is_first_half):
        blended[half] = blend(terms[:, half], _fit_weights(terms[:, ~half], truth[~half], target), target)
    with_labels = target.decode(blended)
    alone = target.decode(target.from_logits(terms[0]))
    metric = monitor or target.computable_metrics(truth)[0]

    def gain(nodes: np.ndarray) -> float:
        # A resample may lack a rare class, and then has no AUROC.
        ours, theirs = (target.metrics(truth[nodes], x[nodes]).get(metric, 0.0) for x in (with_labels, alone))
        return theirs - ours if is_lower_better(metric) else ours - theirs

    whole_gain = gain(np.arange(len(truth)))
    log.detail(f"Propagating labels changes the validation {metric} for the better by {whole_gain:.4f}")
    if whole_gain <= 0:
        return False
    standard_error = np.std([gain(random.integers(len(truth), size=len(truth))) for _ in range(RESAMPLES)])
    return bool(whole_gain > REQUIRED_GAIN * standard_error)


def choose_weights(
    propagation: LabelPropagation, outputs: np.ndarray, monitor: str | None, forced: bool
) -> dict[str, float] | None:
    """Fit on validation how much the propagated labels count beside the model. Return None if they do not help.

    Args:
        outputs: (nodes, outputs) the model's outputs for all nodes.
        monitor: the metric that judges whether they help. None takes the target's first.
        forced: whether to return the weights even if they do not help.
    """
    data = propagation.data
    target = propagation.target
    terms = propagation.terms(outputs)[:, data.valid]
    truth = target.truth(data)[data.valid]
    if forced or _helps(terms, truth, target, monitor):
        return _fit_weights(terms, truth, target)
    return None


def label_propagation_metrics(propagation: LabelPropagation) -> dict[str, float]:
    """Return the test metrics of the training labels alone, spread in the way that is best on validation."""
    data = propagation.data
    target = propagation.target

    def predict(estimate: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return target.from_logits(target.logits_of_expected(estimate[nodes]))

    estimates = propagation.label_estimates
    if target.kind == "class":  # each class's total may also be its share of the training nodes (Zhu et al., ICML 2003)
        prior = target.expected(target.prior_logits())
        estimates = [*(estimate * (prior / prior.max()) for estimate in estimates), *estimates]
    return best_on_validation(estimates, predict, data, data.valid, target)
