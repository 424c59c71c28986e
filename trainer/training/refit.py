"""Train a run's settings again on every row, with nothing held out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gnn_ascend.data.graphs.node_features import kinds_only
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.own_events import NO_TIMES
from gnn_ascend.data.source import Data, sha256
from gnn_ascend.data.tables.columns import plain
from gnn_ascend.data.tables.schema import TableSchema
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
from trainer.training.turnover import check_turnover

WARM_SHARE = 3  # a warm start takes one epoch for this many
_KEYS = {
    "warm": bool, "force": bool, "run_dir": str, "device": str, "backend": str, "data_root": str, "seed": int,
    "profile": bool, "train.epochs": int, "train.shard": str,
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


def _newer_data(old: RunFolder, config: Config, tables: dict[str, Any], warm: bool, force: bool) -> Data:
    """Load all rows of the new data, read as the old run read its own, and compare the two."""
    require_source(config.dataset)
    before = old.data()
    recipe: dict[str, Any] = {}
    schema = TableSchema()
    if isinstance(before, Nodes):
        recipe = _recipe_to_keep(before, warm)
    else:
        schema = before.schema
    data = load_data(config, tables, True, recipe, schema)
    if isinstance(before, Interactions) and isinstance(data, Interactions):
        _require_same_columns(before, data, config.dataset)
    check_turnover(before, data, old.path, force)
    return data


def _recipe_to_keep(before: Nodes, warm: bool) -> dict[str, Any]:
    """Return what a refit keeps of how the old run's tables became its graph."""
    if warm:  # old weights need the old features. The first release took the columns of numbers, and stored no recipe
        return {"target": before.target} | (before.recipe or {"only_numbers": True})
    return {"target": before.target} | kinds_only(before.recipe)


def _require_same_columns(before: Interactions, data: Interactions, dataset: dict[str, Any]) -> None:
    """Refuse a log without the times or the weights that the old run had, unless the user has turned them off."""
    turned_off = {
        "times": dataset.get("time") == NO_TIMES,
        "weights": "weight" in dataset and dataset["weight"] is None and not dataset.get("events"),
    }
    for column in ("times", "weights"):
        if before.has(column) and not data.has(column):
            if not turned_off[column]:
                raise InputError(f"the run was trained with {column}, and the new data has none")
            log.warning(f"the run was measured with {column}, which this refit does without")
    for role in before.schema.positions:
        old_heading = before.schema.heading(role)
        heading = data.schema.heading(role)
        if old_heading and heading and plain(old_heading) != plain(heading):
            log.info(f"The {role} is read from the column {heading!r}, where the run read {old_heading!r}")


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
    force = settings.pop("force", False)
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
        log.info("It is the same data, so no id is lost or gained")
        return Job(config, partial(whole_of, old), inputs=lambda _: inputs, origin=origin)
    for key in (key for key, x in inputs.items() if x["path"] is None):
        if key not in {*given, *typed_paths(dataset)} and f"dataset.{key}" not in changes:
            raise InputError(
                f"{old.path} was given a table for dataset.{key}, or a link that it did not record; "
                "a refit on new data needs a table or a file for it"
            )
    load = partial(_newer_data, old, config, given, warm, force)
    return Job(config, load, inputs=partial(described, named_in(dataset, given)), origin=origin)
