"""Tables in memory give the result of the same rows in a file."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import trainer
from gnn_ascend.errors import InputError
from tests.trainer.shop import ratings, train_on

TABLE = ratings().assign(time=lambda x: pd.Timestamp("2024-01-01") + pd.to_timedelta(x["time"], "h"))
GENRES = pd.DataFrame({"item": np.arange(1000, 1060), "genre": np.arange(60) % 3})
SMALL = "dataset=ratings", "train.epochs=3", "model.dim=8"


def same(a, b):
    return all(a[key] == b[key] for key in ("loss", "valid", "test", "baseline"))


@pytest.mark.parametrize("form", [lambda x: x.set_index(x.index * 2), pl.from_pandas, pa.table])
def test_ratings_with_times_and_relations(train, tmp_path, form):
    TABLE.to_csv("log.csv", index=False), GENRES.to_csv("genres.csv", index=False)
    settings = "model=herec", "model.walks=2", "dataset.split=time"
    file = train(*SMALL, *settings, "dataset.path=log.csv", "dataset.relations.item-genre=genres.csv")
    memory = train_on(form(TABLE), tmp_path / "memory", *settings, relations={"item-genre": form(GENRES)})
    assert same(file, memory)
    as_text, as_given = (trainer.load_run(x["run_dir"]).recommend([101], 1) for x in (file, memory))
    assert as_text["user"].tolist() == ["101"] and len(as_given.merge(GENRES)) == 1


def test_a_graph_with_features(train, tmp_path):
    nodes = pd.DataFrame({"node": np.arange(30, dtype=np.int32), "label": ["a", "b", None] * 10})
    edges, features = pd.DataFrame({"src": range(30), "dst": np.arange(30) % 3}), np.eye(30, 4)
    nodes.to_csv("n.csv", index=False), edges.to_csv("e.csv", index=False), np.save("f.npy", features)
    settings = "model=gcn", "dataset=graph", "train.epochs=2"
    file = train(*settings, "dataset.nodes=n.csv", "dataset.edges=e.csv", "dataset.features=f.npy")
    for given in (features, pd.DataFrame(features)):
        memory = trainer.train(trainer.configure(*settings), tables={"nodes": nodes, "edges": edges, "features": given})
        assert same(file, memory)
    assert trainer.load_run(memory["run_dir"]).similar([1], 1)["neighbor"].dtype == np.int32


def test_numbers_and_text_name_one_user_and_parquet_keeps_its_types(train, tmp_path):
    mixed = TABLE.assign(user=[str(x) if n % 2 else x for n, x in enumerate(TABLE["user"])], item=TABLE["item"] * 1.0)
    TABLE.to_parquet("log.parquet")
    file = train(*SMALL, "dataset.path=log.parquet")
    assert same(file, train_on(mixed, tmp_path / "mixed"))
    assert trainer.load_run(file["run_dir"]).recommend(["101"], 1)["user"].tolist() == [101]


def test_test_users_and_items_that_training_never_saw_are_counted(tmp_path):
    test = pd.DataFrame({"user": [1, 1, 100, 101], "item": [1000, 7, 8, 1002]})
    result = train_on(
        TABLE[TABLE["item"] != 1002].pipe(lambda x: pd.concat([x, x[:1].assign(item=1002)])),
        tmp_path,
        "dataset.valid=0",
        test_path=test,
    )
    assert result["unseen"] == {"users": 1, "items": 2, "pairs": 3}
    assert (
        "never saw 1 of the test users and 2 of the test items, in 3 of 4"
        in Path(result["run_dir"], "train.log").read_text()
    )


@pytest.mark.parametrize(
    ("overrides", "tables", "message"),
    [
        ([], {"path": TABLE}, "no table 'path'.*dataset=interactions"),
        (["dataset=interactions"], {"path": TABLE, "test": TABLE}, "no table 'test'"),
        (["dataset=interactions"], TABLE, "must map dataset keys to tables"),
        (["dataset=interactions"], {"path": [1, 2]}, "must be a pandas, Polars or Arrow table"),
        (["dataset=interactions"], {"path": TABLE[:0]}, "no rows"),
        (["dataset=interactions"], {"path": TABLE.assign(user=None)}, "no row with all of its ids"),
        (["dataset=interactions"], {"path": TABLE.assign(time=None)}, "'time' is empty.*dataset.time=none"),
    ],
)
def test_bad_tables(train, tmp_path, overrides, tables, message):
    with pytest.raises(InputError, match=message):
        trainer.train(trainer.configure(*overrides), tables=tables)
    assert not list(tmp_path.iterdir())


def test_control_characters_reach_no_terminal_log_or_board(tmp_path, capsys):
    nodes = {"node": list(range(20)), "label": ["a\r# b", "c"] * 10, "x\x1b[2J": [k % 7 for k in range(20)]}
    config = trainer.configure("model=gcn", "dataset=graph", "train.epochs=1", f"run_dir={tmp_path}")
    trainer.train(config, tables={"nodes": nodes, "edges": {"src": [1], "dst": [2]}})
    written = capsys.readouterr().out + (tmp_path / "train.log").read_text()
    assert "\x1b" not in written and written.count("x\\x1b[2J") == 2
    assert not any(b"\r# b" in file.read_bytes() for file in (tmp_path / "tensorboard").glob("events*"))
