"""Train a run's settings again on every row, with nothing held out."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Data, sha256
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.config.settings import Config
from trainer.config.typed import convert
from trainer.reporting.run_log import run_log
from trainer.run_folder import Origin, RunFolder
from trainer.training.prepared import load_data, whole_of
from trainer.training.run import Job, run_job, table_keys

WARM_SHARE = 3  # a warm start takes one epoch for this many
_KEYS = {
    "warm": bool, "run_dir": str, "device": str, "backend": str, "data_root": str, "seed": int, "profile": bool,
    "train.epochs": int, "train.shard": str,
}  # fmt: skip
_FILES = ("path", "test_path", "relations", "edges", "nodes", "features")
_SPLITTING = ("dataset.train", "dataset.valid", "dataset.split")


def _found(old: RunFolder) -> tuple[int, dict[str, Any]]:
    """What its validation chose: the epoch, and model settings."""
    if not (old.metrics.exists() and old.weights.exists()):
        raise InputError(f"{old.path} has not finished; finish it with resume={old.path}")
    try:
        metrics = json.loads(old.metrics.read_bytes())
        return int(metrics["best_epoch"] or metrics["epochs"]), dict(metrics.get("chosen", {}))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{old.metrics} is damaged: {error!r}") from None


def _anchored(setting: Any, sources: list[str]) -> Any:
    """Settings with their files' paths as the run resolved them, so that the current folder does not matter."""
    if isinstance(setting, dict):
        return {key: _anchored(value, sources) for key, value in setting.items()}
    parts = tuple(x for x in Path(setting).parts if x != "..") if isinstance(setting, str) else ()
    found = [name for name in sources if parts and Path(name).parts[-len(parts) :] == parts]
    return found[0] if len(found) == 1 else setting


def _changed(section: dict[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    inner = section.get(path[0])
    if path[1:]:  # a relation that was only a path may be given its parts
        value = _changed({"path": inner} if isinstance(inner, str) else inner or {}, path[1:], value)
    return {**section, path[0]: value}


def _data(old: RunFolder, config: Config, tables: dict[str, Any], new_source: bool, warm: bool) -> Data:
    """The run's own copy, unless other data is named or one of its files has changed."""
    record = old.record()
    newer = [name for name, digest in record["sources"].items() if Path(name).exists() and sha256(Path(name)) != digest]
    if not (new_source or tables or newer):
        log.info(f"Refitting on the data that {old.path} holds")
        return whole_of(old)
    for key in record.get("tables", ()):
        group, _, name = key.partition(".")
        if key not in tables and not (config.dataset.get(group) and (not name or name in config.dataset[group])):
            raise InputError(
                f"{old.path} was given a table for dataset.{key}; a refit on new data needs one too, or a file"
            )
    if newer and not new_source:
        log.info(f"{newer[0]} has changed since that run, so it is read again")
    recipe = {}
    if config.model_class().task == "classification" and isinstance(before := old.data(), Nodes):
        recipe = {"target": before.target} | (before.recipe if warm else {})  # old weights need the old features
    return load_data(config, tables, True, recipe)


def refit(run: str | Path, changes: Mapping[str, Any], tables: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`changes` are by their keys on the command line."""
    with run_log() as log_file:
        return run_job(_job(RunFolder(run), changes, table_keys(tables)), log_file)


def _job(old: RunFolder, changes: Mapping[str, Any], given: dict[str, Any]) -> Job:
    config, before = old.config(), old.origin()
    files = {key: x for key, x in config.dataset.items() if key in _FILES}
    dataset, settings = config.dataset | _anchored(files, list(old.record()["sources"])), {}
    for key, value in changes.items():
        if key in _SPLITTING:
            raise InputError(f"a refit holds nothing out, so {key} has no meaning")
        if key.startswith("dataset."):
            dataset = _changed(dataset, key.split(".")[1:], value)
        elif key in _KEYS:
            settings[key] = convert(value, _KEYS[key], key)
        else:
            raise InputError(
                f"a refit keeps the settings that were measured, so {key} cannot be given; "
                f"only {', '.join(_KEYS)} and the dataset's keys can"
            )
    warm, here, (best, chosen) = settings.pop("warm", False), str(old.path.resolve()), _found(old)
    if not best and (idle := ["warm"] * warm + ["train.epochs"] * ("train.epochs" in settings)):
        log.warning(f"{' and '.join(idle)} can have no effect on a model that has no epochs")
        warm = False
    origin = Origin(*(before[:2] if before else (here, best)), here if warm else None)
    epochs = settings.pop("train.epochs", max(1, origin.epochs // WARM_SHARE) if warm else origin.epochs or 1)
    config = replace(
        config,
        model=config.model | chosen,
        dataset=dataset,
        train=replace(
            config.train, epochs=epochs, patience=None, shard=settings.pop("train.shard", config.train.shard)
        ),
        eval=replace(config.eval, monitor=None),
        **{"run_dir": None, "profile": False, **settings},
    )
    new_source = any(key.startswith("dataset.") or key == "data_root" for key in changes)
    in_memory = list(given) if new_source or given else old.record().get("tables", [])
    return Job(config, lambda: _data(old, config, given, new_source, warm), tables=in_memory, origin=origin)
