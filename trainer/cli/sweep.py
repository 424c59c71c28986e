"""Run the trials of a grid or a search, and keep their summary."""

from __future__ import annotations

import math
import multiprocessing
import os
import re
import shlex
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from gnn_ascend.errors import InputError
from trainer.cli.command import message_for, prepare_process
from trainer.cli.compose import to_config, to_settings, warn_unused
from trainer.cli.overrides import as_typed
from trainer.cli.standings import Setting
from trainer.config.settings import LOWER_IS_BETTER, Config, Train
from trainer.config.typed import target_of
from trainer.storage.files import fresh_folder

VALIDATION_SHARE = 0.1  # carved where a dataset has none


def direction_of(monitor: str | None, target: str, *, _root_: DictConfig | None = None) -> str:
    """Hydra passes the config, whose data may decide the task."""
    if monitor:
        return "minimize" if monitor in LOWER_IS_BETTER else "maximize"
    task = target_of({"_target_": target}, "model").task
    if _root_ is not None and task != "ranking":
        from trainer.training.settle import with_objective

        # The sections' names are not resolved until a trial runs.
        model, dataset = ({key: x[key] for key in x if key != "name"} for x in (_root_.model, _root_.dataset))
        plain = to_settings(OmegaConf.create({"model": model, "dataset": dataset}))
        task = with_objective(Config(**plain, train=Train()), {}).model_class().task
    return "minimize" if task == "rating" else "maximize"


def _run_trial(settings: dict[str, Any], outcome: Any) -> None:
    """In a process of its own, so that a trial leaves nothing behind and a crash ends only itself."""
    prepare_process()
    try:
        from trainer.training.run import train

        result = train(to_config(settings), needs_validation=True)
        outcome.send({"monitor": settings["eval"]["monitor"] or next(iter(result["valid"])), "result": result})
    except KeyboardInterrupt:
        pass
    except Exception as error:
        if (message := message_for(error)) is None:
            traceback.print_exc()
        outcome.send({"error": message or f"{type(error).__name__}: {error}"})


def require_vacant(folder: Path) -> None:
    if any((folder / name).exists() for name in ("summary.csv", "run.json", "0")):
        raise InputError(f"{folder} already holds a sweep or a run; choose another folder")


def _write_summary(path: Path, rows: list[dict[str, Any]]) -> None:
    import pyarrow as pa

    from trainer.storage.table_file import write_table

    names = dict.fromkeys(name for row in rows for name in row)
    table = pa.table({name: [row.get(name) for row in rows] for name in names})
    write_table(path, table.schema, [table])


@dataclass
class Sweep:
    arguments: list[str]
    folder: Path | None = None
    rows: list[dict[str, Any]] = field(default_factory=list)
    settings: dict[tuple[str, ...], Setting] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # of the trials

    def claim(self, run_dir: str | None) -> str:
        """The sweep's folder. Hydra asks for it before the first trial, and again for each."""
        if self.folder is None:
            folder = fresh_folder("sweep") if run_dir is None else Path(str(run_dir)).expanduser()
            require_vacant(folder)
            if int(os.environ.get("WORLD_SIZE", 1)) > 1:
                raise InputError("a sweep runs one trial at a time; start it without torchrun")
            self.folder = folder
        return str(self.folder)

    def trial(self, composed: DictConfig, overrides: list[str]) -> float:
        """Run and record one trial. Return its validation metric, or the worst value if it failed."""
        own, number, start = HydraConfig.get(), len(self.rows), time.perf_counter()
        if own.job.chdir:
            raise InputError("hydra.job.chdir=true would change what the paths in the settings mean; leave it out")
        if not number:
            warn_unused(own.overrides.hydra, ["hydra.run.dir"], "in a sweep, whose folder is hydra.sweep.dir")
        # run_dir comes first. By default hydra.sweep.dir is the claimed folder itself.
        folder = Path(self.claim(own.sweep.dir if composed.run_dir is None else composed.run_dir))
        if Path(own.sweep.dir) != folder and not number:
            warn_unused(own.overrides.hydra, ["hydra.sweep.dir"], "beside run_dir")
        if composed.resume is not None:
            raise InputError("resume continues one run; it cannot be swept")
        settings = {
            **to_settings(composed),
            "run_dir": str(folder / str(number if own.sweep.subdir == "." else own.sweep.subdir)),
        }
        overrides = [as_typed(word) for word in overrides if not re.match(r"\+*(run_dir=|hydra[./])", word)]
        overrides = [re.sub(r"^sweep=.*", f"model={settings['model'].get('name')}", word) for word in overrides]
        if settings["dataset"].get("valid") == 0:
            settings["dataset"]["valid"] = VALIDATION_SHARE
            overrides = [word for word in overrides if not word.startswith("dataset.valid=")]
            overrides.append(f"dataset.valid={VALIDATION_SHARE}")
        overrides = list(dict.fromkeys(overrides))
        print(f"\nTrial {number}: {shlex.join(overrides)}", flush=True)
        outcome = self._in_a_process(settings)

        row = {"trial": number, **dict(word.partition("=")[::2] for word in overrides)}
        row |= {"status": "failed" if "error" in outcome else "ok", "error": outcome.get("error", "")}
        row["seconds"] = round(time.perf_counter() - start, 1)
        objective = math.inf if str(own.sweeper.get("direction")).endswith("minimize") else -math.inf
        unseeded = [word for word in overrides if not word.lstrip("+").startswith("seed=")]
        setting = self.settings.setdefault(tuple(unseeded), Setting(unseeded))
        setting.trials += 1
        self.folders.append(settings["run_dir"])
        if "error" in outcome:
            print(f"Trial {number} failed: {outcome['error']}", file=sys.stderr)
        else:
            result, monitor = outcome["result"], outcome["monitor"]
            row |= {"epochs": result["epochs"], "loss": result["loss"]}
            row |= {f"{part}/{name}": value for part in ("valid", "test") for name, value in result[part].items()}
            objective = result["valid"][monitor]
            setting.rows.append(row)
            setting.monitor, setting.sign = monitor, -1 if monitor in LOWER_IS_BETTER else 1
        self.rows.append(row)
        _write_summary(folder / "summary.csv", self.rows)
        if self._has_seeds():
            _write_summary(folder / "settings.csv", [x.summary() for x in self.settings.values()])
        return objective

    def _has_seeds(self) -> bool:
        return len({row.get("seed") for row in self.rows}) > 1

    @staticmethod
    def _in_a_process(settings: dict[str, Any]) -> dict[str, Any]:
        # Trials start from a server that has imported the libraries and touched no device, which saves seconds each.
        context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
        context.set_forkserver_preload(["trainer.cli.trial_server"])
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_run_trial, args=(settings, sender))
        process.start()
        sender.close()
        try:
            return dict(receiver.recv())
        except EOFError:
            process.join()
            return {"error": f"its process ended with the code {process.exitcode}"}
        except KeyboardInterrupt:
            process.join(1)  # Ctrl-C reaches the trial too; SIGTERM does not
            process.terminate()
            raise
        finally:
            process.join()

    def best(self) -> Setting | None:
        return max((x for x in self.settings.values() if x.rows), key=Setting.merit, default=None)

    def report(self) -> None:
        if (best := self.best()) is None:
            return
        # Flags such as --config-dir, with their values, are needed again.
        flags = [
            word for word in self.arguments if (word[0] == "-" or "=" not in word) and word not in ("-m", "--multirun")
        ]
        finished, trial = [x for x in self.settings.values() if x.rows], best.typical()
        print(
            f"\n{sum(len(x.rows) for x in finished)} of {len(self.rows)} trials finished; see {self.folder}/summary.csv"
        )
        if self._has_seeds():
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
        print(f"  python -m trainer {shlex.quote('refit=' + self.folders[trial['trial']])}")
