"""The keys under `model` that the trainer applies to any node model, whatever it predicts."""

from __future__ import annotations

from dataclasses import dataclass

from gnn_ascend.errors import InputError, require_at_least, require_choice
from gnn_ascend.models.core.graph_model import READOUTS
from trainer.problems.shared.targets.choosing import TargetOptions


@dataclass(frozen=True)
class NodeOptions(TargetOptions):
    """The keys under `model` that the trainer applies to any node model, and does not pass to its constructor.

    Attributes:
        label_propagation: whether the training nodes' labels are spread along the edges, and blended with the model's
            predictions for nodes. `auto` turns that on if it clearly helps on validation.
        propagation_weights: the weights of that blend, by name. null fits them on validation.
        large_graph_fanouts: the `fanouts` with which a model that has none trains after all, if a step on the whole
            graph would be too large. The model then has one layer for each. `fanouts=auto` fills this in.
        readout: how the nodes of a whole graph are pooled: `sum`, `mean` or `max`, or several of them joined by `+`,
            whose results are put side by side.
        graph_l2: on whole graphs, the strength of an L2 penalty on all weights, at least 0. It acts as a
            `train.weight_decay` of this value divided by the number of training graphs, so it fades on large data.
    """

    label_propagation: bool | str = "auto"
    propagation_weights: dict[str, float] | None = None
    large_graph_fanouts: list[int] | None = None
    readout: str = "sum+mean"
    graph_l2: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.label_propagation, str) and self.label_propagation != "auto":
            raise InputError(f"model.label_propagation must be auto, true or false; got {self.label_propagation!r}")
        require_at_least(0, {"model.graph_l2": self.graph_l2})
        for reducer in self.reducers():
            require_choice("model.readout", reducer, READOUTS)

    def reducers(self) -> list[str]:
        """Return the reductions that `readout` names, such as ["sum", "mean"]."""
        return self.readout.split("+")

    def weights_in_use(self) -> dict[str, float] | None:
        """Return the `propagation_weights`, or None if there are none or `label_propagation` is false."""
        return None if self.label_propagation is False else self.propagation_weights
