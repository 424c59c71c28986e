"""The commands, each in a process of its own."""

import json
import shutil
import zipfile

import pytest

from tests.support import ROOT, cold_python, python

pytestmark = pytest.mark.slow


def test_from_a_wheel_in_a_folder_with_the_users_own_names(tmp_path):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "outputs", "build", "*.egg-info", "__pycache__"))
    cold_python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert (site / "ops_ascend/simulator/native_operators.txt").exists()
    assert (site / "hydra_plugins/gnn_ascend_search/__init__.py").exists()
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


def test_the_readme_example_from_python(tmp_path):
    (tmp_path / "clicks.csv").write_text("user,item\n" + "".join(f"{n % 17},{n % 23}\n" for n in range(150)))
    code = (ROOT / "README.md").read_text().split("```python\n")[1].partition("```")[0]
    python("-c", code, cwd=tmp_path)
    assert (tmp_path / "top.csv").read_text().startswith("user,rank,item,score")
