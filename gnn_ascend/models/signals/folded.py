"""The scorer of a model's vectors together with the signals that fold into them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch

from gnn_ascend.models.core.fold_in import as_host_array
from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import DotProduct, Factors, HostFactors, UserQueries
from gnn_ascend.models.signals.inputs import SignalInputs
from gnn_ascend.models.signals.signal import BiasSignal, Signal, TermWeights, VectorSignal
from ops_ascend.runtime.transfer import upload


class FoldedSignals(DotProduct):
    """A dot-product scorer whose user vectors and item biases include signals, such as recency and trend.

    Args:
        inputs: the `SignalInputs` that all signals read. The model's own scorer in it must be a `DotProduct`.
        signals: maps each signal to the weights of its terms. Signals other than a `BiasSignal` or a `VectorSignal`
            are left out, since they cannot be written as vectors or biases.
        bias_share: what the model's own item biases are multiplied by.
        popular_counts: (num_items,) what orders the items for an unknown user, or None for the training counts.
    """

    def __init__(
        self,
        inputs: SignalInputs,
        signals: Mapping[Signal, TermWeights],
        bias_share: float,
        popular_counts: np.ndarray | None,
    ) -> None:
        # DotProduct's constructor is not called: the model's scorer folds in, and the rest needs only `_factors`.
        self._inputs = inputs
        self._shifts = {signal: terms for signal, terms in signals.items() if isinstance(signal, VectorSignal)}
        self._popular_counts = popular_counts
        user_vectors, item_vectors, bias = inputs.vectors.factors()
        bias = bias_share * bias
        for signal, terms in signals.items():
            if isinstance(signal, BiasSignal):
                bias = bias + upload(torch.from_numpy(signal.bias(terms)), bias.device)
        self._factors = (user_vectors, item_vectors, bias)

    @cached_property
    def on_host(self) -> HostFactors:
        """The model's own user and item vectors, and the item biases with the signals, as NumPy arrays."""
        _, _, bias = self._factors
        return self._inputs.vectors.on_host._replace(bias=as_host_array(bias))

    def allow_histories(self, sample: Histories) -> None:
        """Prepare the model's own scorer to fold in new interactions. It raises InputError if it cannot."""
        self._inputs.base.allow_histories(sample)

    def popularity(self) -> np.ndarray | None:
        """Return the (num_items,) counts that order the items for an unknown user, or None for the training counts."""
        return self._popular_counts

    def queries(self, histories: Histories) -> UserQueries:
        """Return `UserQueries`, whose `vectors` are the batch's (users, dim) user vectors, with what recency adds.

        Args:
            histories: a batch of users, with their training interactions and any interactions that the request added.
        """
        queries = self._inputs.base_queries(histories)
        for signal, terms in self._shifts.items():
            queries = queries._replace(vectors=queries.vectors + signal.shift(histories, terms))
        return queries

    @cached_property
    def _shifted_factors(self) -> Factors:
        user_vectors = self.on_host.users.copy()
        for histories in self._inputs.all_histories():
            is_known = histories.users >= 0
            user_vectors[histories.users[is_known]] = self.queries(histories).vectors[is_known]
        _, item_vectors, bias = self._factors
        return torch.from_numpy(user_vectors), item_vectors, bias

    def factors(self) -> Factors:
        """Return user vectors, item vectors and item biases that include the signals, and so rank as served."""
        return self._shifted_factors if self._shifts else self._factors
