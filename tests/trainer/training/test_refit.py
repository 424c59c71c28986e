import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import trainer
from gnn_ascend.data.source import sha256
from gnn_ascend.errors import InputError
from tests.trainer.outside import model
from tests.trainer.shop import ratings, train_on

NEWER = ratings()
OLDER = NEWER[(NEWER["user"] > 102) & (NEWER["item"] > 1001)]


def pairs_trained(result):
    return len(trainer.load_run(result["run_dir"]).predictor.data.train)


def test_it_trains_the_best_epoch_count_on_every_row_and_claims_no_metrics(train, tmp_path):
    first = train_on(
        OLDER, "first", "dataset.split=time", "train.epochs=30", "train.patience=2", "eval.monitor=ndcg@20"
    )
    same, newer = trainer.refit("first"), trainer.refit("first", "run_dir=newer", tables={"path": NEWER})
    assert first["best_epoch"] == same["epochs"] == newer["epochs"] < first["epochs"]
    assert (pairs_trained(same), pairs_trained(newer)) == (len(OLDER), len(NEWER))
    assert newer["test"] == newer["valid"] == newer["baseline"] == {}
    assert json.loads(Path("newer/metrics.json").read_text())["measured_by"] == str(tmp_path / "first")
    assert (
        trainer.refit("newer", "warm=true")["measured_by"]
        == trainer.resume("newer", 40)["measured_by"]
        == str(tmp_path / "first")
    )
    run = trainer.load_run("newer")
    assert run.recommend([100], 1, items=[1001], keep_seen=True).notna().all(axis=None)
    with pytest.raises(InputError, match="nothing held out; evaluate .*first"):
        run.evaluate()


def test_a_file_is_found_from_another_folder_and_read_again_when_it_has_changed(train, tmp_path, monkeypatch):
    OLDER[:-9].to_csv("log.csv"), OLDER[-9:].to_csv("test.csv")
    run = train("dataset=interactions", "dataset.path=log.csv", "dataset.test_path=test.csv", "train.epochs=1")[
        "run_dir"
    ]
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert pairs_trained(trainer.refit(run)) == len(OLDER)
    NEWER.to_csv("../log.csv"), NEWER[:300].to_csv("新 (2).csv")
    assert pairs_trained(trainer.refit(run)) == len(NEWER)
    assert pairs_trained(trainer.refit(run, "dataset.path=新 (2).csv")) == 300 + 9


@pytest.mark.parametrize(
    ("settings", "table", "kinds"),
    [
        ([], "embedding", "user item"),
        ([model("Unstated")], "embedding", "user item"),
        (["model=herec"], "item.factors", "item"),
    ],
)
def test_a_warm_start_matches_weights_by_id(train, settings, table, kinds):
    def rows(folder):
        ids = [name for kind in kinds.split() for name in trainer.load_run(folder).embeddings()[kind][0]]
        return pd.DataFrame(load_file(f"{folder}/model.safetensors")[table], ids)

    train_on(OLDER, "old", *settings, "train.lr=1e-12")
    trainer.refit("old", "warm=true", "seed=1", "run_dir=new", tables={"path": NEWER})
    before, after = rows("old"), rows("new")
    assert len(after) > len(before) and np.allclose(after.loc[before.index], before, atol=1e-7)


def test_a_warm_herec_turns_its_new_embeddings_onto_the_old(train):
    train_on(NEWER, "old", "model=herec")
    old, likeness = load_file("old/model.safetensors")["item.embeddings"], []
    for warm in ("true", "false"):
        folder = trainer.refit("old", f"warm={warm}", "seed=1")["run_dir"]
        likeness.append(
            (load_file(f"{folder}/model.safetensors")["item.embeddings"] * old).sum() / np.square(old).sum()
        )
    assert likeness[0] > 0.8 > likeness[1]


def test_a_warm_refit_that_stopped_before_its_first_checkpoint_starts_warm_again(train):
    train_on(OLDER, "old")
    whole = trainer.refit("old", "warm=true", "run_dir=new", tables={"path": NEWER})
    Path("new/checkpoint.safetensors").unlink()
    assert trainer.resume("new")["loss"] == whole["loss"]


@pytest.mark.parametrize(
    ("overrides", "tables", "message"),
    [
        (["run_dir=old"], None, "already holds a run"),
        (["dataset.path=gone.csv"], None, "gone.csv does not exist"),
        (["dataset.pth=x"], {"path": NEWER}, "unknown key dataset.pth"),
        (["dataset.core=2"], None, "was given a table for dataset.path"),
        (["model.dim=4"], None, "model.dim cannot be given"),
        (["dataset.valid=0.1"], None, "holds nothing out"),
        (["warm=perhaps"], None, "warm must be true or false"),
        (["warm=true"], {"path": -NEWER.assign(time=-NEWER["time"])}, "no user and no item in common"),
    ],
)
def test_a_failed_refit_leaves_the_old_run_untouched(train, tmp_path, overrides, tables, message):
    def files():
        return {path: sha256(path) for path in tmp_path.glob("**/*") if path.is_file()}

    train_on(OLDER, "old", "train.epochs=1")
    before = files()
    with pytest.raises(InputError, match=message):
        trainer.refit("old", *overrides, tables=tables)
    assert files() == before


def test_a_link_is_followed_to_where_it_leads_now(train):
    OLDER.to_csv("monday.csv"), NEWER.to_csv("tuesday.csv"), Path("latest.csv").symlink_to("monday.csv")
    run = train("dataset=interactions", "dataset.path=latest.csv", "train.epochs=1")["run_dir"]
    copied = trainer.refit(run)["run_dir"]
    Path("latest.csv").unlink(), Path("latest.csv").symlink_to("tuesday.csv")
    assert pairs_trained(trainer.refit(run)) == pairs_trained(trainer.refit(copied)) == len(NEWER)


def test_a_table_in_memory_is_never_replaced_by_an_earlier_file(train):
    OLDER.to_csv("log.csv")
    first = train("dataset=interactions", "dataset.path=log.csv", "train.epochs=1")["run_dir"]
    second = trainer.refit(first, tables={"path": NEWER})["run_dir"]
    OLDER[:50].to_csv("log.csv")
    assert pairs_trained(trainer.refit(second)) == len(NEWER)
    with pytest.raises(InputError, match="was given a table for dataset.path"):
        trainer.refit(second, "dataset.core=2")


@pytest.mark.parametrize("recorded", [True, False])
def test_a_file_of_the_same_name_in_another_folder_is_not_taken(train, monkeypatch, recorded):
    Path("other/genres").mkdir(parents=True), Path("genres").mkdir()
    OLDER.to_csv("log.csv"), OLDER[:50].to_csv("other/log.csv"), Path("genres/log.csv").write_text("1002,a\n1003,a\n")
    words = "dataset.path=log.csv", "dataset.relations.item-genre=genres/log.csv"
    record = Path(train("dataset=interactions", *words, "train.epochs=1")["run_dir"], "run.json")
    if not recorded:  # as in a run of an earlier release
        record.write_text(json.dumps(json.loads(record.read_text()) | {"inputs": None}))
    NEWER.to_csv("log.csv"), monkeypatch.chdir("other")
    assert pairs_trained(trainer.refit(record.parent)) == len(NEWER)
    assert pairs_trained(trainer.refit(record.parent, "dataset.path=log.csv", "force=true")) == 50


def test_filters_see_every_row_in_a_refit(train):
    NEWER.to_csv("log.csv")
    run = train("dataset=interactions", "dataset.path=log.csv", "dataset.core=6", "train.epochs=1")["run_dir"]
    assert pairs_trained(trainer.refit(run)) == pairs_trained(trainer.refit(run, "dataset.path=log.csv"))


def test_a_warm_refit_of_a_first_release_s_graph_takes_the_columns_that_it_took(train, tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "storage/stored/format-1-table", tmp_path / "run")
    nodes = {"node": range(30), "label": ["a", "b"] * 15, "x": np.arange(30) % 7, "city": ["p", "q", "r"] * 10}
    tables = {"nodes": pd.DataFrame(nodes), "edges": {"src": [0, 1], "dst": [2, 3]}}
    warm, cold = (
        trainer.refit(run, f"warm={x}", f"run_dir={x}", "force=true", tables=tables) for x in ("true", "false")
    )
    assert [trainer.load_run(x["run_dir"]).predictor.data.features.shape[1] for x in (warm, cold)] == [1, 4]
