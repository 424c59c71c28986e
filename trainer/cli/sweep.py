"""Run the trials of a grid or a search, and report the best."""

from __future__ import annotations

import math
import os
import re
import shlex
import sys
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from gnn_ascend.errors import InputError
from gnn_ascend.log import printed
from trainer.cli.compose import job_settings, to_settings, warn_unused
from trainer.cli.leaderboard import Setting
from trainer.cli.overrides import as_typed
from trainer.cli.pruning import Pruner
from trainer.cli.sweep_folder import Record, SweepFolder, has_seeds, settings_of
from trainer.cli.trial import end_with, run_trial
from trainer.cli.worker_slots import WorkerSlots, first_free
from trainer.config.settings import Config, Train, is_lower_better
from trainer.storage.files import fresh_folder

SLURM_TRIALS = 8  # that a search proposes at a time, at most
VALIDATION_SHARE = 0.1  # carved where a dataset has none


def direction_of(monitor: str | None, *, _root_: DictConfig) -> str:
    """Return "minimize" or "maximize" for `eval.monitor`, or else for the default metric of the config's problem."""
    if not monitor:
        from trainer.problems.registry import problem_of

        # The sections' names are not resolved until a trial runs.
        sections = {
            group: {key: _root_[group][key] for key in _root_[group] if key != "name"} for group in ("model", "dataset")
        }
        config = Config(**to_settings(OmegaConf.create(sections)), train=Train())
        with printed(False):  # each trial says it again
            config = problem_of(config).resolved({})
        monitor = problem_of(config).monitor()
    return "minimize" if is_lower_better(monitor) else "maximize"


def _trials_named(arguments: list[str]) -> list[str]:
    """The arguments that decide what each trial is, and not where or how many of them run."""
    elsewhere = r"\+*(run_dir|hydra/launcher|hydra\.(launcher\.\w+|sweep\.dir|sweeper\.n_trials))=|-m$|--multirun$"
    return [word for word in arguments if not re.match(elsewhere, word)]


def trials_at_once(*, _root_: DictConfig) -> int:
    """How many a search proposes at a time."""
    launcher = _root_.hydra.launcher
    return (
        min(launcher.array_parallelism, SLURM_TRIALS)
        if "array_parallelism" in launcher
        else WorkerSlots.of(launcher).at_once
    )


@dataclass
class Sweep:
    """A launcher copies it into each process that runs trials."""

    arguments: list[str]
    folder: SweepFolder | None = None
    pid: int = field(default_factory=os.getpid)

    def require_free(self, folder: SweepFolder) -> None:
        """The command that began a sweep may continue it."""
        if (before := folder.arguments()) is None or _trials_named(before) != _trials_named(self.arguments):
            folder.require_vacant()

    def claim(self, run_dir: str | None) -> str:
        """The sweep's folder. Hydra asks for it before the first trial, and again for each."""
        if self.folder is None:
            folder = SweepFolder(fresh_folder("sweep") if run_dir is None else Path(str(run_dir)).expanduser())
            self.require_free(folder)
            if int(os.environ.get("WORLD_SIZE", 1)) > 1:
                raise InputError(
                    "a sweep's trials each take one device; start it without torchrun, with hydra/launcher=joblib"
                )
            self.folder = folder
        return str(self.folder.path)

    def _trial_of(self, composed: DictConfig, overrides: list[str], run_dir: Path) -> tuple[dict[str, Any], list[str]]:
        """Its settings, and the overrides that repeat it."""
        settings = {**job_settings(composed), "run_dir": str(run_dir)}
        overrides = [as_typed(word) for word in overrides if not re.match(r"\+*(run_dir=|hydra[./])", word)]
        overrides = [re.sub(r"^sweep=.*", f"model={settings['model'].get('name')}", word) for word in overrides]
        if settings["dataset"].get("valid") == 0:
            settings["dataset"]["valid"] = VALIDATION_SHARE
            overrides = [word for word in overrides if not word.startswith("dataset.valid=")]
            overrides.append(f"dataset.valid={VALIDATION_SHARE}")
        return settings, list(dict.fromkeys(overrides))

    def trial(self, composed: DictConfig, overrides: list[str]) -> float:
        """Run and record one trial, unless it has ended before. Return its validation metric, or the worst value."""
        own = HydraConfig.get()
        number, slots, searching = int(own.job.num), WorkerSlots.of(own.launcher), "direction" in own.sweeper
        if own.job.chdir:
            raise InputError("hydra.job.chdir=true would change what the paths in the settings mean; leave it out")
        if composed.resume is not None:
            raise InputError("resume continues one run; it cannot be swept")
        if not number:
            warn_unused(own.overrides.hydra, ["hydra.run.dir"], "in a sweep, whose folder is hydra.sweep.dir")
        # run_dir comes first. By default hydra.sweep.dir is the claimed folder itself.
        folder = SweepFolder(Path(self.claim(own.sweep.dir if composed.run_dir is None else composed.run_dir)))
        if Path(own.sweep.dir) != folder.path and not number:
            warn_unused(own.overrides.hydra, ["hydra.sweep.dir"], "beside run_dir")
        if slots.launcher in ("joblib", "local") and os.getpid() != self.pid:
            end_with(self.pid)
        run_dir = folder.path / str(number if own.sweep.subdir == "." else own.sweep.subdir)
        settings, overrides = self._trial_of(composed, overrides, run_dir)
        folder.begin(self.arguments)
        batch = number - number % own.sweeper.get("n_jobs", 1)
        finished = [x for x in folder.records() if x["monitor"] and x["row"]["trial"] < batch] if searching else []
        if finished:  # a search that an earlier release began goes on by its metric
            settings["eval"]["monitor"] = finished[0]["monitor"]
        pruner = Pruner([x["curve"] for x in finished if x.get("curve") and own.sweeper.get("prune")])
        with folder.lock(number):
            record = folder.record(number)
            if record and record["overrides"] != overrides:
                raise InputError(
                    f"trial {number} of {folder.path} had {shlex.join(record['overrides'])}, so this is another sweep"
                )
            if record and (record["monitor"] or searching):
                require_same_files(record["sources"])
                print(f"Trial {number} has ended before: {shlex.join(overrides)}", flush=True)
            else:
                folder.add(record := self._run(number, settings, overrides, slots, folder, pruner))
        if record["monitor"]:
            return float(record["row"][f"valid/{record['monitor']}"])
        return math.inf if str(own.sweeper.get("direction")).endswith("minimize") else -math.inf

    def _run(
        self,
        number: int,
        settings: dict[str, Any],
        overrides: list[str],
        slots: WorkerSlots,
        folder: SweepFolder,
        pruner: Pruner,
    ) -> Record:
        turns = {n: str(folder.lock(f"slot {n}").lock_file) for n in range(slots.at_once)}
        with first_free(turns) if slots.launcher == "local" else nullcontext():
            print("\n" * (not slots.side_by_side) + f"Trial {number}: {shlex.join(overrides)}", flush=True)
            start, outcome = time.perf_counter(), run_trial(settings, slots, pruner)
        row = {"trial": number, **dict(word.partition("=")[::2] for word in overrides)}
        row |= {"status": "failed" if "error" in outcome else "ok", "error": outcome.get("error", "")}
        row["seconds"] = round(outcome.get("seconds", time.perf_counter() - start), 1)
        record = {"row": row, "overrides": overrides, "run_dir": settings["run_dir"], "monitor": outcome.get("monitor")}
        if "error" in outcome:
            print(f"Trial {number} failed: {outcome['error']}", file=sys.stderr)
            return record | {"sources": {}}
        record["curve"] = outcome["curve"]
        if "stopped" in outcome:
            row |= {"status": "stopped", "epochs": outcome["curve"][-1][0]}
            row |= {f"valid/{name}": value for name, value in outcome["stopped"].items()}
            print(
                f"Trial {number} stopped after epoch {row['epochs']}: the best trials were ahead by then",
                flush=True,
            )
            return record | {"sources": {}}
        result, monitor = outcome["result"], outcome["monitor"]
        row |= {"epochs": result["epochs"], "loss": result["loss"]}
        row |= {f"{part}/{name}": value for part in ("valid", "test") for name, value in result[part].items()}
        if slots.side_by_side:
            print(f"Trial {number} finished: validation {monitor} {result['valid'][monitor]:.4f}", flush=True)
        return record | {"sources": outcome["sources"]}

    def report(self) -> bool:
        """Print the best trial. Return whether any trial has ended and all of them have failed."""
        records = self.folder.records() if self.folder else []
        finished = [x for x in settings_of(records) if x.rows]
        if not (self.folder and finished):
            return bool(records)
        # Flags such as --config-dir, with their values, are needed again.
        flags = [
            word for word in self.arguments if (word[0] == "-" or "=" not in word) and word not in ("-m", "--multirun")
        ]
        best = max(finished, key=Setting.merit)
        early = sum(record["row"]["status"] == "stopped" for record in records)
        stopped = f", and {early} were stopped early" * bool(early)
        trial, count = best.typical(), sum(len(x.rows) for x in finished)
        print(f"\n{count} of {len(records)} trials finished{stopped}; see {self.folder.path}/summary.csv")
        if has_seeds(records):
            print(f"Validation {best.monitor} of each setting, as mean ± standard deviation; see also settings.csv")
            for setting in sorted(finished, key=Setting.merit, reverse=True):
                failed = f", {setting.trials - len(setting.rows)} failed" * (setting.trials > len(setting.rows))
                print(f"  {setting.describe()}{failed}  {shlex.join(setting.overrides)}")
            print(f"Best: the setting of trial {trial['trial']}, with {best.describe()}. Repeat it with")
        else:
            print(f"Best: trial {trial['trial']}, with validation {best.monitor} {best.describe()}. Repeat it with")
        seed = [f"seed={trial['seed']}"] if "seed" in trial else []
        print(f"  python -m trainer {shlex.join(flags + best.overrides + seed)}")
        print("Train it on every row with")
        (run_dir,) = (record["run_dir"] for record in records if record["row"] is trial)
        print(f"  python -m trainer {shlex.quote('refit=' + run_dir)}")
        return False


def require_same_files(sources: dict[str, str]) -> None:
    from gnn_ascend.data.source import sha256

    for name, digest in sources.items():
        if Path(name).exists() and sha256(Path(name)) != digest:
            raise InputError(f"the data has changed since the sweep began: {name} differs. Start a new sweep")
