"""The base of all models."""

from __future__ import annotations

from abc import ABC
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn
from typing_extensions import Self

from gnn_ascend.models.core.model_data import ModelData
from gnn_ascend.models.scorers import Folding

Losses = Tensor | dict[str, Tensor]  # a scalar, or named scalars whose sum is minimised and which TensorBoard shows


class Model(nn.Module, ABC):
    """The base of all models: a torch module that the trainer builds as `cls(*arguments, **settings)`.

    The arguments come from the data, and the settings are the keys under `model` in the config.

    Attributes:
        task: what the model predicts. A dataset's source gets it as `request.task`.
        num_arguments: how many of the constructor's first parameters the problem fills from the data.
        uses: what the model needs and can do. A recommender may list "relations", "metapaths" and "sequences", and
            finds them in `model_data`. `NodeModel` explains the words for node models.
        operators: the functions of `ops_ascend` that the model calls, which a loaded run checks before it first
            answers on an accelerator. None checks them all. Training checks its own calls instead.
        model_data: the data that the model gets beyond its constructor's arguments, such as relations.
    """

    task: ClassVar[str]
    num_arguments: ClassVar[int]
    uses: tuple[str, ...] = ()
    operators: ClassVar[tuple[str, ...] | None] = None
    model_data = ModelData()

    @classmethod
    def build(cls, model_data: ModelData, /, *arguments: Any, **settings: Any) -> Self:
        """Return `cls(*arguments, **settings)`, whose constructor already sees `self.model_data`.

        So a subclass's constructor need not take the data and pass it on.

        Args:
            model_data: what the model gets beyond its arguments, such as side relations and items' weights.
            arguments: the constructor's first arguments, which come from the data, such as the number of users.
            settings: the model's settings, which are the keys under `model` in the config.
        """
        model = cls.__new__(cls)
        vars(model)["model_data"] = model_data  # torch's __setattr__ needs a constructed module
        model.__init__(*arguments, **settings)  # type: ignore[misc]
        return model

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> type[Model]:
        """Return the model class to build for `settings`, the keys under `model`. By default it is this class."""
        return cls

    @classmethod
    def derived_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return values for the settings that a config leaves null because they follow from its other settings."""
        return {}

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        """Return the names in `operators` that the model never calls with these settings, to skip their kernels."""
        return set()

    def idle(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason, such as {"temperature": "with model.loss=bpr"}.

        The trainer warns if the user changed one.
        """
        return {}

    def initialise(self) -> None:
        """Do any costly set-up of the weights. It runs once, on the CPU, and not when weights are loaded."""

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        """Say which parameters hold a row for each id, such as an embedding table with a row for each user.

        A warm refit (training on new data from the old weights) uses this to match old and new rows by id. For a
        parameter that is left out, the trainer guesses from its number of rows.

        Returns:
            A dict from a parameter's name to the types of id along its first axis, in order, such as {"embedding":
            ("user", "item")}. The types are "user", "item", "other" and "node", and () means that the rows are no ids.
        """
        return {}

    def folding(self) -> Folding | None:
        """Return how a user's vector follows from a history of items (fold-in), or None if it does not."""
        return None

    def start_epoch(self, epoch: int) -> None:
        """Prepare the model for the epoch with this number, counted from 0.

        For a resumed run to be exact, it may use only what `state_dict()` holds.
        """

    def extra_losses(self) -> dict[str, Tensor]:
        """Return named scalars to add to a step's loss, in a rating or node model. It is called after `forward`."""
        return {}
