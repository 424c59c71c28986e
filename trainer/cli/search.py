"""A search with Optuna's ask and tell. The sweep's folder is its memory, so any release of Optuna continues it."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from hydra.utils import get_method, instantiate
from omegaconf import DictConfig, OmegaConf

from gnn_ascend.errors import InputError, require_at_least, require_choice
from trainer.cli.sweep_folder import Record, SweepFolder
from trainer.storage.files import write_text


def _earlier(folder: SweepFolder, number: int, keys: list[str]) -> dict[str, Any]:
    """The values that a trial had when it ended, or else when it began."""
    if record := folder.record(number):
        return {key: record["row"][key] for key in keys if key in record["row"]}
    if not (folder.path / str(number) / "run.json").exists():
        return {}
    config = yaml.safe_load((folder.path / str(number) / "config.yaml").read_bytes())
    found = {key: functools.reduce(lambda x, name: x.get(name, {}), key.lstrip("+").split("."), config) for key in keys}
    return {key: x.get("name") if isinstance(x, dict) else x for key, x in found.items() if x != {}}


def _sampler(settings: DictConfig, number: int) -> Any:
    """Seeded anew for each batch, so that a proposal follows from the trials before it alone."""
    seed = settings.get("seed")
    own = {} if seed is None else {"seed": int(np.random.default_rng([seed, number]).integers(2**31))}
    return instantiate(settings, **own)


def _tell(study: Any, trial: Any, record: Record) -> None:
    """A failure is the worst value, so that the search keeps away from it."""
    import optuna

    if record["row"]["status"] == "stopped":
        for epoch, value in record["curve"]:
            trial.report(value, epoch)
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    elif record["monitor"]:
        study.tell(trial, record["row"][f"valid/{record['monitor']}"])
    else:
        study.tell(trial, math.inf if study.direction.name == "MINIMIZE" else -math.inf)


def search(config: DictConfig, launcher: Any, arguments: list[str]) -> None:
    try:
        import optuna
    except ModuleNotFoundError:
        raise InputError("a search needs Optuna; install the extra `sweep`") from None
    from trainer.cli.search_space import space_of, value_in

    own = config.hydra.sweeper
    require_at_least(1, {f"hydra.sweeper.{key}": own[key] for key in ("n_trials", "n_jobs")})
    require_choice("hydra.sweeper.direction", own.direction, ("minimize", "maximize"))
    params: Any = OmegaConf.to_container(own.params, resolve=True) if own.params else {}
    space, fixed = space_of([*(f"{key}={x}" for key, x in params.items()), *arguments])
    folder = SweepFolder(Path(str(config.hydra.sweep.dir if config.run_dir is None else config.run_dir)).expanduser())
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        storage=own.storage, study_name=own.study_name, direction=own.direction, load_if_exists=True
    )
    ended = (x for x in study.trials if x.state.is_finished())
    told = {x.user_attrs["number"] for x in ended if x.user_attrs.get("sweep") == str(folder.path.resolve())}

    def ask(number: int) -> Any:
        if earlier := _earlier(folder, number, list(space)):
            study.enqueue_trial({key: value_in(space[key], x) for key, x in earlier.items()})
        trial = study.ask(space)
        trial.set_user_attr("sweep", str(folder.path.resolve()))
        trial.set_user_attr("number", number)
        if own.custom_search_space:
            get_method(own.custom_search_space)(config, trial)
        return trial

    for first in range(0, own.n_trials, own.n_jobs):
        numbers = range(first, min(first + own.n_jobs, own.n_trials))
        study.sampler = _sampler(own.sampler, first)
        if not (trials := {number: ask(number) for number in numbers if number not in told}):
            continue
        runs = [list(trials)] if len(trials) == len(numbers) else [[number] for number in trials]
        for run in runs:
            words = [[f"{key}={x}" for key, x in (trials[number].params | fixed).items()] for number in run]
            for result in launcher.launch(words, initial_job_idx=run[0]):
                result.return_value  # noqa: B018  # raises what the job did
        for number, trial in trials.items():
            _tell(study, trial, folder.record(number) or {})
        failed = sum(x["row"]["status"] == "failed" for x in folder.records())
        if failed > own.max_failure_rate * own.n_trials:
            raise InputError(
                f"{failed} trials failed, which is past hydra.sweeper.max_failure_rate; see {folder.path}/summary.csv"
            )
    best = {"name": "optuna", "best_params": study.best_params, "best_value": study.best_value}
    write_text(folder.path / "optimization_results.yaml", yaml.safe_dump(best, sort_keys=False))
