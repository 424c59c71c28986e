"""The folder of a run. docs/runs.md describes its files."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import yaml

from gnn_ascend.data.source import Data, sha256
from gnn_ascend.errors import InputError
from trainer.config.settings import Config
from trainer.storage import config_file
from trainer.storage import data as stored_data
from trainer.storage.cache import WORTH_KEEPING, cached
from trainer.storage.files import write_text
from trainer.storage.schema import Schema
from trainer.storage.tensor_file import load_tensors, read_note

SCHEMA = Schema("format", {})  # of run.json, and so of the folder
FORMAT = SCHEMA.version
SAW_VALIDATION = {"trained_on": ["train", "valid"]}  # in the note of such weights


class Origin(NamedTuple):
    """Where a refit comes from. run.json has it under "refit"."""

    measured_by: str  # the run that held data out for these settings
    epochs: int  # that run's best
    warm_from: str | None
    parent: str | None = None  # the run that was refitted, whose vectors this one's are turned to match


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.record_file, self.config_file = self.path / "run.json", self.path / "config.yaml"
        self.log, self.metrics = self.path / "train.log", self.path / "metrics.json"
        self.checkpoint, self.weights = self.path / "checkpoint.safetensors", self.path / "model.safetensors"
        self.board, self.data_folder, self.profile = (
            self.path / "tensorboard",
            self.path / "data",
            self.path / "profile",
        )
        self.final_checkpoint = self.path / "final-checkpoint.safetensors"  # while it trains on validation too
        self.rotation = self.path / "rotation.safetensors"  # of a refit's exported vectors
        self.vectors = self.path / "vectors.safetensors"  # only with train.shard=rows
        self._starting = self.path / ".starting"  # what lies beside it is ours, from a start that was cut short

    def require_vacant(self) -> None:
        if self.record_file.exists():
            raise InputError(
                f"run_dir {self.path} already holds a run; continue it with resume={self.path}, or choose another"
            )
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"run_dir {self.path} is a file, not a folder")
        ours = [self.config_file, self.log, self.metrics, self.checkpoint, self.weights, self.vectors]
        ours += [self.final_checkpoint, self.rotation, self.board, self.data_folder]
        if not self._starting.exists() and (taken := [path.name for path in ours if path.exists()]):
            raise InputError(
                f"run_dir {self.path} already holds {taken[0]}, which a run would overwrite; choose another"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(f"{self.path} is in use by another process") from None
        try:
            yield
        finally:
            lock.release()

    def create(self, config: Config, data: Data, facts: dict[str, Any]) -> None:
        self.require_vacant()
        self._starting.touch()
        self.write_config(config)
        stored = stored_data.store(data, self.data_folder)
        record = SCHEMA.stamped(config_file.SCHEMA.stamped({**facts, "sources": data.sources, "stored": stored}))
        write_text(self.record_file, json.dumps(record, indent=1))
        self._starting.unlink()

    def write_config(self, config: Config) -> None:
        write_text(self.config_file, yaml.safe_dump(dataclasses.asdict(config), allow_unicode=True, sort_keys=False))

    def record(self) -> dict[str, Any]:
        if (self.path / "summary.csv").is_file() and not self.record_file.is_file():
            raise InputError(f"{self.path} holds a sweep; name one of its trials, such as {self.path / '0'}")
        if not self.record_file.is_file():
            raise InputError(f"{self.path} holds no run: it has no run.json")
        try:
            record = SCHEMA.stamped(SCHEMA.current(json.loads(self.record_file.read_bytes()), self.path))
            return record | {name: dict(record[name]) for name in ("sources", "stored")}
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.record_file} is damaged: {error!r}") from None

    def config(self) -> Config:
        return config_file.read_config(self.config_file, self.record())

    def origin(self) -> Origin | None:
        stored = self.record().get("refit")
        return stored and Origin(stored["measured_by"], stored["epochs"], stored["warm_from"], stored.get("parent"))

    def data(self) -> Data:
        return stored_data.restore(self.data_folder, self.record()["stored"])

    def data_with_validation(self) -> Data:
        """With the validation pairs among the training ones. A large result is mapped from the cache."""
        data = self.data()
        if len(data.train) < WORTH_KEEPING:
            return data.with_validation()
        key, merged = ("with validation", stored_data.SCHEMA.version, self.record()["stored"]), data.with_validation
        return cached(key, partial(stored_data.store_made, merged), stored_data.opened, merged)

    def model_saw_validation(self) -> bool:
        return "trained_on" in (read_note(self.weights) or ())

    def model_config(self) -> Config:
        """With the settings that validation chose for the stored model."""
        config, chosen = self.config(), (read_note(self.weights) or {}).get("chosen", {})
        return dataclasses.replace(config, model=config.model | chosen)

    def stored_rotation(self) -> np.ndarray | None:
        return load_tensors(self.rotation)[0]["rotation"].numpy() if self.rotation.exists() else None

    def model_data(self) -> Data:
        """What the stored model was trained on."""
        return self.data_with_validation() if self.model_saw_validation() else self.data()

    def results(self) -> dict[str, Any]:
        if not (self.metrics.exists() and self.weights.exists()):
            raise InputError(f"{self.path} has not finished; finish it with resume={self.path}")
        try:
            results = json.loads(self.metrics.read_bytes())
            return {name: results[name] for name in ("epochs", "best_epoch", "valid")} | results
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.metrics} is damaged: {error!r}") from None

    def require_same_sources(self, moved_to: Path | None) -> None:
        """Files that are gone are no obstacle, as the run has its own copy. Files that differ would mislead."""
        for name, digest in self.record()["sources"].items():
            path = Path(name) if moved_to is None else moved_to / Path(name).name
            if path.exists() and sha256(path) != digest:
                raise InputError(
                    f"the data has changed since the run began: {path} differs. Restore it, or start a new run"
                )
