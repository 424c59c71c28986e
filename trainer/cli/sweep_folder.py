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
from trainer.cli.leaderboard import Setting
from trainer.config.settings import is_lower_better
from trainer.config.trust import require_importable, require_source
from trainer.storage.files import write_text

Record = dict[str, Any]  # of a trial that has ended: its "row" of the summary, "overrides", "run_dir" and "monitor"
_PLAIN = re.compile(
    r"-m|--multirun|-cd|(model|dataset|experiment|sweep|hydra/launcher|hydra/sweeper(/sampler)?)=[\w,-]+"
    r"|hydra\.sweep\.subdir=([\w./-]|\$\{[\w.]+\})+"
    r"|[+~]*((model|dataset|train|eval)\.[^=@/]+|device|backend|seed|data_root|data_url|run_dir|profile|hydra\.sweep\.dir"
    r"|hydra\.sweeper\.(n_trials|n_jobs|direction|prune|max_failure_rate|sampler\.seed|params\.(model|dataset|train)\.\w+))(=[^$]*)?"
    r"|hydra\.launcher\.(n_jobs|timeout_min|array_parallelism|cpus_per_task|gpus_per_node|mem_gb|partition)=[\w.-]+"
)


def _write_summary(path: Path, rows: list[dict[str, Any]]) -> None:
    import pyarrow as pa

    from trainer.storage.table_file import write_table

    names = dict.fromkeys(name for row in rows for name in row)
    table = pa.table({name: [row.get(name) for row in rows] for name in names})
    write_table(path, table.schema, [table])


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def settings_of(records: list[Record]) -> list[Setting]:
    settings: dict[tuple[str, ...], Setting] = {}
    for record in records:
        unseeded = [word for word in record["overrides"] if not word.lstrip("+").startswith("seed=")]
        setting = settings.setdefault(tuple(unseeded), Setting(unseeded))
        setting.trials += 1
        if monitor := record["monitor"]:
            setting.rows.append(record["row"])
            setting.monitor, setting.sign = monitor, -1 if is_lower_better(monitor) else 1
    return list(settings.values())


def has_seeds(records: list[Record]) -> bool:
    return len({record["row"].get("seed") for record in records}) > 1


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def _books(self) -> Path:
        return self.path / ".sweep"

    def arguments(self) -> list[str] | None:
        """Of the command that began it, or None if it holds no sweep that can go on."""
        return list(_read(file)) if (file := self._books / "arguments.json").exists() else None

    def require_harmless(self, arguments: list[str]) -> None:
        """The folder may come from anyone, and Hydra calls what its overrides name. So only plain ones are taken."""
        for before, word in zip(["", *arguments], arguments, strict=False):
            key, _, value = word.lstrip("+~").partition("=")
            if "--config-dir" in (before, key) or before == "-cd":
                place = Path(value.strip("'\"") if key == "--config-dir" else word).resolve()
                plain = word == "--config-dir" or not place.is_relative_to(self.path.resolve())
            elif key in ("model._target_", "dataset._target_") and re.fullmatch(r"[\w.,]+", value):
                plain = True
                for target in value.split(","):
                    require_importable(target, key.partition(".")[0], self.path)
                    if key == "dataset._target_":
                        require_source({"_target_": target})
            else:
                plain = bool(_PLAIN.fullmatch(word)) and "_target_" not in word
            if not plain:
                raise InputError(
                    f"{self.path} was begun with {word}, which could run code, so resume does not take it from there. "
                    f"If you trust it, continue with the command itself: python -m trainer {shlex.join(arguments)}"
                )

    def require_vacant(self) -> None:
        if any((self.path / name).exists() for name in ("summary.csv", "run.json", "0")):
            more = f", or continue it with resume={self.path}" * (self.arguments() is not None)
            raise InputError(f"{self.path} already holds a sweep or a run; choose another folder{more}")

    def begin(self, arguments: list[str]) -> None:
        self._books.mkdir(parents=True, exist_ok=True)
        with self.lock("summary"):
            write_text(self._books / "arguments.json", json.dumps(arguments))

    def lock(self, name: object) -> filelock.BaseFileLock:
        return filelock.FileLock(self._books / f"{name}.lock")

    def record(self, number: int) -> Record | None:
        return dict(_read(file)) if (file := self._books / f"{number}.json").exists() else None

    def records(self) -> list[Record]:
        return sorted(map(_read, self._books.glob("[0-9]*.json")), key=lambda record: record["row"]["trial"])

    def add(self, record: Record) -> None:
        with self.lock("summary"):
            write_text(self._books / f"{record['row']['trial']}.json", json.dumps(record))
            self.summarise()

    def summarise(self) -> None:
        records = self.records()
        _write_summary(self.path / "summary.csv", [record["row"] for record in records])
        if has_seeds(records):
            _write_summary(self.path / "settings.csv", [x.summary() for x in settings_of(records)])
