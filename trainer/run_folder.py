"""The folder of a run. docs/reference/runs.md describes its files."""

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
from trainer.storage.cache import MIN_CACHED_EDGES, cached
from trainer.storage.files import write_text
from trainer.storage.schema import Schema
from trainer.storage.tensor_file import load_tensors, read_note

SCHEMA = Schema("format", {})  # versions run.json, and with it the layout of the whole folder
FORMAT = SCHEMA.version
SAW_VALIDATION = {"trained_on": ["train", "valid"]}  # in the note of weights that trained on the validation split too


class Origin(NamedTuple):
    """The runs that a refit comes from. run.json stores this under "refit".

    Attributes:
        measured_by: The folder of the first run in the chain of refits, which held data out and so has metrics.
        epochs: That run's best number of epochs.
        warm_from: The folder of the run whose weights this refit started from, or None if it started afresh.
        parent: The folder of the run that was refitted. This refit's exported vectors are rotated to match that run's.
    """

    measured_by: str
    epochs: int
    warm_from: str | None
    parent: str | None = None


class RunFolder:
    """The folder of one training run: the paths of its files, and methods that write and read them.

    Creating this object touches no file.

    Attributes:
        path: The folder.
        record_file: run.json, which has the folder's format, the libraries' versions and the data's digests.
        config_file: config.yaml, the resolved config.
        log: train.log.
        metrics: metrics.json, which is written when the run finishes.
        weights: model.safetensors, the finished model.
        checkpoint: The state from which training resumes.
        final_checkpoint: The state of the second fit, which trains on the validation split too.
        rotation: In a refit, the matrix that rotates its exported vectors to match those of the refitted run.
        vectors: With `train.shard=rows`, the final user and item vectors.
        data_folder: The run's own copy of its data.
        board: The folder of TensorBoard's events.
        profile: The folder of the profiler's trace.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.record_file = self.path / "run.json"
        self.config_file = self.path / "config.yaml"
        self.log = self.path / "train.log"
        self.metrics = self.path / "metrics.json"
        self.weights = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.final_checkpoint = self.path / "final-checkpoint.safetensors"
        self.rotation = self.path / "rotation.safetensors"
        self.vectors = self.path / "vectors.safetensors"
        self.data_folder = self.path / "data"
        self.board = self.path / "tensorboard"
        self.profile = self.path / "profile"
        # Exists while `create` works. If it is left behind, the files beside it are ours and may be overwritten.
        self._starting_marker = self.path / ".starting"

    def require_vacant(self) -> None:
        """Raise InputError if a new run in this folder would overwrite another run, or one of the user's files."""
        if self.record_file.exists() or (self.path / "fold-0/run.json").exists():
            raise InputError(
                f"run_dir {self.path} already holds a run; continue it with resume={self.path}, or choose another"
            )
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"run_dir {self.path} is a file, not a folder")
        if self._starting_marker.exists():
            return
        paths_to_write = (
            self.config_file,
            self.log,
            self.metrics,
            self.checkpoint,
            self.weights,
            self.vectors,
            self.final_checkpoint,
            self.rotation,
            self.board,
            self.data_folder,
        )
        for path in paths_to_write:
            if path.exists():
                raise InputError(
                    f"run_dir {self.path} already holds {path.name}, which a run would overwrite; choose another"
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if it is missing, and lock it for the block, so that only one process trains in it.

        The system frees the lock however the process ends.

        Raises:
            InputError: If another process holds the lock.
        """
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
        """Start a new run in the folder: write its config, its copy of the data, and last run.json.

        `facts` are further entries for run.json, such as the libraries' versions.
        """
        self.require_vacant()
        self._starting_marker.touch()
        self.write_config(config)
        digests = stored_data.store(data, self.data_folder)
        record = {**facts, "sources": data.sources, "stored": digests}
        record = SCHEMA.add_version(config_file.SCHEMA.add_version(record))  # it has the version of config.yaml too
        write_text(self.record_file, json.dumps(record, indent=1))
        self._starting_marker.unlink()

    def write_config(self, config: Config) -> None:
        """Write `config` to the run's config.yaml."""
        write_text(self.config_file, yaml.safe_dump(dataclasses.asdict(config), allow_unicode=True, sort_keys=False))

    def record(self) -> dict[str, Any]:
        """Read and return the content of run.json, in the present format.

        "sources" has the SHA-256 of each file that the data came from, and "stored" of each file in `data/`.

        Raises:
            InputError: If the folder holds no run, or run.json is damaged or from a newer release.
        """
        if not self.record_file.is_file():
            if (self.path / "summary.csv").is_file():
                raise InputError(f"{self.path} holds a sweep; name one of its trials, such as {self.path / '0'}")
            if (self.path / "fold-0/run.json").is_file():
                raise InputError(f"{self.path} holds a run for each fold; name one, such as {self.path / 'fold-0'}")
            raise InputError(f"{self.path} holds no run: it has no run.json")
        try:
            stored = json.loads(self.record_file.read_bytes())
            record = SCHEMA.add_version(SCHEMA.migrate(stored, self.path))
            for name in ("sources", "stored"):
                record[name] = dict(record[name])  # raises if the entry is missing or is no mapping
            return record
        except InputError:  # a ValueError, whose message must not be replaced below
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.record_file} is damaged: {error!r}") from None

    def config(self) -> Config:
        """Read and return the config with which the run was trained."""
        return config_file.read_config(self.config_file, self.record())

    def origin(self) -> Origin | None:
        """Return the runs that this refit comes from, or None if the run is no refit."""
        refit = self.record().get("refit")
        if not refit:
            return None
        return Origin(refit["measured_by"], refit["epochs"], refit["warm_from"], refit.get("parent"))

    def data(self) -> Data:
        """Check and return the run's own copy of its data, with the splits as they were made."""
        return stored_data.restore(self.data_folder, self.record()["stored"])

    def data_with_validation(self) -> Data:
        """Return the run's data with the validation pairs merged into the training pairs.

        A large result is kept in the cache on disk, and memory-mapped from there.
        """
        data = self.data()
        if len(data.train) < MIN_CACHED_EDGES:
            return data.with_validation()
        key = ("with validation", stored_data.SCHEMA.version, self.record()["stored"])
        fill = partial(stored_data.build_and_store, data.with_validation)
        return cached(key, fill, read=stored_data.read_unchecked, without=data.with_validation)

    def model_saw_validation(self) -> bool:
        """Return whether the stored model was trained on the validation split too."""
        return "trained_on" in (read_note(self.weights) or ())

    def model_config(self) -> Config:
        """Return the run's config, with the values under `model` that validation chose for the stored model."""
        config = self.config()
        note = read_note(self.weights) or {}
        return dataclasses.replace(config, model=config.model | note.get("chosen", {}))

    def stored_rotation(self) -> np.ndarray | None:
        """Return the (dim, dim) matrix that aligns a refit's vectors with the refitted run's, if there is one."""
        if not self.rotation.exists():
            return None
        tensors, _ = load_tensors(self.rotation)
        return tensors["rotation"].numpy()

    def model_data(self) -> Data:
        """Return the data as the stored model trained on it: with the validation pairs merged in, if it saw them."""
        return self.data_with_validation() if self.model_saw_validation() else self.data()

    def results(self) -> dict[str, Any]:
        """Read and return the content of a finished run's metrics.json.

        Raises:
            InputError: If the run has not finished, or the file is damaged.
        """
        if not (self.metrics.exists() and self.weights.exists()):
            raise InputError(f"{self.path} has not finished; finish it with resume={self.path}")
        try:
            results = json.loads(self.metrics.read_bytes())
            required = {name: results[name] for name in ("epochs", "best_epoch", "valid")}  # raises if one is missing
            return required | results
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.metrics} is damaged: {error!r}") from None

    def require_same_sources(self, moved_to: Path | None) -> None:
        """Raise InputError if a file that the run's data came from has changed since the run began.

        A resumed run trains on its own copy of the data, so a changed file would be silently ignored. A file that is
        gone does no harm.

        Args:
            moved_to: The folder in which the files lie now, or None to look where they were.
        """
        for name, digest in self.record()["sources"].items():
            path = Path(name) if moved_to is None else moved_to / Path(name).name
            if path.exists() and sha256(path) != digest:
                raise InputError(
                    f"the data has changed since the run began: {path} differs. Restore it, or start a new run"
                )
