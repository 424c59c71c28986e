"""The state of training, and the checkpoint that a run resumes from."""

from __future__ import annotations

import gc
from pathlib import Path

import torch
from torch import Tensor

from trainer.config.settings import Train
from trainer.problems.task import Task
from trainer.storage.position import Position
from trainer.storage.tensor_file import load_weights
from trainer.training.adam import Adam

LARGE_MODEL_BYTES = 2**24  # a smaller model is not worth the fifth of a second that collecting its cycles takes


class State:
    """Holds all that a checkpoint stores: the task's model, its optimiser, its best weights, and the run's position.

    Attributes:
        position: the counts of epochs and steps, the best validation metrics, and the timings.
        parameters: the model's trainable parameters that are not empty, by name.
        best: a copy of the model's state at the best validation so far; empty before the first validation.
    """

    def __init__(self, task: Task, settings: Train) -> None:
        self.task = task
        self.settings = settings
        self.position = Position()
        self.parameters = {
            name: parameter
            for name, parameter in task.model.named_parameters()
            if parameter.requires_grad and parameter.numel()
        }
        self.optimiser = Adam(self.parameters.values())
        self.best: dict[str, Tensor] = {}

    def step(self) -> None:
        """Take an optimiser step, with weight decay and the scheduled learning rate, and clear the gradients."""
        settings = self.settings
        self.task.sharing.sum_gradients(self.parameters)
        if settings.weight_decay:
            # The decay is added to the gradient, as in `torch.optim.Adam` and unlike in AdamW.
            gradients = []
            weights = []
            for parameter in self.parameters.values():
                if parameter.grad is not None:
                    gradients.append(parameter.grad)
                    weights.append(parameter.detach())
            torch._foreach_add_(gradients, weights, alpha=settings.weight_decay)
        self.optimiser.step(settings.lr_at(self.position.step))
        self.position.step += 1

    def keep_as_best(self) -> None:
        """Copy the model's present weights as the best ones."""
        self.best.clear()  # frees the old copy before the new one takes memory
        self.best = {name: parameter.detach().clone() for name, parameter in self.parameters.items()}
        for name, tensor in self.task.model.state_dict().items():
            # Frozen tables, such as HERec's embeddings, are the same in every epoch.
            if name not in self.best and not self.task.frozen(name):
                self.best[name] = tensor.clone()

    def restore_best(self) -> None:
        """Load the weights of the best validation into the model. Without any validation, the model stays as it is."""
        self.task.model.load_state_dict(self.best, strict=False)

    def release(self) -> None:
        """Free the model and its optimiser. Afterwards only `position` may be used."""
        model_bytes = sum(tensor.nbytes for tensor in self.task.model.state_dict().values())
        del self.task, self.parameters, self.optimiser, self.best
        if model_bytes > LARGE_MODEL_BYTES:
            gc.collect()

    def save(self, path: Path) -> None:
        """Write a checkpoint: the model, its best weights, Adam's state and the position. All ranks must call this."""
        tensors = {f"model/{name}": tensor for name, tensor in self.task.model.state_dict().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in self.best.items()}
        for name, parameter in self.parameters.items():
            for adam_key, tensor in self.optimiser.state.get(parameter, {}).items():
                tensors[f"{adam_key}/{name}"] = tensor
        self.task.sharing.save(path, tensors, self.position.note())

    def load(self, path: Path) -> None:
        """Restore the model, its best weights, Adam's state and the position from a checkpoint that `save` wrote."""
        tensors, note = self.task.sharing.load(path)
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        load_weights(self.task.model, groups.pop("model"), path)
        self.position = Position.from_note(note, path)
        self.best = groups.pop("best", {})
        for adam_key, tensors_by_name in groups.items():  # all other groups are Adam's
            for name, tensor in tensors_by_name.items():
                self.optimiser.state[self.parameters[name]][adam_key] = tensor
