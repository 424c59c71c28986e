"""The dataclasses that hold the settings of a run. Each checks its values when it is built."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from gnn_ascend.errors import InputError, require_at_least, require_choice, require_positive
from trainer.config.typed import check_settings, constructor_keys, import_target

if TYPE_CHECKING:
    from gnn_ascend.data.source import Source
    from gnn_ascend.models.base import Model

MAX_K = 10**6  # the largest cut-off that `eval.ks` may list
LEAST_SAMPLE = 100  # users in `eval.sample`. Fewer would measure only noise


def is_lower_better(metric: str) -> bool:
    """Return whether a lower value of the metric with this name is better."""
    return metric in ("rmse", "mae") or metric.endswith(("loss", "error"))


@dataclass
class Train:
    """The settings under `train`: how long a model trains, with which optimiser settings, and where its data lies.

    A model's YAML file may replace the defaults given here.

    Attributes:
        epochs: The number of passes over the training data, at least 1. Early stopping may end a run sooner.
        lr: The learning rate of the Adam optimiser at the first step. It must be positive.
        lr_half_life: The number of steps after which the learning rate has halved. The rate decays exponentially.
            `null` keeps it constant.
        batch_size: The number of training samples in a step. With `null`, an epoch has 100 steps of at least 256
            samples. With `model.fanouts`, it is the number of nodes or links that each rank takes, and `null`
            means 512. For whole graphs it is the number that each rank takes, and `null` means an eighth of them, from
            16 to 512.
        weight_decay: The strength of an L2 penalty on all weights, at least 0. Each weight, times this value, is
            added to its gradient.
        patience: Early stopping: training ends after this many validations in a row that do not improve
            `eval.monitor`. `null` never stops early. `auto` is 5, and also stops once 100 steps have brought no gain
            beyond the metric's noise. Of two epochs that differ by less than that noise, it keeps the later.
        second_fit: How a recommender takes in the validation rows, once validation has chosen: `restart` trains a new
            model for the best number of epochs, and `continue` trains the best one further, for a third as many.
            `auto` continues if the best epoch came after 100 steps or more.
        on_device: What stays in the accelerator's memory while a model samples neighbours (`model.fanouts`):
            `features` (the node features), `all` (the graph too) or `nothing`.
        shard: How several ranks shard a LightGCN: `rows` (each rank owns a range of users and of items), `width`
            (each rank holds the whole graph and some columns of the embeddings) or `auto` (of the layouts that fit
            in memory, the one with the cheaper step).
    """

    epochs: int = 20
    lr: float = 0.01
    lr_half_life: float | None = None
    batch_size: int | None = None
    weight_decay: float = 0.0
    patience: int | Literal["auto"] | None = None
    on_device: str = "features"
    shard: str = "auto"
    second_fit: str = "restart"

    def __post_init__(self) -> None:
        require_at_least(1, {"train.epochs": self.epochs, "train.batch_size": self.batch_size})
        if self.patience != "auto":
            require_at_least(1, {"train.patience": self.patience})
        require_choice("train.second_fit", self.second_fit, ("restart", "continue", "auto"))
        require_positive({"train.lr": self.lr, "train.lr_half_life": self.lr_half_life})
        require_at_least(0, {"train.weight_decay": self.weight_decay})
        require_choice("train.on_device", self.on_device, ("all", "features", "nothing"))
        require_choice("train.shard", self.shard, ("auto", "width", "rows"))

    def lr_at(self, step: int) -> float:
        """Return the learning rate after `step` optimiser steps.

        The schedule does not depend on `epochs`, so a run that is extended equals a run that was long from the start.
        """
        if not self.lr_half_life:
            return self.lr
        return self.lr * 0.5 ** (step / self.lr_half_life)


@dataclass
class Eval:
    """The settings under `eval`: when a model is validated, and by which metrics.

    Attributes:
        ks: The cut-offs of ranking metrics such as recall@k, as a list such as `[10,20]`. Each is from 1 to 1,000,000.
        every: The number of epochs between validations, at least 1.
        monitor: The validation metric that picks the best epoch, drives early stopping and picks a sweep's best trial.
            With `null`, it depends on the problem: recall at the first cut-off for ranking, RMSE for ratings, accuracy
            for node classes (AUROC if one of two classes is rare), micro-F1 for multi-label nodes, R² for node
            regression, and AUC for links.
        batch_size: The number of users whose items are ranked at a time. With `null`, a batch holds at most 256 MB
            of scores.
        sample: For a ranking model, about how many users, or sessions, the validation after each epoch ranks: at
            least 100. The metrics that the run reports are of all users. `null` ranks all each time.
            LightGCN has 10,000.
    """

    ks: list[int] = field(default_factory=lambda: [20])
    every: int = 1
    monitor: str | None = None
    batch_size: int | None = None
    sample: int | None = None

    def __post_init__(self) -> None:
        if not self.ks or not all(1 <= k <= MAX_K for k in self.ks):
            raise InputError(f"eval.ks must list numbers from 1 to {MAX_K:,}, got {self.ks}")
        self.ks = list(dict.fromkeys(self.ks))  # drops repeats and keeps the order
        require_at_least(1, {"eval.every": self.every, "eval.batch_size": self.batch_size})
        require_at_least(LEAST_SAMPLE, {"eval.sample": self.sample})


@dataclass
class Config:
    """All the settings of one run. `trainer.configure` builds a config, and `trainer.train` runs it.

    Attributes:
        model: The model's section: `_target_` (the import path of its class), `name`, and the settings that the
            class's constructor takes. On the command line, `model=NAME` loads a section from a YAML file.
        dataset: The dataset's section: `_target_` (the import path of its source class), `name`, and the settings
            that the source's constructor takes. On the command line, `dataset=NAME` loads a section from a YAML file.
        train: The settings of training; see `Train`.
        eval: The settings of validation and testing; see `Eval`.
        device: Where the run computes: `auto` (an NPU, else a GPU, else the CPU), `cpu`, `npu`, `npu:N`, `cuda`,
            `cuda:N`, or `npu_sim` (an NPU that is simulated on the CPU).
        backend: Which kernels compute the graph operators: `auto` (this project's kernels), `reference` (plain torch)
            or `dgl` (stock DGL's kernels, for comparison).
        seed: The random seed, at least 0. It fixes the data's split, the initial weights and the samples. With the
            same number of threads, a CPU repeats a run to the bit; an accelerator does not.
        data_root: The folder that holds public datasets, each in `<data_root>/<dataset>/`. It may be read-only.
            If it is not set, `$GNN_ASCEND_DATA` is used, or else the cache.
        data_url: The address from which public datasets are downloaded. If it is not set, `$GNN_ASCEND_DATA_URL` is
            used, or else GitHub.
        run_dir: The folder to which the run is written. With `null`, it is `hydra.run.dir` if that is set to anything
            but `.`, or else a new folder under `outputs/`.
        profile: Whether to write a trace of five training steps, made with the device's own profiler, to `profile/` in
            the run's folder.
        tuned: The defaults that were tuned for this model and dataset: for each file of `conf/tuned/` that was loaded,
            the values that it sets by their full keys. `trainer.configure` fills this in; it is not set by hand.
    """

    model: dict[str, Any]
    dataset: dict[str, Any]
    train: Train
    eval: Eval = field(default_factory=Eval)
    device: str = "auto"
    backend: str = "auto"
    seed: int = 0
    data_root: str | None = None
    data_url: str = "https://raw.githubusercontent.com"
    run_dir: str | None = None
    profile: bool = False
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("backend", self.backend, ("auto", "reference", "dgl"))
        require_at_least(0, {"seed": self.seed})

    # Models and sources are imported on use: a command must decide how torch loads before anything imports it.

    def model_class(self) -> type[Model]:
        """Import and return the model class that the section `model` asks for."""
        from trainer.config.model_spec import model_class

        return model_class(self.model)

    def source(self) -> Source:
        """Build the object that loads the data: the class `dataset._target_`, with the settings under `dataset`.

        Raises:
            InputError: If the class has no `load` method, or a setting is unknown, missing or of the wrong type.
        """
        source_class = import_target(self.dataset, "dataset")
        if not (isinstance(source_class, type) and hasattr(source_class, "load")):
            raise InputError(f"dataset._target_={self.dataset['_target_']} must be a class with a `load` method")
        keys = constructor_keys(source_class)
        # Every section has these two keys. A source gets them only if its constructor asks for them.
        reserved = {"_target_", "name"} - set(keys.annotations)
        settings = {key: value for key, value in self.dataset.items() if key not in reserved}
        source: Source = source_class(**check_settings(keys, settings, "dataset"))
        return source
