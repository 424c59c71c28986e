"""The settings of a run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gnn_ascend.errors import InputError, require_at_least, require_choice, require_positive
from trainer.config.typed import keys_of, settings_for, target_of

if TYPE_CHECKING:
    from gnn_ascend.data.source import Source
    from gnn_ascend.models.base import Model

MAX_K = 10**6


def is_lower_better(metric: str) -> bool:
    """Return whether a lower value of the metric with this name is better."""
    return metric in ("rmse", "mae") or metric.endswith(("loss", "error"))


@dataclass
class Train:
    epochs: int = 20
    lr: float = 0.01
    lr_half_life: float | None = None  # in steps
    batch_size: int | None = None
    weight_decay: float = 0.0
    patience: int | None = None  # in validations
    on_device: str = "features"
    shard: str = "auto"

    def __post_init__(self) -> None:
        require_at_least(1, {f"train.{name}": getattr(self, name) for name in ("epochs", "batch_size", "patience")})
        require_positive({"train.lr": self.lr, "train.lr_half_life": self.lr_half_life})
        require_at_least(0, {"train.weight_decay": self.weight_decay})
        require_choice("train.on_device", self.on_device, ("all", "features", "nothing"))
        require_choice("train.shard", self.shard, ("auto", "width", "rows"))

    def lr_at(self, step: int) -> float:
        """It does not depend on `epochs`, so an extended run equals one that was long from the start."""
        return self.lr * 0.5 ** (step / self.lr_half_life) if self.lr_half_life else self.lr


@dataclass
class Eval:
    ks: list[int] = field(default_factory=lambda: [20])
    every: int = 1
    monitor: str | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if not self.ks or not all(1 <= k <= MAX_K for k in self.ks):
            raise InputError(f"eval.ks must list numbers from 1 to {MAX_K:,}, got {self.ks}")
        self.ks = list(dict.fromkeys(self.ks))
        require_at_least(1, {"eval.every": self.every, "eval.batch_size": self.batch_size})


@dataclass
class Config:
    model: dict[str, Any]  # `_target_`, `name`, and the target's settings
    dataset: dict[str, Any]  # likewise
    train: Train
    eval: Eval = field(default_factory=Eval)
    device: str = "auto"
    backend: str = "auto"
    seed: int = 0
    data_root: str | None = None
    data_url: str = "https://raw.githubusercontent.com"
    run_dir: str | None = None
    profile: bool = False
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)  # what each loaded file of conf/tuned/ sets

    def __post_init__(self) -> None:
        require_choice("backend", self.backend, ("auto", "reference", "dgl"))
        require_at_least(0, {"seed": self.seed})

    # Models and sources are imported on use: a command must decide how torch loads before anything imports it.

    def model_class(self) -> type[Model]:
        from trainer.config.model_spec import model_class

        return model_class(self.model)

    def source(self) -> Source:
        target = target_of(self.dataset, "dataset")
        if not (isinstance(target, type) and hasattr(target, "load")):
            raise InputError(f"dataset._target_={self.dataset['_target_']} must be a class with a `load` method")
        keys = keys_of(target)
        reserved = {"_target_", "name"} - set(keys.kinds)
        source: Source = target(
            **settings_for(keys, {k: v for k, v in self.dataset.items() if k not in reserved}, "dataset")
        )
        return source
