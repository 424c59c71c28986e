"""Hydra's composition of a config, with its errors put plainly."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from gnn_ascend.errors import InputError, no_effect
from trainer.cli.defaults import inherit_defaults, tuned_settings
from trainer.cli.overrides import in_quotes, quoted
from trainer.config.settings import Config
from trainer.config.typed import convert

PACKAGE = "gnn_ascend.conf.main"  # of the primary config
SHIPPED_GROUPS = "pkg://gnn_ascend.conf"
HELPER_SECTIONS = ("recipe", "recipes", "general_train", "tuned_dataset")  # which only other settings refer to
_composing = threading.RLock()


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        text = re.split(r"\nConfig search path|\n +full_key|\nSee https", str(error))[0].strip()
        if unknown := re.match(r"Could not override '(.*?)'\.\nTo append", text):
            text = f"unknown key {unknown[1]}; `python -m trainer --cfg job` with your other settings lists the keys"
            text += ". Your own files need dataset=interactions, ratings or graph" * unknown[1].startswith("dataset.")
        objective = re.search(r"Interpolation key 'recipes\.(.*?)' not found", text)
        if objective:
            text = f"model.objective must be one of labels, links; got {objective[1]!r}"
        if re.search("hydra/launcher/(joblib|submitit)", text):
            text = "this launcher needs the extra `sweep`"
        text = re.sub(
            r"^In '\w+': Could not find '(\w+)/(.*?)'\s+Available options in '\w+':",
            r"unknown \1 \2; choose from",
            text,
        )
        raise InputError(re.sub(r"\n\t", " ", text)) from None


def to_settings(composed: DictConfig) -> dict[str, Any]:
    with plain_errors():
        settings: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    return settings


def job_settings(composed: DictConfig) -> dict[str, Any]:
    """Return the settings of the job that Hydra is running, with the defaults that its model's class inherits."""
    hydra_config = HydraConfig.get()
    settings = {key: value for key, value in to_settings(composed).items() if key not in HELPER_SECTIONS}
    settings["tuned"] = tuned_settings(hydra_config, settings["model"].get("objective"))
    inherit_defaults(settings, composed, hydra_config, partial(_compose, read=job_settings))
    return settings


def warn_unused(overrides: Sequence[str], keys: Sequence[str], reason: str) -> None:
    """Warn of those of Hydra's own `keys` that the overrides set, though they have no effect."""
    overridden = {word.partition("=")[0].lstrip("+") for word in overrides}
    no_effect([key for key in keys if key in overridden], reason)


def with_shipped_groups(override: str) -> str:
    """Return the override, with the shipped groups added if it replaces `hydra.searchpath`."""
    match = re.fullmatch(r"(\+*hydra\.searchpath)=\[(.*)\]", override)
    if match is None or SHIPPED_GROUPS in match[2]:
        return override
    return f"{match[1]}=[{','.join(filter(None, [match[2], SHIPPED_GROUPS]))}]"


def single_run(composed: DictConfig) -> dict[str, Any]:
    """The settings of a run that is no trial, while Hydra's own are at hand. `hydra.run.dir` stands for `run_dir`."""
    own, settings = HydraConfig.get(), job_settings(composed)
    warn_unused(own.overrides.hydra, ("hydra.sweep.dir", "hydra.sweep.subdir"), "outside a sweep")
    with plain_errors():
        folder = str(own.run.dir)
    if folder == ".":
        return settings
    if own.job.chdir:
        raise InputError("hydra.job.chdir=true would change what the paths in the settings mean; leave it out")
    if settings["run_dir"] is not None or settings["resume"] is not None:
        no_effect(["hydra.run.dir"], "beside run_dir or resume")
        return settings
    return settings | {"run_dir": folder}


def to_config(settings: dict[str, Any]) -> Config:
    """Check a job's settings, and fill in those that its model derives from the others."""
    config: Config = convert({key: value for key, value in settings.items() if key != "resume"}, Config, "")
    with suppress(InputError):  # a class that cannot be imported is reported when the run starts
        config.model |= config.model_class().derived_settings(config.model)
    return config


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra's state is global, so that of the caller's own Hydra application is set aside for the block."""
    with _composing:
        shared, job, runtime = GlobalHydra.instance(), HydraConfig.instance(), JobRuntime()
        before = shared.hydra, job.cfg, runtime.conf.copy(), hydra.version.getbase()
        shared.clear()
        try:
            with hydra.initialize_config_module(PACKAGE, version_base="1.3"):
                yield
        finally:
            GlobalHydra.set_instance(shared)
            shared.hydra, job.cfg, runtime.conf, hydra.version.VersionBase.instance().version_base = before


def _compose(overrides: Sequence[str], read: Callable[[DictConfig], dict[str, Any]]) -> dict[str, Any]:
    """Compose a config, and return what `read` makes of it while Hydra's own settings are at hand."""
    with plain_errors(), _own_hydra():
        composed = hydra.compose("config", list(overrides), return_hydra_config=True)
        HydraConfig.instance().set_config(composed)
        with open_dict(composed):
            del composed["hydra"]
        return read(composed)


def configure(*overrides: str, config_dirs: Sequence[str | Path] = ()) -> Config:
    """Return the config that `python -m trainer <overrides>` would run.

    Args:
        overrides: words such as "model=lightgcn" or "train.lr=0.002".
        config_dirs: folders with your own YAML files, as for `--config-dir`.
    """
    words = list(map(quoted, overrides))
    if config_dirs:
        folders = ",".join(in_quotes(f"file://{Path(path).resolve()}") for path in config_dirs)
        words.append(f"hydra.searchpath=[{folders}]")
    settings = _compose(list(map(with_shipped_groups, words)), single_run)
    if settings["resume"] is not None:
        raise InputError("from Python, continue a run with trainer.resume(run)")
    return to_config(settings)
