"""`python -m trainer`: one run, a resumed run, a refit or a sweep."""

from __future__ import annotations

import gc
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
from trainer.cli.compose import PACKAGE, plain_errors, single_run, to_config, with_shipped_groups
from trainer.cli.overrides import parsed, quoted
from trainer.cli.refit import refit
from trainer.cli.sweep import Sweep, direction_of, trials_at_once
from trainer.cli.sweep_folder import SweepFolder
from trainer.config.typed import convert

_RESUME_KEYS = {
    "train.epochs": ("epochs", int),
    "train.shard": ("shard", str),
    **{key: (key, str) for key in ("device", "backend", "data_root")},
}


def _run(settings: dict[str, Any], overrides: list[str]) -> None:
    from trainer.training.run import resume, train

    gc.freeze()  # searching the libraries' objects for garbage, above all at exit, would take a second
    if settings["resume"] is None:
        train(to_config(settings))
        return
    changes = {}
    for key in {override.partition("=")[0].lstrip("+") for override in overrides} - {"resume"}:
        if key not in _RESUME_KEYS:
            raise InputError(
                f"a resumed run keeps its settings, so {key} cannot be given; only {', '.join(_RESUME_KEYS)} can"
            )
        name, kind = _RESUME_KEYS[key]
        changes[name] = convert(settings[key] if name == key else settings["train"][name], kind, key)
    resume(str(settings["resume"]), **changes)


def _continued(words: list[str]) -> list[str]:
    """With `resume=SWEEP`, the command that began it. Other words take the place of those with their keys."""
    named = [word for word in words if word.startswith("resume=")]
    folder = SweepFolder(Path(parsed(named[0], is_text=True)[1]).expanduser()) if named else None
    if folder is None or (before := folder.arguments()) is None:
        return words
    folder.require_harmless(before)
    added = [word for word in words if word not in (*named, "-m", "--multirun")]
    replacements = {word.partition("=")[0]: word for word in added}
    # The words keep their order, by which a sweep knows the command that began it.
    kept = [word for word in before if not re.match(r"run_dir=|hydra\.sweep\.dir=", word)]
    kept = [replacements.get(word.partition("=")[0], word) for word in kept]
    overrides = [f"run_dir={folder.path}", *(word for word in added if word not in kept)]
    # Hydra takes its overrides in one run of words, before the flags or after them.
    if kept and kept[0].startswith("-"):
        return [*kept, *overrides]
    return [*overrides, *kept]


def _prefer_own_sweeper() -> None:
    """Hydra's Optuna plugin, where it is installed, registers schemas under the names of our files."""
    Plugins.instance()
    for name in ("optuna.yaml", "sampler"):
        ConfigStore.instance().repo["hydra"]["sweeper"].pop(name, None)


def main() -> None:
    if runs := [word for word in sys.argv[1:] if word.startswith("refit=")]:
        refit(parsed(runs[0], is_text=True)[1], *(word for word in sys.argv[1:] if word != runs[0]))
        return
    sys.argv[1:] = _continued(sys.argv[1:])
    sweeping = any(word in ("-m", "--multirun") or word.startswith("sweep=") for word in sys.argv)
    sys.argv[1:] = [with_shipped_groups(quoted(word, sweeping)) for word in sys.argv[1:]]
    sweep = Sweep(sys.argv[1:])
    for word in sys.argv[1:] if sweeping else ():  # Hydra writes there before the first trial could object
        if word.startswith("hydra.sweep.dir="):
            sweep.require_free(SweepFolder(Path(word.partition("=")[2].strip("'\""))))
    OmegaConf.register_new_resolver("sweep_folder", sweep.claim, replace=True)
    OmegaConf.register_new_resolver("direction", direction_of, replace=True)
    OmegaConf.register_new_resolver("trials_at_once", trials_at_once, replace=True)
    _prefer_own_sweeper()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach us, unprinted

    single: list[tuple[dict[str, Any], list[str]]] = []  # runs after Hydra returns, which would add to its errors

    @hydra.main(f"pkg://{PACKAGE}", "config", version_base="1.3")
    def job(composed: DictConfig) -> float | None:
        hydra_config = HydraConfig.get()
        overrides = list(hydra_config.overrides.task)
        if hydra_config.mode == RunMode.MULTIRUN:
            return sweep.trial(composed, overrides)
        single.append((single_run(composed), overrides))
        return None

    with plain_errors():
        try:
            job()
        except KeyboardInterrupt:
            if sweep.folder and sweep.folder.arguments():
                print(f"Continue with: python -m trainer {shlex.quote(f'resume={sweep.folder.path}')}")
            raise
        finally:
            all_failed = sweep.report()
    for settings, overrides in single:
        _run(settings, overrides)
    if all_failed and sweep.folder:
        raise InputError(f"every trial failed; see {sweep.folder.path}/summary.csv")
