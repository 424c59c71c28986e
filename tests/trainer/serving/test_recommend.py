from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import trainer
from gnn_ascend.errors import InputError
from tests.trainer.outside import model
from tests.trainer.shop import ratings, train_on
from trainer.problems import predictor

TABLE = ratings()
HAD = set(zip(TABLE["user"], TABLE["item"], strict=True))
MODELS = {"lightgcn": [], "paper": ["experiment=lightgcn_paper"], "herec": ["model=herec", "model.walks=2"]}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {name: trainer.load_run(train_on(TABLE, folder / name, *x)["run_dir"], "cpu") for name, x in MODELS.items()}


def plain_lists(run, users, k, items, excluded):
    (user_ids, left), (item_ids, right) = run.embeddings(with_bias=True).values()
    scores = pd.DataFrame(left.astype(float) @ right.T, list(map(int, user_ids)), list(map(int, item_ids)))
    allowed = {user: [item for item in sorted(set(items)) if (user, item) not in excluded] for user in users}
    return [(user, item) for user in users for item in sorted(allowed[user], key=lambda x: -scores.at[user, x])[:k]]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("seed", range(3))
def test_filters_apply_before_the_cut(runs, name, backend, seed):
    random, run = np.random.default_rng(seed), trainer.load_run(runs[name].folder.path, "cpu", backend)
    users, items, k = 100 + random.permutation(45)[:9], 1000 + random.integers(60, size=25), [1, 5, 40][seed]
    exclude = list(zip(random.choice(users, 50), random.choice(items, 50), strict=True))
    got = run.recommend(users, k, items=items, exclude=exclude, keep_seen=bool(seed % 2))
    wanted = plain_lists(run, users, k, items, set(exclude) | (set() if seed % 2 else HAD))
    assert list(zip(got["user"], got["item"], strict=True)) == wanted
    assert got["rank"].tolist() == (got.groupby("user").cumcount() + 1).tolist()


@pytest.mark.parametrize("name", MODELS)
def test_an_answer_is_the_same_alone_in_a_batch_in_threads_and_in_the_file(runs, name, tmp_path, monkeypatch):
    run = trainer.load_run(runs[name].folder.path, "cpu")
    calls, factors = [], run.model.factors
    monkeypatch.setattr(run.model, "factors", lambda: calls.append(1) or factors())
    with ThreadPoolExecutor(4) as pool:
        alone = pd.concat(pool.map(lambda user: run.recommend([user], 7), range(100, 145)), ignore_index=True)
    assert_frame_equal(alone, run.recommend(k=7), check_exact=name != "herec")
    monkeypatch.setattr(predictor, "CHUNK", 100)
    run.predict(tmp_path / "top.parquet", k=7)
    file = pd.read_parquet(tmp_path / "top.parquet").rename(columns={"rating": "score"})
    assert_frame_equal(file, alone[file.columns], check_exact=name != "herec")
    assert len(calls) == 1


@pytest.mark.parametrize("name", ["lightgcn", "paper"])
def test_a_history_is_one_more_hop(runs, name):
    run, data, history = runs[name], runs[name].predictor.data, [1000, 1003, 1006]
    a = np.zeros((105, 105))
    a[data.train[:, 0], 45 + data.train[:, 1]] = 1
    scale = (a + a.T).sum(0).clip(1) ** -0.5
    a, e = (a + a.T) * scale * scale[:, None], run.model.embedding.detach().numpy()
    rows, items = ((e + a @ e + a @ a @ e) * scale[:, None])[45:], run.embeddings(with_bias=True)["item"][1]
    for user, trained, own in ((7, [], 0), (100, data.train[data.train[:, 0] == 0, 1], e[0])):
        clicked = np.union1d(trained, np.array(history) - 1000).astype(int)
        vector = rows[clicked].sum(0)
        vector = vector / np.linalg.norm(vector) if name == "lightgcn" else (own + vector / len(clicked) ** 0.5) / 4
        got = run.recommend(k=60, history={"user": [user] * 3, "item": history})
        assert got["score"].tolist() == pytest.approx(items[got["item"] - 1000] @ np.append(vector, 1), abs=1e-5)
        assert set(got["item"]) == {item for item in range(1000, 1060) if (user, item) not in HAD} - set(history)


def test_a_user_with_nothing_gets_popular_allowed_items_and_no_score(runs, capsys):
    run = runs["lightgcn"]
    popular = [1000 + item for item in np.argsort(-np.bincount(run.predictor.data.train[:, 1]), kind="stable")]
    got = run.recommend(
        ["new", 100], 2, items=popular[1:], exclude=[("new", popular[2])], history=[(100, 1001), ("new", 5)]
    )
    assert got["user"].tolist() == ["new", "new", "100", "100"] and got["item"][:2].tolist() == [popular[1], popular[3]]
    assert got["score"].isna().tolist() == [True, True, False, False]
    warnings = capsys.readouterr().err
    assert "history: 1 unknown items, such as '5'" in warnings and "1 unknown users, such as 'new'" in warnings


def test_a_model_that_cannot_fold_in_says_so(runs, tmp_path):
    squared = trainer.load_run(train_on(TABLE, tmp_path, model("Squared"))["run_dir"])
    for run, message in ((runs["herec"], "HERec cannot fold in"), (squared, "Squared cannot fold in")):
        with pytest.raises(InputError, match=message):
            run.recommend(history=[(1, 1000)])


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame, pl.DataFrame, pa.table, lambda x: pd.DataFrame(x).astype(str),
        lambda x: pd.DataFrame(x).astype(float),
        lambda x: pd.DataFrame(x).astype("category"), lambda x: pd.DataFrame(x).set_index("user"),
        lambda x: pd.DataFrame({"note": "x", "Item ID": x["item"], "userId": x["user"]}),
        lambda x: np.column_stack(list(x.values())), lambda x: pd.DataFrame(np.column_stack(list(x.values()))),
    ],
)  # fmt: skip
def test_any_form_of_a_table_gives_the_same_answer(runs, form):
    run, pairs = runs["lightgcn"], {"user": [7, 101, 7], "item": [1004, 1002, 1001]}
    assert_frame_equal(run.recommend(history=form(pairs)), run.recommend([7, 101], history=pairs))
    assert_frame_equal(run.score(form(pairs)), run.score(pairs))


def test_score_keeps_the_order_and_marks_what_is_unknown(runs, capsys):
    run = runs["lightgcn"]
    best = run.recommend([101], 2)
    got = run.score([(101, best["item"][1]), (5, 1000), ("101", best["item"][0]), (101, best["item"][1])])
    assert got.columns.tolist() == ["user", "item", "score"] and got["user"].tolist() == [101, 5, 101, 101]
    assert got["score"].tolist() == pytest.approx([best["score"][1], np.nan, *best["score"]], nan_ok=True)
    assert "1 pairs, such as '5' with '1000'" in capsys.readouterr().err
    assert runs["herec"].score([(5, 5)])["rating"].tolist() == pytest.approx(
        [runs["herec"].predictor.data.values["train"].mean()]
    )


@pytest.mark.parametrize("name", MODELS)
def test_similar_is_by_cosine_and_leaves_out_the_item_itself(runs, name):
    vectors = runs[name].embeddings()["item"][1]
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    got = runs[name].similar([1007, "1002"], 4)
    assert got.columns.tolist() == ["id", "rank", "neighbor", "score"] and got["id"].tolist() == [1007] * 4 + [1002] * 4
    assert got["score"].tolist() == pytest.approx(np.sort(unit[[7, 2]] @ unit.T)[:, -2:-6:-1].ravel(), abs=1e-5)
    assert got["score"].tolist() == pytest.approx(
        (unit[got["id"] - 1000] * unit[got["neighbor"] - 1000]).sum(1), abs=1e-5
    )


def test_an_empty_list_gives_an_empty_table(runs):
    run, whole = runs["lightgcn"], runs["lightgcn"].recommend([100])
    for got in (run.recommend([]), run.recommend([100], items=[]), run.recommend(history=TABLE[:0])):
        assert_frame_equal(got, whole[:0])
    assert_frame_equal(run.recommend([100], history=[], exclude=pd.DataFrame()), whole)
    assert len(run.score([])) == len(run.similar([])) == len(runs["herec"].recommend([])) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"items": ["a", "b"]},
            "items names no item that the run knows: it has 'a', and the run's items are like '1000'",
        ),
        ({"users": [100, None]}, "users, row at position 1: the user is empty"),
        ({"users": pd.Series([100, pd.NA], dtype="Int64")}, "position 1: the user is empty"),
        ({"history": pd.DataFrame({"user": [1, 2], "item": [1000, np.nan]})}, "history, row at position 1: the item"),
        ({"history": pl.DataFrame({"who": [1], "item": [1000]})}, "which column is the user"),
        ({"history": [1000, 1001]}, "must be a table of user and item"),
        ({"history": 5}, "must be a pandas, Polars or Arrow table"),
        ({"users": [(100, 1000)]}, "one user id in each place"),
        ({"k": 0}, "k must be a whole number of at least 1"),
        ({"k": 2.5}, "k must be a whole number"),
    ],
)
def test_bad_questions(runs, arguments, message):
    with pytest.raises(InputError, match=message):
        runs["lightgcn"].recommend(**arguments)


def test_files_give_what_tables_do(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "history": "Clicks\n\nUser ID;Item\n7;1003\n",
        "items": "1003\n1006\n1009\n1012\n",
        "exclude": "7,1006\n",
        "none": "item\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    run = runs["lightgcn"]
    run.predict("top.parquet", history="history", items="items", exclude="exclude")
    assert_frame_equal(pd.read_parquet("top.parquet"), run.recommend(history=[(7, 1003)], items=[1009, 1012]))
    assert run.predict("top.csv", items="none") == 0 and run.write_similar("like.csv", "items", 2) == 8
    assert run.predict("scores.csv", pairs="exclude") == 1
    for text in ("item\n1003\n", "Movie ID,title\n1003,A\n"):
        (tmp_path / "input").write_text(text)
        with pytest.raises(InputError, match="lists items.*trainer.similar"):
            run.predict("top.csv", "input")
    with pytest.raises(InputError, match="no meaning for given pairs"):
        run.predict("top.csv", pairs="exclude", keep_seen=True)


def test_exported_splits_let_others_compute_the_run_s_metric(runs, tmp_path):
    run = runs["lightgcn"]
    run.export(tmp_path / "splits.csv", "splits"), run.export(tmp_path / "vectors.parquet", with_bias=True)
    splits, vectors = pd.read_csv(tmp_path / "splits.csv"), pd.read_parquet(tmp_path / "vectors.parquet")
    assert set(zip(splits["user"], splits["item"], strict=True)) == HAD and len(splits) == len(HAD)
    test = splits[splits["split"] == "test"]
    lists = run.recommend(keep_seen=True, exclude=splits[splits["split"] != "test"])
    recall = test.merge(lists, how="left")["rank"].notna().groupby(test["user"].to_numpy()).mean().mean()
    assert recall == pytest.approx(run.evaluate()["test"]["recall@20"])
    assert np.array_equal(vectors.iloc[45:, 2:], run.embeddings(with_bias=True)["item"][1])


def test_a_stock_list_that_changes_between_calls_is_read_again(runs):
    run, stock = runs["lightgcn"], [1003, 1009]
    for change in (list, lambda: stock.append(1012), lambda: stock.__setitem__(0, 1020)):
        change()
        for given in (stock, stock, np.array(stock), pd.Series(stock)):
            assert sorted(run.recommend([100], items=given, keep_seen=True)["item"]) == sorted(stock)
    with pytest.raises(InputError, match="position 1"):
        run.recommend([100], items=[1020, pd.NA, 1012])


def test_an_answer_is_an_ordinary_frame_of_the_callers_own(runs):
    first, second = (runs["lightgcn"].recommend([100, "new"], 3) for _ in range(2))
    assert_frame_equal(first, pd.DataFrame({name: first[name].to_numpy() for name in first}))
    first.columns.name, first.loc[0, "score"], first.loc[1, "user"] = "mine", 9, "other"
    assert_frame_equal(second, runs["lightgcn"].recommend([100, "new"], 3))
    assert second.columns.name is None
