"""Turn an evaluator's predictions for nodes or for whole graphs into the table that a caller gets."""

from __future__ import annotations

from typing import Any

import numpy as np

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.problems.predictor import Chunks, File, Predictor, chunk_slices
from trainer.problems.shared.targets.evaluator import TargetEvaluator
from trainer.serving.inputs import RecommendOptions


def refuse_recommending(predictor: Predictor[Any, Any], pairs: File, options: RecommendOptions) -> None:
    """Raise InputError if `predict` was given pairs, or a filter of recommendations."""
    list_options = options.names_set()
    if list_options:
        predictor.refuse(list_options[0])
    if pairs is not None:
        predictor.refuse("pairs")


def predicted_rows(
    predictor: Predictor[Any, Any], evaluator: TargetEvaluator, names: list[str] | None, probabilities: bool
) -> Chunks:
    """Yield predictions for the examples with these ids, or for all, as chunks of a table.

    The table has the column "node" or "graph", and then "label" and "probability", or for regression "value". An
    unknown id gets the baseline's prediction.

    Args:
        predictor: the loaded run's predictor, whose `evaluator` this is.
        probabilities: whether to give one row for each example, with a column "probability_NAME" for every class.
    """
    example = evaluator.data.example
    ids = predictor.ids[example]
    target = evaluator.target
    if probabilities and target.kind == "number":
        raise InputError("probabilities=True is for classes and labels, but this run predicts a number")
    if names is None:
        indices = np.arange(len(ids.names))
        typed_ids = ids.values
    else:
        indices = ids.find(names)
        typed_ids = ids.typed(names)
    is_known = indices >= 0
    if names and not is_known.all():
        unknown = names[int(is_known.argmin())]
        log.warning(f"{(~is_known).sum():,} unknown {example}s, such as {unknown!r}, get the {target.baseline_name}")

    predictions = np.tile(target.baseline_prediction(), (len(indices), 1))
    table = np.full((len(indices), len(target.classes) if probabilities else 0), np.nan, np.float32)
    if is_known.any():
        with predictor.computing():
            outputs = evaluator.final_outputs(indices[is_known])
        predictions[is_known] = target.decode(outputs)
        if probabilities:
            table[is_known] = target.expected(target.to_logits(outputs))

    for part in chunk_slices(len(indices)):
        columns = {example: typed_ids[part]}
        if not (probabilities and target.kind == "labels"):  # there an example would get a row for each of its labels
            positions, predicted = target.output_rows(predictions[part], is_known[part])
            columns = {example: typed_ids[part][positions], **predicted}
        for name, values in zip(target.classes, table[part].T, strict=False):
            heading = f"probability_{name}"
            columns[heading] = columns.pop(heading, values)  # with two classes, one has its column already
        yield columns
