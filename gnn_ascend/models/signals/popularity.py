"""The signal by which validation chooses how much an item's popularity counts."""

from __future__ import annotations

import numpy as np

from gnn_ascend.models.signals.signal import BiasSignal, TermWeights


class Popularity(BiasSignal):
    """Adds a multiple of the model's own item biases, which grow with log popularity. The weight -1 cancels them.

    It exists only while validation fits the signals. The fitted weight then rescales the model's setting `popularity`,
    so that the model's own biases have it, and no signal is needed for serving.
    """

    name = "popularity"
    decays = False
    first_guess = 0.0
    least_weight = -1.0

    def why_unavailable(self) -> str | None:
        """Return None if the model has `popularity="auto"`, and otherwise why validation cannot fit that setting."""
        if self.inputs.chooses_popularity and self.inputs.has_vectors:
            return None
        return "on this model"

    def bias(self, terms: TermWeights) -> np.ndarray:
        """Return the model's own (num_items,) biases times the weight of the signal's one term."""
        return np.float32(sum(terms.values())) * self.inputs.vectors.on_host.bias
