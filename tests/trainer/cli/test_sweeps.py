"""Grids and searches, one trial at a time and side by side."""

import contextlib
import csv
import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
import yaml

from ops_ascend import devices
from tests.support import python, started, until
from trainer.cli.pruning import Pruner, TrialPruned
from trainer.cli.worker_slots import WorkerSlots
from trainer.storage.position import Position

pytestmark = pytest.mark.slow
SEEDS = "-m", "seed=0,1", "model.dim=2,8", "train.epochs=1"


def summary(folder):
    with (folder / "summary.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_grid_goes_on_after_failures_and_its_best_command_repeats(tmp_path):
    grid = "train.lr=-1,1e30,0.02", "experiment=lightgcn_paper", "train.epochs=3", "dataset.valid=0"
    grid = *grid, "hydra.sweep.dir=grid", "hydra.sweep.subdir=lr${train.lr}"
    output = python("-m", "trainer", "-m", *grid, cwd=tmp_path)
    rows = summary(tmp_path / "grid")
    assert [row["status"] for row in rows] == ["failed", "failed", "ok"] and "train.lr" in rows[0]["error"]
    python(*shlex.split(output.rpartition("Repeat it with")[2].splitlines()[1])[1:], "run_dir=again", cwd=tmp_path)
    assert json.loads((tmp_path / "again/metrics.json").read_text())["valid"]["recall@20"] == float(
        rows[2]["valid/recall@20"]
    )
    assert (tmp_path / "grid/lr0.02/metrics.json").exists() and not (tmp_path / "outputs").exists()
    for again in ([*grid, "seed=1"], ["run_dir=grid"]):
        assert "already holds a sweep" in python("-m", "trainer", "-m", *again, cwd=tmp_path, succeeds=False)


def test_a_search_minimises_an_error_and_survives_a_failed_trial(tmp_path):
    """Beside a stand-in for Hydra's own Optuna plugin."""
    pytest.importorskip("optuna")
    (tmp_path / "hydra_plugins").mkdir()
    (tmp_path / "hydra_plugins/theirs.py").write_text(
        "from hydra.core.config_store import ConfigStore\n"
        "ConfigStore.instance().store('optuna', {'_target_': 'theirs'}, 'hydra/sweeper')"
    )
    search = "sweep=herec", "hydra.sweeper.n_trials=3", "model.factors=choice(-1,2)", "train.epochs=2", "run_dir=search"
    output = python("-m", "trainer", *search, cwd=tmp_path)
    rows = summary(tmp_path / "search")
    assert {row["status"] for row in rows} == {"ok", "failed"} and "ConfigStore" not in output
    best = min((row for row in rows if row["status"] == "ok"), key=lambda row: float(row["valid/rmse"]))
    assert f"Best: trial {best['trial']}," in output
    assert f"best_value: {best['valid/rmse']}" in (tmp_path / "search/optimization_results.yaml").read_text()


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    return folder, python("-m", "trainer", *SEEDS, "run_dir=grid", cwd=folder, OMP_NUM_THREADS="1")


def test_a_sweep_over_seeds_picks_the_best_mean_and_its_refit_command_runs(serial):
    folder, output = serial
    by_width = pd.read_csv(folder / "grid/summary.csv").groupby("model.dim")["valid/recall@20"].agg(["mean", "std"])
    settings = pd.read_csv(folder / "grid/settings.csv")
    assert np.allclose(settings[["valid/recall@20/mean", "valid/recall@20/std"]], by_width)
    assert "with {:.4f} ± {:.4f} over 2 seeds".format(*by_width.loc[by_width["mean"].idxmax()]) in output
    assert "measured by" in python(*shlex.split(output.splitlines()[-1])[1:], cwd=folder)


def untimed(folder):
    return [row | {"seconds": None} for row in summary(folder)]


def test_a_killed_sweep_continues_side_by_side_to_the_serial_summary(serial, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    words, grid = (*SEEDS, "run_dir=grid"), tmp_path / "grid"
    with started("-m", "trainer", *words, cwd=tmp_path, output=tmp_path / "output", OMP_NUM_THREADS="1") as (pid, _):
        until((grid / "summary.csv").exists)
        children = psutil.Process(pid).children(recursive=True)
        os.kill(pid, signal.SIGKILL)
    until(lambda: not any(x.is_running() and x.status() != psutil.STATUS_ZOMBIE for x in children), 20)
    first = (grid / "0/metrics.json").stat().st_mtime_ns
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    output = python("-m", "trainer", "resume=grid", *launcher, cwd=tmp_path, OMP_NUM_THREADS="1")
    assert "Trial 0 has ended before" in output and "Trial 3 finished" in output
    assert untimed(grid) == untimed(serial[0] / "grid") and (grid / "0/metrics.json").stat().st_mtime_ns == first


def test_submitit_gives_the_serial_summary(serial, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    words = "-m", "seed=0", "model.dim=2", "train.epochs=1", "hydra/launcher=submitit_local", "run_dir=grid"
    python("-m", "trainer", *words, cwd=tmp_path)
    assert untimed(tmp_path / "grid") == untimed(serial[0] / "grid")[:1]


@pytest.mark.parametrize("launcher", ["joblib.JoblibLauncher", "submitit.SlurmLauncher"])
def test_trials_side_by_side_take_free_devices(monkeypatch, launcher):
    monkeypatch.setattr(devices, "count", lambda kind: 2)
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    slots, taken = WorkerSlots.of({"_target_": launcher, "n_jobs": 2}), []
    with slots.acquire("npu"):
        taken.append(os.environ["LOCAL_RANK"])
        with slots.acquire("npu"):
            taken.append(os.environ["LOCAL_RANK"])
    with slots.acquire("npu"):
        assert [*taken, os.environ["LOCAL_RANK"]] == ["0", "1", "0"]


def test_a_search_that_a_release_left_unfinished_goes_on_and_stops_hopeless_trials(tmp_path):
    """stored_search/ is from 5e041b2 with Optuna 2.10: two trials have ended, and a third has begun."""
    folder = shutil.copytree(Path(__file__).with_name("stored_search"), tmp_path / "s")
    ended, begun = (
        json.loads((folder / ".sweep/1.json").read_text())["row"],
        yaml.safe_load((folder / "2/config.yaml").read_text()),
    )
    output = python("-m", "trainer", "resume=s", "hydra.sweeper.n_trials=4", cwd=tmp_path)
    rows = summary(folder)
    assert "Trial 1 has ended before" in output and [row["status"] for row in rows] == ["ok"] * 4
    assert rows[1]["train.lr"] == ended["train.lr"] and float(rows[2]["train.lr"]) == begun["train"]["lr"]
    assert len({row["train.lr"] for row in rows}) == 4

    for number in range(3):  # rivals that no trial can match
        record = json.loads((file := folder / f".sweep/{number}.json").read_text())
        file.write_text(json.dumps(record | {"curve": [[1, 2.0], [2, 2.0]]}))
    output = python("-m", "trainer", "resume=s", "hydra.sweeper.n_trials=5", cwd=tmp_path)
    assert "4 of 5 trials finished, and 1 were stopped early" in output and summary(folder)[4]["epochs"] == "1"


@pytest.mark.parametrize(
    ("monitor", "value", "epoch", "stops"),
    [
        ("auc", 0.6, 2, True),
        ("auc", 0.4, 1, False),
        ("auc", 0.8, 2, False),
        ("rmse", 0.2, 2, False),
        ("rmse", 0.4, 10, True),
    ],
)
def test_a_trial_must_keep_up_with_the_best_quarter(monitor, value, epoch, stops):
    pruner = Pruner([[(1, x), (10, x)] for x in (0.1, 0.5, 0.9)])
    position = Position(epoch=epoch, best_valid={monitor: value}, curve=[(epoch, value)])
    with pytest.raises(TrialPruned) if stops else contextlib.nullcontext():
        pruner(position, monitor, False)
    assert pruner.curve == [(epoch, value)]


def test_a_resumed_search_keeps_a_begun_trial_s_list_and_its_whole_curve(tmp_path):
    words = "sweep=gcn", "model.fanouts=choice([2,2],[3,3])", "model.layers=2", "train.epochs=3"
    python("-m", "trainer", *words, "hydra.sweeper.n_trials=1", "run_dir=s", cwd=tmp_path)
    record = tmp_path / "s/.sweep/0.json"
    unbroken = json.loads(record.read_text())
    record.unlink()  # as if the search was killed after the trial's last checkpoint
    python("-m", "trainer", "resume=s", "sweep=gcn", cwd=tmp_path)
    resumed = json.loads(record.read_text())
    assert resumed["overrides"] == unbroken["overrides"]
    assert resumed["curve"] == unbroken["curve"] and len(resumed["curve"]) == 3
