"""Fit a weighted sum of logits to validation targets. With one term, that is temperature scaling (Guo et al., 2017)."""

from __future__ import annotations

import numpy as np
import scipy.special

from trainer.problems.shared.targets.kinds import TargetKind

MAX_VALUES = 2**20  # of each term; a larger validation split is thinned, since only a few numbers are fitted
LARGEST_LOGIT = 1e4  # a log-probability may be -inf, which no weight could scale
TEMPERATURES = (0.05, 100.0)  # the range that is searched


def _loss_and_gradient(logits: np.ndarray, targets: np.ndarray, kind: str) -> tuple[float, np.ndarray]:
    """Return the summed loss of (examples, outputs) logits, and its gradient. A target of NaN is unknown."""
    if kind == "class":
        log_probabilities = scipy.special.log_softmax(logits, 1)
        return -(targets * log_probabilities).sum(), np.exp(log_probabilities) - targets
    if kind == "labels":
        losses = np.logaddexp(0, logits) - targets * logits
        return np.nansum(losses), np.nan_to_num(scipy.special.expit(logits) - targets)
    errors = logits - targets
    return np.square(errors).sum() / 2, errors


def fit_blend(
    terms: np.ndarray, truth: np.ndarray, target: TargetKind, with_biases: bool, bounds: tuple[float, float | None]
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the weights and biases with which `Σ weights[k] * terms[k] + biases` best predicts the truth.

    Args:
        terms: (terms, examples, outputs) logits, or for regression standardised values. The model's own come first.
        truth: the examples' rows of `target.truth`.
        with_biases: whether to fit a bias for each output. Otherwise the biases are 0.
        bounds: the lowest and the highest weight.

    Returns:
        The (terms,) weights and the (outputs,) biases.
    """
    from scipy.optimize import minimize

    step = 1 + terms[0].size // MAX_VALUES
    terms = terms[:, ::step].astype(np.float64).clip(-LARGEST_LOGIT, LARGEST_LOGIT)
    num_terms, num_examples, num_outputs = terms.shape
    targets = target.as_expected(truth[::step]).astype(np.float64)
    if target.kind != "number":
        # As in Platt's scaling, n examples cannot show a certainty above about 1 - 1/n. Without this, a validation
        # split with no error would drive every probability to 1.
        uniform = 1 / num_outputs if target.kind == "class" else 0.5
        targets = (num_examples * targets + uniform) / (num_examples + 1)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = np.split(parameters, [num_terms])
        loss, gradient = _loss_and_gradient(np.tensordot(weights, terms, 1) + biases, targets, target.kind)
        loss += biases @ biases / 2  # a standard normal prior keeps the bias of a class with few examples small
        gradients = np.append(np.tensordot(terms, gradient, 2), gradient.sum(0) + biases)
        return loss / num_examples, gradients / num_examples

    start = np.zeros(num_terms + num_outputs)
    start[0] = 1.0
    bias_bounds = (None, None) if with_biases else (0.0, 0.0)
    all_bounds = [bounds] * num_terms + [bias_bounds] * num_outputs
    parameters = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=all_bounds).x
    return parameters[:num_terms], parameters[num_terms:]


def fit_temperature(outputs: np.ndarray, truth: np.ndarray, target: TargetKind) -> float:
    """Return the number by which to divide the logits of a model's (examples, outputs) outputs to calibrate them.

    Args:
        truth: the examples' rows of `target.truth`, for a target of classes or of several labels.
    """
    lowest, highest = TEMPERATURES
    weights, _ = fit_blend(target.to_logits(outputs)[None], truth, target, False, (1 / highest, 1 / lowest))
    return float(f"{1 / weights[0]:.4g}")
