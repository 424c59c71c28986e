"""Hydra's composition of a config, with its errors put plainly."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.cli import resolvers
from trainer.cli.overrides import in_quotes, quoted
from trainer.config.settings import Config
from trainer.config.typed import convert

PACKAGE = "gnn_ascend.conf"
_composing = threading.Lock()
resolvers.register()


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        text = re.split(r"\nConfig search path|\n +full_key|\nSee https", str(error))[0].strip()
        if unknown := re.match(r"Could not override '(.*?)'\.\nTo append", text):
            text = f"unknown key {unknown[1]}; `python -m trainer --cfg job` with your other settings lists the keys"
            text += ". Your own files need dataset=interactions, ratings or graph" * unknown[1].startswith("dataset.")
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


def warn_unused(overrides: Sequence[str], keys: Sequence[str], reason: str) -> None:
    for key in {word.partition("=")[0].lstrip("+") for word in overrides} & set(keys):
        log.warning(f"{key} has no effect {reason}")


def single_run(composed: DictConfig) -> dict[str, Any]:
    """The settings of a run that is no trial, while Hydra's own are at hand. `hydra.run.dir` stands for `run_dir`."""
    own, settings = HydraConfig.get(), to_settings(composed)
    warn_unused(own.overrides.hydra, ("hydra.sweep.dir", "hydra.sweep.subdir"), "outside a sweep")
    with plain_errors():
        folder = str(own.run.dir)
    if folder == ".":
        return settings
    if own.job.chdir:
        raise InputError("hydra.job.chdir=true would change what the paths in the settings mean; leave it out")
    if settings["run_dir"] is not None or settings["resume"] is not None:
        log.warning("hydra.run.dir has no effect beside run_dir or resume")
        return settings
    return settings | {"run_dir": folder}


def to_config(settings: dict[str, Any]) -> Config:
    config: Config = convert(
        {key: x for key, x in settings.items() if key not in ("resume", "tuned_dataset")}, Config, ""
    )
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


def configure(*overrides: str, config_dirs: Sequence[str | Path] = ()) -> Config:
    """The config that `python -m trainer <overrides>` would run. `config_dirs` are as `--config-dir`."""
    folders = ",".join(in_quotes(f"file://{Path(path).resolve()}") for path in config_dirs)
    words = [*map(quoted, overrides), *[f"hydra.searchpath=[{folders}]"] * bool(folders)]
    with plain_errors(), _own_hydra():
        composed = hydra.compose("config", words, return_hydra_config=True)
        HydraConfig.instance().set_config(composed)
        with open_dict(composed):
            del composed["hydra"]
        settings = single_run(composed)
    if settings["resume"] is not None:
        raise InputError("from Python, continue a run with trainer.resume(run)")
    return to_config(settings)
