"""The folder of a sweep. Trials may run in any process, so all that is known of them is in its files."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from gnn_ascend.errors import InputError
from trainer.cli.leaderboard import TrialGroup
from trainer.config.settings import is_lower_better
from trainer.config.trust import require_importable, require_source
from trainer.storage.files import write_text

# What is stored of a trial that has ended:
#   "row":       its row of summary.csv, with its number under "trial", and a "status" of "ok", "stopped" or "failed"
#   "overrides": the overrides that repeat it as a single run
#   "run_dir":   its folder
#   "monitor":   the name of its validation metric, or None if it failed or was pruned
#   "curve":     its validation curve, unless it failed
#   "sources":   the SHA-256 of each data file, if it finished
Record = dict[str, Any]

# Matches the arguments that cannot make Hydra import or call anything. "$" would start an interpolation.
_HARMLESS_ARGUMENT = re.compile(
    r"""
      -m | --multirun | -cd
    # The choice of a YAML file, by its bare name.
    | (model | dataset | experiment | sweep | hydra/launcher | hydra/sweeper(/sampler)?) = [\w,-]+
    # A trial's folder, which may refer to settings but may call no resolver.
    | hydra\.sweep\.subdir = ([\w./-] | \$\{[\w.]+\})+
    # A setting of the run or of the search.
    | [+~]*
      ( (model | dataset | train | eval)\.[^=@/]+
      | device | backend | seed | data_root | data_url | run_dir | profile | hydra\.sweep\.dir
      | hydra\.sweeper\.
        (n_trials | n_jobs | direction | prune | max_failure_rate | sampler\.seed | params\.(model|dataset|train)\.\w+)
      )
      (=[^$]*)?
    # The launcher's resources.
    | hydra\.launcher\.(n_jobs | timeout_min | array_parallelism | cpus_per_task | gpus_per_node | mem_gb | partition)
      = [\w.-]+
    """,
    re.VERBOSE,
)


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    """Write rows that may have different keys. Every key becomes a column."""
    import pyarrow as pa

    from trainer.storage.table_file import write_table

    names = dict.fromkeys(name for row in rows for name in row)
    table = pa.table({name: [row.get(name) for row in rows] for name in names})
    write_table(path, table.schema, [table])


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def group_trials(records: list[Record]) -> list[TrialGroup]:
    """Group a sweep's trials, so that those whose overrides differ only in the seed are together."""
    groups: dict[tuple[str, ...], TrialGroup] = {}
    for record in records:
        overrides = [override for override in record["overrides"] if not override.lstrip("+").startswith("seed=")]
        group = groups.setdefault(tuple(overrides), TrialGroup(overrides))
        group.num_trials += 1
        if record["monitor"]:
            group.rows.append(record["row"])
            group.monitor = record["monitor"]
            group.sign = -1 if is_lower_better(group.monitor) else 1
    return list(groups.values())


def has_several_seeds(records: list[Record]) -> bool:
    """Return whether the trials with these records were given more than one value of `seed`."""
    return len({record["row"].get("seed") for record in records}) > 1


@dataclass(frozen=True)
class SweepFolder:
    """The folder of a sweep, with the methods that record its trials and read them back.

    It holds a run's folder for each trial, summary.csv with a row for each trial, and settings.csv if seeds are swept.
    The hidden folder .sweep/ has the command that began the sweep, a JSON record for each ended trial, and the locks.
    """

    path: Path

    @property
    def _state_folder(self) -> Path:
        return self.path / ".sweep"

    def stored_arguments(self) -> list[str] | None:
        """Return the arguments of the command that began the sweep, or None if there is no sweep to continue."""
        file = self._state_folder / "arguments.json"
        if not file.exists():
            return None
        return list(_read_json(file))

    def store_arguments(self, arguments: list[str]) -> None:
        """Create the folder if it is missing, and store the command's arguments for `resume=SWEEP`."""
        self._state_folder.mkdir(parents=True, exist_ok=True)
        with self.lock("summary"):
            write_text(self._state_folder / "arguments.json", json.dumps(arguments))

    def require_harmless(self, arguments: list[str]) -> None:
        """Raise InputError if one of the sweep's stored command-line arguments could run code.

        The folder may come from anyone, and Hydra calls what overrides name. So `resume=SWEEP` takes only plain
        settings, classes that are safe to import, and config folders that lie outside the sweep's folder.
        """
        for previous, argument in zip(["", *arguments], arguments, strict=False):
            key, _, value = argument.lstrip("+~").partition("=")
            if key == "--config-dir":  # "--config-dir=FOLDER", or the bare flag, whose folder is the next argument
                is_harmless = argument == "--config-dir" or not self._contains(value.strip("'\""))
            elif previous in ("--config-dir", "-cd"):
                is_harmless = not self._contains(argument)
            elif key in ("model._target_", "dataset._target_") and re.fullmatch(r"[\w.,]+", value):
                for target in value.split(","):
                    require_importable(target, key.partition(".")[0], self.path)
                    if key == "dataset._target_":
                        require_source({"_target_": target})
                is_harmless = True
            else:
                is_harmless = bool(_HARMLESS_ARGUMENT.fullmatch(argument)) and "_target_" not in argument
            if not is_harmless:
                raise InputError(
                    f"{self.path} was begun with {argument}, which could run code, so resume does not take it from "
                    f"there. If you trust it, continue with the command itself: "
                    f"python -m trainer {shlex.join(arguments)}"
                )

    def _contains(self, path: str) -> bool:
        return Path(path).resolve().is_relative_to(self.path.resolve())

    def require_vacant(self) -> None:
        """Raise InputError if the folder already holds a sweep or a run."""
        if any((self.path / name).exists() for name in ("summary.csv", "run.json", "0")):
            message = f"{self.path} already holds a sweep or a run; choose another folder"
            if self.stored_arguments() is not None:
                message += f", or continue it with resume={self.path}"
            raise InputError(message)

    def lock(self, name: object) -> filelock.BaseFileLock:
        """Return the sweep's file lock with this name, such as a trial's number. It is not yet acquired."""
        return filelock.FileLock(self._state_folder / f"{name}.lock")

    def record(self, number: int) -> Record | None:
        """Return the stored record of the trial with this number, or None if that trial has not ended."""
        file = self._state_folder / f"{number}.json"
        if not file.exists():
            return None
        return dict(_read_json(file))

    def records(self) -> list[Record]:
        """Return the stored records of all trials that have ended, in the order of their numbers."""
        records = [_read_json(file) for file in self._state_folder.glob("[0-9]*.json")]
        return sorted(records, key=lambda record: record["row"]["trial"])

    def add_record(self, record: Record) -> None:
        """Store the record of a trial that has ended, and write summary.csv and settings.csv again."""
        with self.lock("summary"):
            write_text(self._state_folder / f"{record['row']['trial']}.json", json.dumps(record))
            self._write_summaries()

    def _write_summaries(self) -> None:
        records = self.records()
        _write_csv(self.path / "summary.csv", [record["row"] for record in records])
        if has_several_seeds(records):
            _write_csv(self.path / "settings.csv", [group.summary_row() for group in group_trials(records)])
