"""The commands, each in a process of its own."""

import csv
import json
import shlex
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT, cold_python, python

pytestmark = pytest.mark.slow


def summary(folder):
    with (folder / "summary.csv").open() as file:
        return list(csv.DictReader(file))


def test_from_a_wheel_in_a_folder_with_the_users_own_names(tmp_path):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "outputs", "build", "*.egg-info", "__pycache__"))
    cold_python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert (site / "ops_ascend/simulator/native_operators.txt").exists()
    for name in ("models.py", "data/__init__.py", "conf/config.yaml"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("this is not for the trainer")
    (work / "点击 (1).csv").write_text("user;item\n" + "".join(f"{n % 7};{n % 11}\n" for n in range(50)))

    def run(*words, **options):
        return python("-m", *words, cwd=work, PYTHONPATH=str(site), **options)

    first = "dataset=interactions", "dataset.path=点击 (1).csv", "train.epochs=2", "run_dir=run"
    assert "50 rows read" in cold_python("-m", "trainer", *first, cwd=work, PYTHONPATH=str(site))
    assert "epoch 3/3" in run("trainer", "resume=run", "train.epochs=3")
    assert "Wrote 14 rows" in run("trainer.predict", "run=run", "out=top, 2.csv", "k=2")
    assert "recall@5" in run("trainer.evaluate", "run=run", "eval.ks=[5,10]")
    assert "Wrote 22 rows" in run("trainer.similar", "run=run", "out=top, 2.csv", "k=2")
    assert "Wrote 50 rows" in run("trainer.export", "run=run", "out=top, 2.csv", "what=splits")
    assert "Wrote 77 rows" in run(
        "trainer.predict", "run=run", "out=top, 2.csv", "history=点击 (1).csv", "keep_seen=true"
    )
    assert "unknown key kk" in run("trainer.predict", "run=run", "out=top.csv", "kk=2", succeeds=False)
    assert ".json file" in run("trainer.evaluate", "run=run", "out=点击 (1).csv", succeeds=False)
    assert "unknown model nope" in run("trainer", "model=nope", succeeds=False)
    assert "seed cannot be given" in run("trainer", "resume=run", "seed=1", succeeds=False)
    assert {path.name for path in work.iterdir()} == {"models.py", "data", "conf", "点击 (1).csv", "run", "top, 2.csv"}


def test_a_model_from_outside_is_one_file_and_one_yaml(tmp_path):
    python("-m", "trainer", "--config-dir", "conf", "model=one_hop", f"run_dir={tmp_path}", cwd=ROOT / "examples")
    result = json.loads((tmp_path / "metrics.json").read_text())
    assert result["model"] == "one_hop" and result["test"]["recall@20"] > 1.8 * result["baseline"]["recall@20"]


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
    for again in (grid, ["run_dir=grid"]):
        assert "already holds a sweep" in python("-m", "trainer", "-m", *again, cwd=tmp_path, succeeds=False)


def test_a_search_minimises_an_error_and_survives_a_failed_trial(tmp_path):
    pytest.importorskip("optuna")
    search = "sweep=herec", "hydra.sweeper.n_trials=3", "model.factors=choice(-1,2)", "train.epochs=2", "run_dir=search"
    output = python("-m", "trainer", *search, cwd=tmp_path)
    rows = summary(tmp_path / "search")
    assert {row["status"] for row in rows} == {"ok", "failed"}
    best = min((row for row in rows if row["status"] == "ok"), key=lambda row: float(row["valid/rmse"]))
    assert f"Best: trial {best['trial']}," in output
    assert f"best_value: {best['valid/rmse']}" in (tmp_path / "search/optimization_results.yaml").read_text()


def test_a_sweep_over_seeds_picks_the_best_mean_and_its_refit_command_runs(tmp_path):
    output = python("-m", "trainer", "-m", "seed=0,1", "model.dim=2,8", "train.epochs=1", "run_dir=grid", cwd=tmp_path)
    by_width = pd.read_csv(tmp_path / "grid/summary.csv").groupby("model.dim")["valid/recall@20"].agg(["mean", "std"])
    settings = pd.read_csv(tmp_path / "grid/settings.csv")
    assert np.allclose(settings[["valid/recall@20/mean", "valid/recall@20/std"]], by_width)
    assert "with {:.4f} ± {:.4f} over 2 seeds".format(*by_width.loc[by_width["mean"].idxmax()]) in output
    assert "measured by" in python(*shlex.split(output.splitlines()[-1])[1:], cwd=tmp_path)


def test_the_readme_example_from_python(tmp_path):
    (tmp_path / "clicks.csv").write_text("user,item\n" + "".join(f"{n % 17},{n % 23}\n" for n in range(150)))
    code = (ROOT / "README.md").read_text().split("```python\n")[1].partition("```")[0]
    python("-c", code, cwd=tmp_path)
    assert (tmp_path / "top.csv").read_text().startswith("user,rank,item,score")
