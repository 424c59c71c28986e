"""Compose a run's settings from YAML files and overrides with Hydra, and put Hydra's errors plainly."""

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

from gnn_ascend.errors import InputError, warn_of_no_effect
from trainer.cli.defaults import inherit_defaults, tuned_settings
from trainer.cli.overrides import in_quotes, quote_text_value
from trainer.config.settings import Config
from trainer.config.typed import convert

CONFIG_PACKAGE = "gnn_ascend.conf.main"  # holds the primary config, config.yaml
SHIPPED_GROUPS = "pkg://gnn_ascend.conf"  # holds the config groups, such as model/ and dataset/
# Sections of the YAML files that exist only so that other settings can refer to them.
HELPER_SECTIONS = ("recipe", "recipes", "general_train", "tuned_dataset", "tuned_epochs", "default_objective")
_hydra_lock = threading.RLock()  # reentrant, since composing one config may compose another for inherited defaults


def _plain_message(error: Exception) -> str:
    """Return the message of an error from Hydra, OmegaConf or YAML, in the terms of this program's command line."""
    # What follows these phrases is about Hydra's internals.
    text = re.split(r"\nConfig search path|\n +full_key|\nSee https", str(error))[0].strip()
    unknown_key = re.match(r"Could not override '(.*?)'\.\nTo append", text)
    if unknown_key:
        key = unknown_key[1]
        text = f"unknown key {key}; `python -m trainer --cfg job` with your other settings lists the keys"
        if key.startswith("dataset."):
            text += ". Your own files need dataset=interactions, ratings, graph or graphs"
    unknown_objective = re.search(r"Interpolation key 'recipes\.(.*?)' not found", text)
    if unknown_objective:
        text = f"model.objective must be one of labels, links, graphs; got {unknown_objective[1]!r}"
    if re.search("hydra/launcher/(joblib|submitit)", text):
        text = "this launcher needs the extra `sweep`"
    text = re.sub(
        r"^In '\w+': Could not find '(\w+)/(.*?)'\s+Available options in '\w+':",
        r"unknown \1 \2; choose from",
        text,
    )
    return text.replace("\n\t", " ")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn any error from Hydra, OmegaConf or YAML in the block into an InputError with a short message."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise InputError(_plain_message(error)) from None


def to_settings(composed: DictConfig) -> dict[str, Any]:
    """Convert a config that Hydra has composed into plain nested dicts, with every interpolation resolved."""
    with plain_errors():
        settings: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    return settings


def job_settings(composed: DictConfig) -> dict[str, Any]:
    """Return the settings of the job that Hydra is running, as plain dicts.

    They include the defaults that the model inherits if its class subclasses a shipped model.
    """
    hydra_config = HydraConfig.get()
    settings = {key: value for key, value in to_settings(composed).items() if key not in HELPER_SECTIONS}
    settings["tuned"] = tuned_settings(hydra_config, settings["model"].get("objective"))
    inherit_defaults(settings, composed, hydra_config, partial(_compose, read=job_settings))
    return settings


def warn_unused(overrides: Sequence[str], keys: Sequence[str], reason: str) -> None:
    """Warn of each of `keys` that `overrides` set, saying that it has no effect. `reason` ends the warning."""
    overridden = {override.partition("=")[0].lstrip("+") for override in overrides}
    warn_of_no_effect([key for key in keys if key in overridden], reason)


def with_shipped_groups(override: str) -> str:
    """Return the override, with the shipped config groups appended if it replaces `hydra.searchpath`."""
    match = re.fullmatch(r"(\+*hydra\.searchpath)=\[(.*)\]", override)
    if match is None or SHIPPED_GROUPS in match[2]:
        return override
    key, paths = match.groups()
    if not paths:
        return f"{key}=[{SHIPPED_GROUPS}]"
    return f"{key}=[{paths},{SHIPPED_GROUPS}]"


def single_run_settings(composed: DictConfig) -> dict[str, Any]:
    """Return the settings of a run that is not part of a sweep. Call this inside Hydra's job.

    If the user set `hydra.run.dir` and not `run_dir`, that folder becomes `run_dir`.
    """
    hydra_config = HydraConfig.get()
    settings = job_settings(composed)
    warn_unused(hydra_config.overrides.hydra, ("hydra.sweep.dir", "hydra.sweep.subdir"), "outside a sweep")
    with plain_errors():
        hydra_run_dir = str(hydra_config.run.dir)
    if hydra_run_dir == ".":  # the default in config.yaml
        return settings
    if hydra_config.job.chdir:
        raise InputError("hydra.job.chdir=true would change what the paths in the settings mean; leave it out")
    if settings["run_dir"] is not None or settings["resume"] is not None:
        warn_of_no_effect(["hydra.run.dir"], "beside run_dir or resume")
        return settings
    return settings | {"run_dir": hydra_run_dir}


def to_config(settings: dict[str, Any]) -> Config:
    """Check a job's plain settings, and return them as a `Config` with the model's derived settings filled in."""
    config: Config = convert({key: value for key, value in settings.items() if key != "resume"}, Config, "")
    with suppress(InputError):  # a class that cannot be imported is reported when the run starts
        config.model |= config.model_class().derived_settings(config.model)
    return config


@contextmanager
def _private_hydra() -> Iterator[None]:
    """Initialise Hydra with our configs for the block, and then restore its global state.

    The caller may be a Hydra application itself, whose state must survive.
    """
    with _hydra_lock:
        global_hydra = GlobalHydra.instance()
        hydra_config = HydraConfig.instance()
        job_runtime = JobRuntime()
        saved_hydra = global_hydra.hydra
        saved_config = hydra_config.cfg
        saved_runtime = job_runtime.conf.copy()
        saved_version_base = hydra.version.getbase()
        global_hydra.clear()
        try:
            with hydra.initialize_config_module(CONFIG_PACKAGE, version_base="1.3"):
                yield
        finally:
            GlobalHydra.set_instance(global_hydra)
            global_hydra.hydra = saved_hydra
            hydra_config.cfg = saved_config
            job_runtime.conf = saved_runtime
            hydra.version.VersionBase.instance().version_base = saved_version_base


def _compose(overrides: Sequence[str], read: Callable[[DictConfig], dict[str, Any]]) -> dict[str, Any]:
    """Compose a config, and return what `read` makes of it. `read` may call `HydraConfig.get()`, as inside a job."""
    with plain_errors(), _private_hydra():
        composed = hydra.compose("config", list(overrides), return_hydra_config=True)
        HydraConfig.instance().set_config(composed)
        with open_dict(composed):
            del composed["hydra"]
        return read(composed)


def configure(*overrides: str, config_dirs: Sequence[str | Path] = ()) -> Config:
    """Build the config that `python -m trainer <overrides>` would run. Nothing is loaded or trained.

    It may be called from inside another Hydra application, whose state it leaves as it was.

    Args:
        *overrides: Settings as on the command line, such as "model=lightgcn" or "train.lr=0.002". Paths and the names
            of columns need no quotes.
        config_dirs: Folders with your own YAML files, such as `model/mine.yaml`, as for `--config-dir`.

    Returns:
        The config, to pass to `trainer.train`.

    Raises:
        InputError: If an override cannot be parsed, or has an unknown key or a bad value. The values under `model` and
            `dataset` are checked when the run starts.
    """
    hydra_overrides = [quote_text_value(override) for override in overrides]
    if config_dirs:
        folders = ",".join(in_quotes(f"file://{Path(path).resolve()}") for path in config_dirs)
        hydra_overrides.append(f"hydra.searchpath=[{folders}]")
    hydra_overrides = [with_shipped_groups(override) for override in hydra_overrides]
    settings = _compose(hydra_overrides, single_run_settings)
    if settings["resume"] is not None:
        raise InputError("from Python, continue a run with trainer.resume(run)")
    return to_config(settings)
