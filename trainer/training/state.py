"""All that a run needs to go on, and its checkpoint. Tensors are stored whole, so any number of ranks can load them."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from trainer.config.settings import LOWER_IS_BETTER
from trainer.storage.tensor_file import load_tensors, save_tensors
from trainer.tasks.base import Task


@dataclass
class Position:
    """Samplers have no state: each epoch's randomness follows from the seed and its number."""

    epoch: int = 0  # finished
    step: int = 0
    loss: float | None = None
    best_epoch: int | None = None
    best_valid: dict[str, float] = field(default_factory=dict)
    stale: int = 0  # validations since the best
    seconds: dict[str, float] = field(default_factory=lambda: {"load": 0.0, "train": 0.0, "eval": 0.0, "save": 0.0})
    timed: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("seconds", "steps", "samples", "edges"), 0.0)
    )
    stages: dict[str, float] = field(default_factory=dict)  # throughput of the work before the first epoch


class State:
    def __init__(self, task: Task) -> None:
        self.task, self.position = task, Position()
        self.parameters = {name: x for name, x in task.model.named_parameters() if x.requires_grad and x.numel()}
        # With no decay this is Adam. torch_npu 2.7.1 has a fused kernel only under this name.
        self.optimiser = torch.optim.AdamW(self.parameters.values(), task.config.train.lr, weight_decay=0, fused=True)
        self.best: dict[str, Tensor] = {}

    def step(self) -> None:
        """Apply the gradients, and clear them."""
        settings = self.task.config.train
        for parameter in self.parameters.values() if settings.weight_decay else ():
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach(), alpha=settings.weight_decay)
        self.optimiser.param_groups[0]["lr"] = settings.lr_at(self.position.step)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.position.step += 1

    def consider(self, valid: dict[str, float], monitor: str) -> None:
        """Keep the weights if these are the best validation metrics so far."""
        position, sign = self.position, -1 if monitor in LOWER_IS_BETTER else 1
        position.stale += 1
        if not position.best_valid or sign * valid[monitor] > sign * position.best_valid[monitor]:
            position.best_epoch, position.best_valid, position.stale = position.epoch, valid, 0
            self.best = {name: x.detach().clone() for name, x in self.parameters.items()}
            # Frozen tables, such as HERec's embeddings, are the same in every epoch.
            others = self.task.model.state_dict().items()
            self.best |= {name: x.clone() for name, x in others if name not in self.best and not self.task.frozen(name)}

    def restore_best(self) -> None:
        self.task.model.load_state_dict(self.best, strict=False)

    def save(self, path: Path) -> None:
        tensors = {f"model/{name}": x for name, x in self.task.model.state_dict().items()}
        tensors |= {f"best/{name}": x for name, x in self.best.items()}
        for name, parameter in self.parameters.items():
            tensors |= {f"{kind}/{name}": x for kind, x in self.optimiser.state.get(parameter, {}).items()}
        leads = self.task.world.leads
        wholes = ((key, self.task.whole(x)) for key, x in sorted(tensors.items()))  # one at a time on the device
        kept = {key: x.cpu() for key, x in wholes if leads}
        if leads:
            save_tensors(path, kept, asdict(self.position))

    def load(self, path: Path) -> None:
        tensors, note = load_tensors(path)
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            groups.setdefault(kind, {})[name] = self.task.part(tensor).to(self.task.world.device, copy=True)
        self.task.load_weights(groups.pop("model"), path)
        self.position, self.best = Position(**note), groups.pop("best", {})
        for kind, moments in groups.items():
            for name, tensor in moments.items():
                self.optimiser.state[self.parameters[name]][kind] = tensor
