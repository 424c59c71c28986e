"""Run a hyperparameter search with Optuna's ask-and-tell interface.

The search's state is the sweep's folder, and not Optuna's storage. To continue a search, its earlier trials are
proposed and reported again, so any release of Optuna can continue it.
"""

from __future__ import annotations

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


def _earlier_values(folder: SweepFolder, number: int, keys: list[str]) -> dict[str, Any]:
    """Return the values that a trial had for the searched `keys` before the search was interrupted.

    They come from the trial's record if it ended, and from its config if it only began. A new trial has none.
    """
    record = folder.record(number)
    if record:
        return {key: record["row"][key] for key in keys if key in record["row"]}
    run_dir = folder.path / str(number)
    if not (run_dir / "run.json").exists():
        return {}
    config = yaml.safe_load((run_dir / "config.yaml").read_bytes())
    values = {}
    for key in keys:
        value = config
        for name in key.lstrip("+").split("."):
            value = value.get(name, {})
        if value == {}:  # the config lacks the key
            continue
        # A key such as `model` chooses a whole section, which the config stores with its name.
        values[key] = value.get("name") if isinstance(value, dict) else value
    return values


def _new_sampler(settings: DictConfig, first_number: int) -> Any:
    """Build the sampler for the batch that starts with that trial.

    Each batch has a seed of its own, so that its proposals follow from the earlier trials alone, and an interrupted
    search goes on as an unbroken one would.
    """
    seed = settings.get("seed")
    if seed is None:
        return instantiate(settings)
    batch_seed = int(np.random.default_rng([seed, first_number]).integers(2**31))
    return instantiate(settings, seed=batch_seed)


def _ask(study: Any, space: dict[str, Any], number: int, folder: SweepFolder, config: DictConfig) -> Any:
    """Return Optuna's trial with that number. A trial that has begun before gets its earlier values again."""
    from trainer.cli.search_space import value_in

    earlier = _earlier_values(folder, number, list(space))
    if earlier:
        study.enqueue_trial({key: value_in(space[key], value) for key, value in earlier.items()})
    trial = study.ask(space)
    trial.set_user_attr("sweep", str(folder.path.resolve()))
    trial.set_user_attr("number", number)
    custom_search_space = config.hydra.sweeper.custom_search_space
    if custom_search_space:
        get_method(custom_search_space)(config, trial)
    return trial


def _tell(study: Any, trial: Any, record: Record) -> None:
    """Report how a trial ended to Optuna."""
    import optuna

    if record["row"]["status"] == "stopped":
        for epoch, value in record["curve"]:
            trial.report(value, epoch)
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    elif record["monitor"]:
        study.tell(trial, record["row"][f"valid/{record['monitor']}"])
    else:  # a failure counts as the worst value, so that the search keeps away from its settings
        study.tell(trial, math.inf if study.direction.name == "MINIMIZE" else -math.inf)


def _numbers_in_study(study: Any, folder: SweepFolder) -> set[int]:
    """Return the numbers of this sweep's trials whose results the study already has, from a database."""
    numbers = set()
    for trial in study.trials:
        if trial.state.is_finished() and trial.user_attrs.get("sweep") == str(folder.path.resolve()):
            numbers.add(trial.user_attrs["number"])
    return numbers


def _launch(launcher: Any, trials: dict[int, Any], fixed: dict[str, str]) -> None:
    """Run Optuna's trials, whose numbers must be consecutive, with the `fixed` values beside the proposed ones."""
    overrides = []
    for trial in trials.values():
        overrides.append([f"{key}={value}" for key, value in (trial.params | fixed).items()])
    for result in launcher.launch(overrides, initial_job_idx=min(trials)):
        result.return_value  # noqa: B018  # raises the job's exception, if it had one


def search(config: DictConfig, launcher: Any, arguments: list[str]) -> None:
    """Run or continue a hyperparameter search, and write the best values to optimization_results.yaml in its folder.

    Trials are proposed in batches of `hydra.sweeper.n_jobs`.

    Args:
        config: Hydra's composed config, with the search's settings under `hydra.sweeper`.
        launcher: The Hydra launcher that runs the trials.
        arguments: The command line's overrides. Each fixes a key, or adds one to the search space.

    Raises:
        InputError: If Optuna is not installed, a setting is bad, or too many trials fail.
    """
    try:
        import optuna
    except ModuleNotFoundError:
        raise InputError("a search needs Optuna; install the extra `sweep`") from None
    from trainer.cli.search_space import parse_search_space

    sweeper = config.hydra.sweeper
    require_at_least(1, {f"hydra.sweeper.{key}": sweeper[key] for key in ("n_trials", "n_jobs")})
    require_choice("hydra.sweeper.direction", sweeper.direction, ("minimize", "maximize"))
    params: Any = OmegaConf.to_container(sweeper.params, resolve=True) if sweeper.params else {}
    space_overrides = [f"{key}={sweep}" for key, sweep in params.items()]
    space, fixed = parse_search_space([*space_overrides, *arguments])
    path = config.hydra.sweep.dir if config.run_dir is None else config.run_dir
    folder = SweepFolder(Path(str(path)).expanduser())
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        storage=sweeper.storage, study_name=sweeper.study_name, direction=sweeper.direction, load_if_exists=True
    )
    reported_numbers = _numbers_in_study(study, folder)

    for first_number in range(0, sweeper.n_trials, sweeper.n_jobs):
        numbers = range(first_number, min(first_number + sweeper.n_jobs, sweeper.n_trials))
        study.sampler = _new_sampler(sweeper.sampler, first_number)
        new_numbers = [number for number in numbers if number not in reported_numbers]
        if not new_numbers:
            continue
        trials = {number: _ask(study, space, number, folder, config) for number in new_numbers}
        if len(trials) == len(numbers):
            _launch(launcher, trials, fixed)
        else:  # a launcher numbers its jobs consecutively, so a batch with gaps runs one trial at a time
            for number, trial in trials.items():
                _launch(launcher, {number: trial}, fixed)
        for number, trial in trials.items():
            _tell(study, trial, folder.record(number) or {})
        num_failed = sum(record["row"]["status"] == "failed" for record in folder.records())
        if num_failed > sweeper.max_failure_rate * sweeper.n_trials:
            raise InputError(
                f"{num_failed} trials failed, which is past hydra.sweeper.max_failure_rate; "
                f"see {folder.path}/summary.csv"
            )
    best = {"name": "optuna", "best_params": study.best_params, "best_value": study.best_value}
    write_text(folder.path / "optimization_results.yaml", yaml.safe_dump(best, sort_keys=False))
