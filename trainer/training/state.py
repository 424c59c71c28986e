"""All that a run needs to go on, and its checkpoint."""

from __future__ import annotations

import gc
from pathlib import Path

import torch
from torch import Tensor

from trainer.config.settings import Train, is_lower_better
from trainer.problems.task import Task
from trainer.storage.position import Position
from trainer.storage.tensor_file import load_weights
from trainer.training.adam import Adam


class State:
    def __init__(self, task: Task, settings: Train) -> None:
        self.task, self.settings, self.position = task, settings, Position()
        self.parameters = {name: x for name, x in task.model.named_parameters() if x.requires_grad and x.numel()}
        self.optimiser = Adam(self.parameters.values())
        self.best: dict[str, Tensor] = {}

    def step(self) -> None:
        """Apply the gradients, and clear them."""
        settings = self.settings
        self.task.sharing.sum_gradients(self.parameters)
        if settings.weight_decay:
            pairs = [(x.grad, x.detach()) for x in self.parameters.values() if x.grad is not None]
            torch._foreach_add_([grad for grad, _ in pairs], [x for _, x in pairs], alpha=settings.weight_decay)
        self.optimiser.step(settings.lr_at(self.position.step))
        self.position.step += 1

    def consider(self, valid: dict[str, float], monitor: str) -> None:
        """Keep the weights if these are the best validation metrics so far."""
        position, sign = self.position, -1 if is_lower_better(monitor) else 1
        position.stale += 1
        if not position.best_valid or sign * valid[monitor] > sign * position.best_valid[monitor]:
            position.best_epoch, position.best_valid, position.stale = position.epoch, valid, 0
            self.best.clear()  # before its successor takes memory
            self.best = {name: x.detach().clone() for name, x in self.parameters.items()}
            # Frozen tables, such as HERec's embeddings, are the same in every epoch.
            others = self.task.model.state_dict().items()
            self.best |= {name: x.clone() for name, x in others if name not in self.best and not self.task.frozen(name)}

    def restore_best(self) -> None:
        self.task.model.load_state_dict(self.best, strict=False)

    def release(self) -> None:
        """Free the model and its optimiser. Only the position stays."""
        del self.task, self.parameters, self.optimiser, self.best
        gc.collect()

    def save(self, path: Path) -> None:
        tensors = {f"model/{name}": x for name, x in self.task.model.state_dict().items()}
        tensors |= {f"best/{name}": x for name, x in self.best.items()}
        for name, parameter in self.parameters.items():
            tensors |= {f"{kind}/{name}": x for kind, x in self.optimiser.state.get(parameter, {}).items()}
        self.task.sharing.save(path, tensors, self.position.note())

    def load(self, path: Path) -> None:
        tensors, note = self.task.sharing.load(path)
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            groups.setdefault(kind, {})[name] = tensor
        load_weights(self.task.model, groups.pop("model"), path)
        self.position, self.best = Position.from_note(note, path), groups.pop("best", {})
        for kind, moments in groups.items():
            for name, tensor in moments.items():
                self.optimiser.state[self.parameters[name]][kind] = tensor
