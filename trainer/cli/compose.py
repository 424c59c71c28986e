"""Hydra's composition of a config, with its errors put plainly."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from gnn_ascend.errors import InputError
from trainer.config.settings import Config
from trainer.config.typed import convert

PACKAGE = "gnn_ascend.conf"
# Their values are names that users did not choose for Hydra's grammar, such as `sales (2).csv` or `用户`.
_TEXT_KEYS = re.compile(
    r"\+*(run_dir|resume|data_root|data_url|dataset\.(path|test_path|edges|nodes|features|separator|decimal"
    r"|user|item|rating|time|src|dst|node|label|split|relations\.[\w-]+(?:\.path)?))=(?!['\"]|null$|\d+$|\$?\{)(.+)"
)


def quoted(override: str, sweep: bool = False) -> str:
    """The override with a path or a column's name in quotes. In a sweep, commas still separate values."""
    if override.startswith("dataset.relations"):  # users name its keys, so none can be unknown
        override = f"++{override}"
    match = _TEXT_KEYS.fullmatch(override)
    if not match or (sweep and "," in match[3].strip(",")):
        return override
    return override[: match.start(3)] + QuotedString(match[3].replace("${", "\\${"), Quote.single).with_quotes()


def as_typed(override: str) -> str:
    """Undo `quoted`."""
    plain = re.sub(r"='(.*)'$", r"=\1", override)
    return plain if quoted(plain) == override else override


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        text = re.split(r"\nConfig search path|\n +full_key|\nSee https", str(error))[0].strip()
        if unknown := re.match(r"Could not override '(.*?)'\.\nTo append", text):
            text = f"unknown key {unknown[1]}; `python -m trainer --cfg job` with your other settings lists the keys"
            text += ". Your own files need dataset=interactions, ratings or graph" * unknown[1].startswith("dataset.")
        if "hydra/sweeper/optuna" in text:
            text = "a search needs Optuna; install the extra `sweep`"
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


def to_config(settings: dict[str, Any]) -> Config:
    config: Config = convert({key: value for key, value in settings.items() if key != "resume"}, Config, "")
    return config


def configure(*overrides: str, config_dirs: Sequence[str | Path] = ()) -> Config:
    """The config that `python -m trainer <overrides>` would run. `config_dirs` are as `--config-dir`."""
    folders = ",".join(
        QuotedString(f"file://{Path(path).resolve()}", Quote.single).with_quotes() for path in config_dirs
    )
    words = [*map(quoted, overrides), *[f"hydra.searchpath=[{folders}]"] * bool(folders)]
    with plain_errors(), hydra.initialize_config_module(PACKAGE, version_base="1.3"):
        composed = hydra.compose("config", words, return_hydra_config=True)
        holder = HydraConfig.instance()
        before = holder.cfg
        holder.set_config(composed)
        try:
            with open_dict(composed):
                del composed["hydra"]
            settings = to_settings(composed)
        finally:
            holder.cfg = before
    if settings["resume"] is not None:
        raise InputError("from Python, continue a run with trainer.resume(run)")
    return to_config(settings)
