"""Run the trials of a sweep, and report the best. A sweep is a grid (`-m`) or an Optuna search (`sweep=NAME`)."""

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

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from gnn_ascend.errors import InputError
from gnn_ascend.log import printed
from trainer.cli.compose import job_settings, to_settings, warn_unused
from trainer.cli.leaderboard import TrialGroup
from trainer.cli.overrides import unquote_text_value, values_by_key
from trainer.cli.pruning import Pruner
from trainer.cli.sweep_folder import Record, SweepFolder, group_trials, has_several_seeds
from trainer.cli.trial import exit_when_process_ends, run_trial
from trainer.cli.worker_slots import WorkerSlots, first_free_lock
from trainer.config.settings import Config, Train, is_lower_better
from trainer.storage.files import fresh_folder

MULTIRUN_FLAGS = ("-m", "--multirun")
# The most trials that a search proposes at a time under Slurm. Trials of one batch cannot learn from each other.
MAX_SLURM_BATCH = 8
VALIDATION_SHARE = 0.1  # `dataset.valid` for a dataset that has no validation split, which a sweep needs
# Matches the arguments that decide only where trials run, or how many there are. A continued sweep may change them.
_CHANGEABLE_ARGUMENT = re.compile(
    r"\+*(run_dir|hydra/launcher|hydra\.(launcher\.\w+|sweep\.dir|sweeper\.n_trials))=|-m$|--multirun$"
)


def direction_of(monitor: str | None, *, _root_: DictConfig) -> str:
    """Return whether a search must "minimize" or "maximize" its metric. This resolves `${direction:...}` in YAML.

    Args:
        monitor: The value of `eval.monitor`. If it is None, the default metric of the model and dataset is taken.
        _root_: The whole config, which OmegaConf passes.
    """
    if not monitor:
        from trainer.problems.registry import problem_of

        sections = {}
        for group in ("model", "dataset"):
            # A section's `name` cannot be resolved until a trial runs.
            sections[group] = {key: _root_[group][key] for key in _root_[group] if key != "name"}
        config = Config(**to_settings(OmegaConf.create(sections)), train=Train())
        with printed(False):  # each trial prints the same messages again
            config = problem_of(config).resolved({})
        monitor = problem_of(config).monitor()
    return "minimize" if is_lower_better(monitor) else "maximize"


def trials_at_once(*, _root_: DictConfig) -> int:
    """Return how many trials a search proposes at a time: as many as its launcher can run side by side.

    This resolves `${trials_at_once:}` in YAML. OmegaConf passes the whole config as `_root_`.
    """
    launcher = _root_.hydra.launcher
    if "array_parallelism" in launcher:  # Slurm
        return min(launcher.array_parallelism, MAX_SLURM_BATCH)
    return WorkerSlots.of(launcher).num_slots


def _defining_arguments(arguments: list[str]) -> list[str]:
    """Return the arguments that decide what each trial is, and not where or how many of them run."""
    return [argument for argument in arguments if not _CHANGEABLE_ARGUMENT.match(argument)]


def _trial_settings(composed: DictConfig, overrides: list[str], run_dir: Path) -> tuple[dict[str, Any], list[str]]:
    """Return a trial's settings, and the overrides with which a user can repeat the trial as a single run."""
    settings = {**job_settings(composed), "run_dir": str(run_dir)}
    repeat_overrides = []
    for override in overrides:
        if override.startswith("sweep="):  # the search's YAML file also chose the model
            repeat_overrides.append(f"model={settings['model'].get('name')}")
        elif not re.match(r"\+*(run_dir=|hydra[./])", override):
            repeat_overrides.append(unquote_text_value(override))
    if settings["dataset"].get("valid") == 0:
        settings["dataset"]["valid"] = VALIDATION_SHARE
        repeat_overrides = [override for override in repeat_overrides if not override.startswith("dataset.valid=")]
        repeat_overrides.append(f"dataset.valid={VALIDATION_SHARE}")
    return settings, list(dict.fromkeys(repeat_overrides))


def _finished_in_earlier_batches(folder: SweepFolder, number: int, batch_size: int) -> list[Record]:
    """Return the records of the trials that finished in a search's batches before that of trial `number`.

    The trial's own batch is left out, so that pruning does not depend on which of its trials ends first.
    """
    batch_start = number - number % batch_size
    return [record for record in folder.records() if record["monitor"] and record["row"]["trial"] < batch_start]


def _require_same_files(sources: dict[str, str]) -> None:
    """Raise InputError if a data file no longer has the SHA-256 that it had when an earlier trial read it."""
    from gnn_ascend.data.source import sha256

    for name, digest in sources.items():
        if Path(name).exists() and sha256(Path(name)) != digest:
            raise InputError(f"the data has changed since the sweep began: {name} differs. Start a new sweep")


def _train_trial(
    number: int, settings: dict[str, Any], overrides: list[str], slots: WorkerSlots, folder: SweepFolder, pruner: Pruner
) -> Record:
    """Train one trial, print how it ended, and return its record."""
    # submitit's local launcher starts every trial at once, so there each waits for a free slot.
    slot_locks = {slot: str(folder.lock(f"slot {slot}").lock_file) for slot in range(slots.num_slots)}
    with first_free_lock(slot_locks) if slots.launcher == "local" else nullcontext():
        blank_line = "" if slots.side_by_side else "\n"
        print(f"{blank_line}Trial {number}: {shlex.join(overrides)}", flush=True)
        start = time.perf_counter()
        outcome = run_trial(settings, slots, pruner)
    seconds = outcome.get("seconds", time.perf_counter() - start)

    row: dict[str, Any] = {"trial": number, **values_by_key(overrides)}
    row |= {"status": "ok", "error": "", "seconds": round(seconds, 1)}
    record = {"row": row, "overrides": overrides, "run_dir": settings["run_dir"], "monitor": outcome.get("monitor")}
    if "error" in outcome:
        row["status"] = "failed"
        row["error"] = outcome["error"]
        print(f"Trial {number} failed: {outcome['error']}", file=sys.stderr)
    elif "stopped" in outcome:
        record["curve"] = outcome["curve"]
        row["status"] = "stopped"
        row["epochs"] = outcome["curve"][-1][0]
        row |= {f"valid/{name}": value for name, value in outcome["stopped"].items()}
        print(f"Trial {number} stopped after epoch {row['epochs']}: the best trials were ahead by then", flush=True)
    else:
        record["curve"] = outcome["curve"]
        result = outcome["result"]
        row["epochs"] = result["epochs"]
        row["loss"] = result["loss"]
        for split in ("valid", "test"):
            row |= {f"{split}/{name}": value for name, value in result[split].items()}
        if slots.side_by_side:  # the trial itself has printed nothing
            monitor = outcome["monitor"]
            print(f"Trial {number} finished: validation {monitor} {result['valid'][monitor]:.4f}", flush=True)
    record["sources"] = outcome.get("sources", {})
    return record


def _print_ranking(groups: list[TrialGroup], monitor: str) -> None:
    """Print each group of trials with its mean over the seeds, the best first."""
    print(f"Validation {monitor} of each setting, as mean ± standard deviation; see also settings.csv")
    for group in sorted(groups, key=TrialGroup.sort_key, reverse=True):
        line = f"  {group.describe()}"
        num_failed = group.num_trials - len(group.rows)
        if num_failed:
            line += f", {num_failed} failed or pruned"
        print(f"{line}  {shlex.join(group.overrides)}")


@dataclass
class Sweep:
    """One sweep: claims its folder, runs each job that Hydra launches as a trial, and reports the best trial.

    A launcher copies this object into each process that runs trials, so results are shared only through the folder.

    Attributes:
        arguments: The command line's arguments.
        folder: The sweep's folder. It is None until it is claimed, and stays None in a command that is no sweep.
        pid: The id of the process that began the sweep.
    """

    arguments: list[str]
    folder: SweepFolder | None = None
    pid: int = field(default_factory=os.getpid)

    def require_usable(self, folder: SweepFolder) -> None:
        """Raise InputError if `folder` holds a run or another sweep. A sweep that this command began may go on."""
        stored = folder.stored_arguments()
        if stored is None or _defining_arguments(stored) != _defining_arguments(self.arguments):
            folder.require_vacant()

    def claim_folder(self, run_dir: str | None) -> str:
        """Return the path of the sweep's folder. The first call chooses it: `run_dir`, or a new folder under outputs/.

        This resolves `${sweep_folder:...}` in YAML, which Hydra reads before the first trial and again for each trial.
        """
        if self.folder is None:
            path = fresh_folder("sweep") if run_dir is None else Path(str(run_dir)).expanduser()
            folder = SweepFolder(path)
            self.require_usable(folder)
            if int(os.environ.get("WORLD_SIZE", 1)) > 1:
                raise InputError(
                    "a sweep's trials each take one device; start it without torchrun, with hydra/launcher=joblib"
                )
            self.folder = folder
        return str(self.folder.path)

    def _folder_for_job(self, composed: DictConfig, hydra_config: HydraConf, is_first_job: bool) -> SweepFolder:
        """Return the sweep's folder. The first job warns of the settings for folders that have no effect."""
        if is_first_job:
            warn_unused(hydra_config.overrides.hydra, ["hydra.run.dir"], "in a sweep, whose folder is hydra.sweep.dir")
        # run_dir comes first. By default, hydra.sweep.dir is the claimed folder itself.
        requested = hydra_config.sweep.dir if composed.run_dir is None else composed.run_dir
        folder = SweepFolder(Path(self.claim_folder(requested)))
        if Path(hydra_config.sweep.dir) != folder.path and is_first_job:
            warn_unused(hydra_config.overrides.hydra, ["hydra.sweep.dir"], "beside run_dir")
        return folder

    def run_job(self, composed: DictConfig, overrides: list[str]) -> float:
        """Run Hydra's current job as a trial, and record it in the sweep's folder.

        In a continued sweep, a trial that has ended is not run again, except that a grid retries its failed trials.

        Args:
            composed: The job's config.
            overrides: The job's overrides, with one value for each swept key.

        Returns:
            The trial's validation metric, or the worst possible value if the trial failed or was pruned.
        """
        hydra_config = HydraConfig.get()
        sweeper = hydra_config.sweeper
        number = int(hydra_config.job.num)
        slots = WorkerSlots.of(hydra_config.launcher)
        is_search = "direction" in sweeper
        if hydra_config.job.chdir:
            raise InputError("hydra.job.chdir=true would change what the paths in the settings mean; leave it out")
        if composed.resume is not None:
            raise InputError("resume continues one run; it cannot be swept")
        folder = self._folder_for_job(composed, hydra_config, is_first_job=number == 0)
        if slots.launcher in ("joblib", "local") and os.getpid() != self.pid:
            exit_when_process_ends(self.pid)  # a launcher's worker must not outlive a sweep that is killed
        subfolder = number if hydra_config.sweep.subdir == "." else hydra_config.sweep.subdir
        settings, overrides = _trial_settings(composed, overrides, folder.path / str(subfolder))
        folder.store_arguments(self.arguments)

        finished = _finished_in_earlier_batches(folder, number, sweeper.get("n_jobs", 1)) if is_search else []
        if finished:  # a search keeps its metric, even if an earlier release with another default began it
            settings["eval"]["monitor"] = finished[0]["monitor"]
        pruner = Pruner([record["curve"] for record in finished if record.get("curve") and sweeper.get("prune")])

        with folder.lock(number):
            record = folder.record(number)
            if record and record["overrides"] != overrides:
                raise InputError(
                    f"trial {number} of {folder.path} had {shlex.join(record['overrides'])}, so this is another sweep"
                )
            if record and (record["monitor"] or is_search):
                _require_same_files(record["sources"])
                print(f"Trial {number} has ended before: {shlex.join(overrides)}", flush=True)
            else:
                record = _train_trial(number, settings, overrides, slots, folder, pruner)
                folder.add_record(record)
        if record["monitor"]:
            return float(record["row"][f"valid/{record['monitor']}"])
        return math.inf if str(sweeper.get("direction")).endswith("minimize") else -math.inf

    def report(self) -> bool:
        """Print the sweep's best trial, and the commands that repeat and refit it.

        Returns:
            True if trials have ended but none has finished, so that the sweep has failed.
        """
        if self.folder is None:
            return False
        records = self.folder.records()
        groups = [group for group in group_trials(records) if group.rows]
        if not groups:
            return bool(records)
        best = max(groups, key=TrialGroup.sort_key)
        best_row = best.median_trial()

        num_finished = sum(len(group.rows) for group in groups)
        num_pruned = sum(record["row"]["status"] == "stopped" for record in records)
        counts = f"{num_finished} of {len(records)} trials finished"
        if num_pruned:
            counts += f", and {num_pruned} were stopped early"
        print(f"\n{counts}; see {self.folder.path}/summary.csv")
        if has_several_seeds(records):
            _print_ranking(groups, best.monitor)
            print(f"Best: the setting of trial {best_row['trial']}, with {best.describe()}. Repeat it with")
        else:
            print(f"Best: trial {best_row['trial']}, with validation {best.monitor} {best.describe()}. Repeat it with")

        repeat_arguments = self._flags() + best.overrides
        if "seed" in best_row:
            repeat_arguments.append(f"seed={best_row['seed']}")
        print(f"  python -m trainer {shlex.join(repeat_arguments)}")
        print("Train it on every row with")
        (run_dir,) = (record["run_dir"] for record in records if record["row"] is best_row)
        print(f"  python -m trainer {shlex.quote('refit=' + run_dir)}")
        return False

    def _flags(self) -> list[str]:
        """Return the command's flags that a single run needs too, such as --config-dir, with their values."""
        flags = [argument for argument in self.arguments if argument[0] == "-" or "=" not in argument]
        return [flag for flag in flags if flag not in MULTIRUN_FLAGS]
