"""The command `python -m trainer`, which starts a run, resumes one, refits one, or runs a sweep."""

from __future__ import annotations

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gnn_ascend.errors import InputError
from trainer.cli.command import importing_libraries
from trainer.cli.compose import CONFIG_PACKAGE, plain_errors, single_run_settings, to_config, with_shipped_groups
from trainer.cli.overrides import parse_override, quote_text_value
from trainer.cli.refit import refit
from trainer.cli.sweep import MULTIRUN_FLAGS, Sweep, direction_of, trials_at_once
from trainer.cli.sweep_folder import SweepFolder
from trainer.config.typed import convert

# The settings that a resumed run may change, each with the name and the type of its argument to `resume`.
_RESUME_KEYS = {
    "train.epochs": ("epochs", int),
    "train.shard": ("shard", str),
    "device": ("device", str),
    "backend": ("backend", str),
    "data_root": ("data_root", str),
}


def _train_or_resume(settings: dict[str, Any], overrides: list[str]) -> None:
    """Train a new run, or continue the run that `settings["resume"]` names with the changes that `overrides` make."""
    with importing_libraries():
        from trainer.training.run import resume, train

    if settings["resume"] is None:
        train(to_config(settings))
        return
    changes = {}
    overridden_keys = {override.partition("=")[0].lstrip("+") for override in overrides}
    for key in overridden_keys - {"resume"}:
        if key not in _RESUME_KEYS:
            raise InputError(
                f"a resumed run keeps its settings, so {key} cannot be given; only {', '.join(_RESUME_KEYS)} can"
            )
        name, value_type = _RESUME_KEYS[key]
        section = settings["train"] if key.startswith("train.") else settings
        changes[name] = convert(section[name], value_type, key)
    resume(str(settings["resume"]), **changes)


def _expand_sweep_resume(arguments: list[str]) -> list[str]:
    """Replace `resume=SWEEP` with the arguments that began that sweep. Any other command line is returned as it is.

    A further argument takes the place of the stored one with the same key, or else is added.
    """
    resume_arguments = [argument for argument in arguments if argument.startswith("resume=")]
    if not resume_arguments:
        return arguments
    _, path = parse_override(resume_arguments[0], is_text=True)
    folder = SweepFolder(Path(path).expanduser())
    stored = folder.stored_arguments()
    if stored is None:  # not a sweep, so a single run is resumed
        return arguments
    folder.require_harmless(stored)

    added = [argument for argument in arguments if argument not in (*resume_arguments, *MULTIRUN_FLAGS)]
    added_by_key = {argument.partition("=")[0]: argument for argument in added}
    # The stored arguments keep their order, by which a sweep recognises the command that began it.
    kept = []
    for argument in stored:
        if not re.match(r"run_dir=|hydra\.sweep\.dir=", argument):  # the folder may have been moved
            kept.append(added_by_key.get(argument.partition("=")[0], argument))
    new_overrides = [f"run_dir={folder.path}", *(argument for argument in added if argument not in kept)]
    # Hydra needs all overrides next to each other, either before the flags or after them.
    if kept and kept[0].startswith("-"):
        return [*kept, *new_overrides]
    return [*new_overrides, *kept]


def _prepare_hydra(sweep: Sweep) -> None:
    """Register the resolvers that our YAML files use, and make Hydra take our sweeper and raise its errors."""
    OmegaConf.register_new_resolver("sweep_folder", sweep.claim_folder, replace=True)
    OmegaConf.register_new_resolver("direction", direction_of, replace=True)
    OmegaConf.register_new_resolver("trials_at_once", trials_at_once, replace=True)
    # Hydra's Optuna plugin, where it is installed, registers schemas under the names of our files. So the plugins are
    # loaded now, and those schemas are removed.
    Plugins.instance()
    for name in ("optuna.yaml", "sampler"):
        ConfigStore.instance().repo["hydra"]["sweeper"].pop(name, None)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach us, unprinted


def main() -> None:
    """Run `python -m trainer` with the arguments in `sys.argv`: train, resume or refit one run, or run a sweep."""
    arguments = sys.argv[1:]
    refit_argument = next((argument for argument in arguments if argument.startswith("refit=")), None)
    if refit_argument is not None:
        _, run = parse_override(refit_argument, is_text=True)
        refit(run, *(argument for argument in arguments if argument != refit_argument))
        return

    arguments = _expand_sweep_resume(arguments)
    is_sweep = any(argument in MULTIRUN_FLAGS or argument.startswith("sweep=") for argument in arguments)
    arguments = [with_shipped_groups(quote_text_value(argument, is_sweep)) for argument in arguments]
    sys.argv[1:] = arguments  # which Hydra reads
    sweep = Sweep(arguments)
    if is_sweep:
        for argument in arguments:
            if argument.startswith("hydra.sweep.dir="):  # Hydra writes there before the first trial could object
                path = argument.partition("=")[2].strip("'\"")
                sweep.require_usable(SweepFolder(Path(path)))
    _prepare_hydra(sweep)

    # A single run is only composed inside Hydra's job. It trains after Hydra returns, which would add to its errors.
    pending_runs: list[tuple[dict[str, Any], list[str]]] = []

    @hydra.main(f"pkg://{CONFIG_PACKAGE}", "config", version_base="1.3")
    def job(composed: DictConfig) -> float | None:
        hydra_config = HydraConfig.get()
        overrides = list(hydra_config.overrides.task)
        if hydra_config.mode == RunMode.MULTIRUN:
            return sweep.run_job(composed, overrides)
        pending_runs.append((single_run_settings(composed), overrides))
        return None

    with plain_errors():
        try:
            job()
        except KeyboardInterrupt:
            if sweep.folder and sweep.folder.stored_arguments():
                print(f"Continue with: python -m trainer {shlex.quote(f'resume={sweep.folder.path}')}")
            raise
        finally:
            all_failed = sweep.report()
    for settings, overrides in pending_runs:
        _train_or_resume(settings, overrides)
    if all_failed and sweep.folder:
        raise InputError(f"every trial failed; see {sweep.folder.path}/summary.csv")
