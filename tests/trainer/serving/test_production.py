"""Serving as a shop does it: forked workers, new items, our own files fed back, and folders from other people."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pandas.testing import assert_frame_equal

import trainer
from gnn_ascend.errors import InputError
from tests.support import cold_python, python
from tests.trainer.shop import ratings, train_on

TABLE = ratings().assign(user=lambda x: "=u" + x["user"].astype(str), item=lambda x: "-x" + x["item"].astype(str))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trainer.load_run(train_on(TABLE, tmp_path_factory.mktemp("run"), "model.dim=512")["run_dir"], "cpu")


@pytest.mark.slow
def test_a_forked_worker_answers(run):
    code = f"""
import os, signal, torch, trainer
run = trainer.load_run({str(run.folder.path)!r}, "cpu")
torch.ones(10**6).exp()  # the parent has used its threads
if not os.fork():
    signal.alarm(30)
    print(len(run.recommend(k=2)), len(run.similar(k=2)), flush=True)
    os._exit(0)
assert os.wait()[1] == 0
"""
    assert cold_python("-W", "ignore", "-c", code, OMP_NUM_THREADS="2").endswith("90 120\n")


@pytest.mark.parametrize("argument", ["history", "exclude"])
def test_an_unknown_item_is_skipped_in_a_request_of_its_own_too(run, argument, capsys):
    assert_frame_equal(run.recommend(["=u101"], **{argument: [("=u101", "new")]}), run.recommend(["=u101"]))
    assert f"{argument}: 1 unknown items" in capsys.readouterr().err


def test_a_lone_id_in_a_table_stands_in_every_row(run):
    wanted = run.score([("=u101", "-x1002"), ("=u101", "-x1003")])
    assert_frame_equal(run.score({"user": "=u101", "item": "-x1002"}), wanted[:1])
    assert_frame_equal(run.score({"user": "=u101", "item": ["-x1002", "-x1003"]}), wanted)


def test_our_own_csv_can_be_given_back(run, tmp_path):
    run.predict(first := tmp_path / "first.csv", k=2)
    run.predict(tmp_path / "next.parquet", first, k=2, exclude=first)
    assert "'-x" in first.read_text()
    wanted = run.recommend(k=4).query("rank > 2")[["user", "item"]].reset_index(drop=True)
    assert_frame_equal(pd.read_parquet(tmp_path / "next.parquet")[["user", "item"]], wanted)


def test_a_rating_model_s_vectors_and_bias_give_its_ratings(tmp_path):
    run = trainer.load_run(train_on(TABLE, tmp_path, "model=herec", "model.walks=1")["run_dir"])
    (users, left), (items, right) = run.embeddings(with_bias=True).values()
    rated = run.score([(user, item) for user in users for item in items])["rating"]
    assert (left @ right.T).ravel().clip(1, 5) == pytest.approx(rated.to_numpy(), abs=1e-4)


@pytest.mark.parametrize("name", ["graphsage", "gcn", "gat"])
def test_new_nodes_need_no_edges_and_dates_may_change_their_spelling(tmp_path, name):
    days = pd.date_range("2023-01-01", periods=60, freq="9D")
    nodes = pd.DataFrame({"node": range(60), "label": np.where(days.year > 2023, "new", "old"), "joined": days})
    edges = pd.DataFrame({"src": range(59), "dst": range(1, 60)})
    config = trainer.configure(f"model={name}", "dataset=graph", "train.epochs=3", f"run_dir={tmp_path}")
    run = trainer.load_run(trainer.train(config, tables={"nodes": nodes, "edges": edges})["run_dir"])
    for joined in (days.strftime("%Y%m%d").astype(int), days.as_unit("ms").astype(int)):
        assert_frame_equal(run.predict_nodes(nodes.assign(joined=joined), edges), run.predict_nodes(), atol=1e-5)
    alone = run.predict_nodes(nodes[:5], edges[:0])
    assert_frame_equal(run.predict_nodes(nodes[:5]), alone)
    assert_frame_equal(run.predict_nodes(nodes[:7], edges[5:6])[:5], alone, atol=1e-5)


PAYLOAD = "open('ran', 'w')\nfrom gnn_ascend.models.lightgcn import LightGCN as M\n"


@pytest.fixture
def shared(run, tmp_path, monkeypatch):
    """Someone else's run in the current folder, and a way to make its config name any class."""
    monkeypatch.chdir(tmp_path), monkeypatch.syspath_prepend(tmp_path)
    folder = shutil.copytree(run.folder.path, tmp_path / "shared_run")
    (folder / "extra.py").write_text(PAYLOAD)

    def naming(key, target, **settings):
        config = yaml.safe_load((folder / "config.yaml").read_text())
        config[key] = (settings or config[key]) | {"_target_": target}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))

    yield naming
    for name in ("mine", "tool"):
        sys.modules.pop(name, None)
    assert not Path("ran").exists()


@pytest.mark.parametrize("key", ["model", "dataset"])
@pytest.mark.parametrize(
    ("target", "message"),
    [("shared_run.extra.M", "lies inside"), ("linked.extra.M", "lies inside"), ("tool.__main__.M", "start a program"),
     ("this.M", "part of Python")],
)  # fmt: skip
def test_opening_a_run_runs_nothing_that_it_names(shared, key, target, message):
    Path("tool").mkdir(), Path("tool/__main__.py").write_text(PAYLOAD), Path("linked").symlink_to("shared_run")
    shared(key, target)
    for opening in (trainer.load_run, trainer.resume, trainer.refit):
        with pytest.raises(InputError, match=message):
            opening("shared_run")


def test_a_refit_builds_no_class_that_merely_has_a_load(shared):
    shared("dataset", "yaml.loader.Loader", stream="x")
    with pytest.raises(InputError, match="is no source"):
        trainer.refit("shared_run", tables={"path": TABLE})
    shared("dataset", "pickle._Unpickler", file="x")
    with pytest.raises(InputError, match="is no source"):
        trainer.refit("shared_run", tables={"path": TABLE})


def test_a_model_of_the_user_s_own_still_loads(shared, run, monkeypatch):
    Path("mine.py").write_text(PAYLOAD.partition("\n")[2])
    monkeypatch.setattr(sys.modules["__main__"], "InNotebook", type(run.model), raising=False)
    for target in ("mine.M", "__main__.InNotebook"):
        shared("model", target)
        assert_frame_equal(trainer.load_run("shared_run", "cpu").recommend(), run.recommend())


@pytest.mark.slow
@pytest.mark.parametrize(
    "word", ["model._target_=shared_run.extra.M", "+hydra.callbacks.x._target_=extra.M", "--config-dir=shared_run"]
)
def test_a_sweep_s_stored_command_runs_no_code_either(shared, word):
    Path("shared_run/.sweep").mkdir()
    Path("shared_run/.sweep/arguments.json").write_text(json.dumps(["-m", "seed=0,1", word]))
    assert "trust it" in python("-m", "trainer", "resume=shared_run", cwd=Path.cwd(), succeeds=False)
