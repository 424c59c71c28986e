import csv
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pytest

import trainer
from gnn_ascend.errors import InputError

USERS = ["007", "=1+1", "张三", 'a "b", c', "-5", "NA"]
NAMES = ["dataset.missing=[]"]  # so NA is a user
ROWS = [(user, f"i{item}", 1 + (n + item) % 5) for n, user in enumerate(USERS) for item in range(n, n + 8)]


def write(name, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return name


def read(name):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture
def own(train):
    """A run on the table, after a move and with the table gone."""

    def own(*overrides):
        write("log.csv", [("user", "item", "rating"), *ROWS])
        result = train("dataset=interactions", "dataset.path=log.csv", "train.epochs=2", *NAMES, *overrides)
        Path("log.csv").unlink()
        return trainer.load_run(shutil.move(result["run_dir"], "moved"), "cpu"), result

    return own


def test_nothing_that_a_user_had_is_recommended_and_ids_stay_text(own, capsys):
    run, _ = own("dataset.min_rating=2")
    run.predict("top.parquet", k=99)
    assert "Warning" not in capsys.readouterr().err
    exact = duckdb.sql("FROM 'top.parquet'").fetchall()
    items = {item for _, item, rating in ROWS if rating >= 2}
    assert {(row[0], row[2]) for row in exact} == {(u, i) for u in USERS for i in items} - {row[:2] for row in ROWS}
    run.predict("top.csv", k=99)
    header, *rows = read("top.csv")
    assert header == ["user", "rank", "item", "score"] and "formulas" in capsys.readouterr().err
    assert [(u, int(r), i, np.float32(s)) for u, r, i, s in rows] == [
        (u.replace("=", "'="), *rest) for u, *rest in exact
    ]


def test_it_ranks_as_evaluation_does_and_a_test_file_does_not_count_as_had(own):
    held = {("007", "i9"), ("007", "i12"), ("NA", "i0"), ("-5", "i2")}
    run, result = own(f"dataset.test_path={write('test.csv', [('user', 'item'), *held])}", "eval.ks=[1,2,3,4,5]")
    for k in range(1, 6):
        run.predict("top.csv", k=k)
        hits = held & {(row[0], row[2]) for row in read("top.csv")}
        assert len(hits) / 3 / k == pytest.approx(result["test"][f"precision@{k}"])
    assert run.evaluate([99])["test"]["recall@99"] == 1


@pytest.mark.parametrize("header", [[], [["User ID"]]])
def test_an_unknown_user_gets_the_most_popular_items(own, capsys, header):
    run, _ = own("dataset.valid=0", f"dataset.test_path={write('test.csv', [('user', 'item'), ('007', 'i9')])}")
    run.predict("top.csv", write("who.csv", [*header, ["NA"], ["stranger"], ["NA"]]), k=2)
    _, first, _, *unknown = read("top.csv")
    assert first[0] == "NA" and unknown == [["stranger", "1", "i5", ""], ["stranger", "2", "i6", ""]]
    assert "1 unknown users, such as 'stranger'" in capsys.readouterr().err


def test_ratings(own):
    run, result = own("model=herec")
    data = run.predictor.data
    pairs = [(data.user_ids[user], data.item_ids[item]) for user, item in data.test]
    run.predict("out.csv", write("in.csv", [("user", "item"), *pairs, ("stranger", "i1")]))
    header, *rows, unknown = read("out.csv")
    errors = np.array([float(row[2]) for row in rows]) - data.values["test"]
    assert header == ["user", "item", "rating"] and np.abs(errors).mean() == pytest.approx(result["test"]["mae"])
    assert 1 <= float(unknown[2]) <= 5 and run.predict("all.csv", k=2) == 2 * len(USERS)


def test_labels(train):
    write("nodes.csv", [("node", "label"), *((f"n{n}", ["even", "odd"][n % 2] * (n > 1)) for n in range(30))])
    write("edges.csv", [("src", "dst"), *((f"n{n}", f"n{n % 2}") for n in range(30))])
    run = trainer.load_run(
        train("model=gcn", "dataset=graph", "dataset.edges=edges.csv", "dataset.nodes=nodes.csv")["run_dir"]
    )
    assert run.predict("out.csv") == 30
    assert [row[:2] for row in read("out.csv")[:3]] == [["node", "label"], ["n0", "even"], ["n1", "odd"]]
    run.predict("out.csv", write("in.csv", [["n3"], ["n99"]]))
    assert [(row[0], bool(row[2])) for row in read("out.csv")[1:]] == [("n3", True), ("n99", False)]


def test_exported_embeddings_give_the_scores(own):
    run, _ = own()
    run.export("vectors.parquet"), run.predict("top.csv", k=1)
    vectors = {row[:2]: np.array(row[2:]) for row in duckdb.sql("FROM 'vectors.parquet'").fetchall()}
    user, _, item, score = read("top.csv")[1]
    assert vectors["user", user][1:] @ vectors["item", item][1:] + vectors["item", item][0] == pytest.approx(
        float(score), abs=1e-5
    )


@pytest.mark.parametrize(
    ("out", "message"),
    [("no/top.csv", "cannot be written"), ("top.xlsx", "ends in .csv"), ("log.csv", "overwrite an input")],
)
def test_bad_outputs(own, out, message):
    with pytest.raises(InputError, match=message):
        own()[0].predict(out)


def test_ratings_on_any_scale_and_relations_on_the_command_line(train):
    write("种类 (1).csv", [("item", "genre"), *((f"i{item}", item % 2) for item in range(13))])
    errors = []
    for factor in (1, 1000):
        write("log.csv", [("user", "item", "rating"), *((user, item, x * factor) for user, item, x in ROWS)])
        result = train(
            "model=herec",
            "dataset=ratings",
            "dataset.path=log.csv",
            "dataset.relations.item-genre=种类 (1).csv",
            *NAMES,
        )
        errors.append(result["test"]["rmse"] / factor)
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)
    assert trainer.load_run(result["run_dir"]).predict("best.csv", write("who.csv", [["NA"]]), k=2) == 2


def test_input_is_read_as_the_run_s_own_file_was(train):
    text = "user,item,rating\n" + "".join(f"名{n % 5},b{n % 7},{n % 3}\n" for n in range(35))
    Path("log.csv").write_text(text, "gb18030")
    settings = "model=herec", "dataset=ratings", "dataset.path=log.csv", "dataset.encoding=gb18030", "train.epochs=1"
    run = trainer.load_run(train(*settings)["run_dir"])
    for header, encoding in (("user,ISBN", "gb18030"), ("user,thing", "utf-8")):
        Path("pairs.csv").write_text(f"{header}\n名1,b2\n", encoding)
        assert run.predict("out.csv", "pairs.csv") == 1 and "名1,b2" in Path("out.csv").read_text()
    for header in ("0", "Customer Name"):
        Path("who.csv").write_text(f"{header}\n名1\n名2\n")
        assert run.predict("out.csv", "who.csv", k=1, keep_seen=True) == 2
