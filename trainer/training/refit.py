"""Train a run's settings again on every row, with nothing held out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Data, sha256
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.config.settings import Config
from trainer.config.trust import require_source
from trainer.config.typed import convert
from trainer.reporting.run_log import run_log
from trainer.run_folder import Origin, RunFolder
from trainer.storage.inputs import Inputs, described, named_in, recorded, typed_paths, with_paths
from trainer.training.prepared import load_data, whole_of
from trainer.training.run import Job, run_job, table_keys

WARM_SHARE = 3  # a warm start takes one epoch for this many
_KEYS = {
    "warm": bool, "run_dir": str, "device": str, "backend": str, "data_root": str, "seed": int, "profile": bool,
    "train.epochs": int, "train.shard": str,
}  # fmt: skip
_SPLITTING = ("dataset.train", "dataset.valid", "dataset.split", "dataset.cut")


def _changed(section: dict[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    inner = section.get(path[0])
    if path[1:]:  # a relation that was only a path may be given its parts
        value = _changed({"path": inner} if isinstance(inner, str) else inner or {}, path[1:], value)
    return {**section, path[0]: value}


def _lacks_rows(data: Data, dataset: dict[str, Any]) -> bool:
    """Whether a run's copy may have fewer rows than its files would give with nothing held out."""
    if isinstance(data, Network) and {"user-item", "item-user"} & set(data.relations) - set(data.held_relations):
        return True
    filters = dataset.get("core", 1) > 1 or dataset.get("min_rating") is not None
    return isinstance(data, Interactions) and data.by_time and filters


def _reads_again(old: RunFolder, inputs: Inputs, dataset: dict[str, Any]) -> bool:
    files = {x["path"]: x["sha256"] for x in inputs.values() if x["path"]} if inputs else old.record()["sources"]
    present = {name: digest for name, digest in files.items() if Path(name).exists()}
    if changed := [name for name, digest in present.items() if sha256(Path(name)) != digest]:
        log.info(f"{changed[0]} has changed since that run, so it is read again")
        return True
    if not _lacks_rows(old.data(), dataset):
        return False
    if not (readable := len(present) == len(inputs or files) > 0):
        log.warning(f"{old.path} holds only the rows that its split kept; give its data again to train on all of them")
    return readable


def _newer_data(old: RunFolder, config: Config, tables: dict[str, Any], warm: bool) -> Data:
    require_source(config.dataset)
    recipe = {}
    if config.model_class().task == "classification" and isinstance(before := old.data(), Nodes):
        # Old weights need the old features. The first release took the columns of numbers, and stored no recipe.
        recipe = {"target": before.target} | ((before.recipe or {"only_numbers": True}) if warm else {})
    return load_data(config, tables, True, recipe)


def refit(run: str | Path, changes: Mapping[str, Any], tables: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`changes` are by their keys on the command line."""
    with run_log() as log_file:
        return run_job(_job(RunFolder(run), changes, table_keys(tables)), log_file)


def _job(old: RunFolder, changes: Mapping[str, Any], given: dict[str, Any]) -> Job:
    config, before = old.config(), old.origin()
    inputs = recorded(old.record(), config.dataset)
    dataset, settings = with_paths(config.dataset, inputs), {}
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
    warm, here, results = settings.pop("warm", False), str(old.path.resolve()), old.results()
    best, chosen = results["best_epoch"] or results["epochs"], results.get("chosen", {})
    if not best and (idle := ["warm"] * warm + ["train.epochs"] * ("train.epochs" in settings)):
        log.warning(f"{' and '.join(idle)} can have no effect on a model that has no epochs")
        warm = False
    origin = (before or Origin(here, best, None))._replace(warm_from=here if warm else None, parent=here)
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
    new_source = given or any(key.startswith("dataset.") or key == "data_root" for key in changes)
    if not (new_source or _reads_again(old, inputs, dataset)):
        log.info(f"Refitting on the data that {old.path} holds")
        return Job(config, partial(whole_of, old), inputs=lambda _: inputs, origin=origin)
    for key in (key for key, x in inputs.items() if x["path"] is None):
        if key not in {*given, *typed_paths(dataset)} and f"dataset.{key}" not in changes:
            raise InputError(
                f"{old.path} was given a table for dataset.{key}, or a link that it did not record; "
                "a refit on new data needs a table or a file for it"
            )
    load = partial(_newer_data, old, config, given, warm)
    return Job(config, load, inputs=partial(described, named_in(dataset, given)), origin=origin)
