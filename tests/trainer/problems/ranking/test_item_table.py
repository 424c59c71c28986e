"""The item table: content as a signal, new items, explanations, caps and titles."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trainer
from gnn_ascend.errors import InputError
from tests.trainer.shop import catalogue, purchases

FIXED = [
    "model=lightgcn_sequential",
    "model.content=2",
    "model.content_half_life=3items",
    "model.cold_start=1.5",
    "model.recency=0.5",
    "model.trend=0.1",
    "model.transitions=1",
    "model.repeat=0.5",
    "model.bias_share=0.5",
    "dataset.repeats=true",
    "dataset.ignore=[price,tags]",
]


def train(folder, *words, log=None, items=None):
    settings = "dataset=interactions", "dataset.split=last", "device=cpu", "train.epochs=2", "model.dim=8"
    if "model=ease" in words:
        settings = settings[:3]
    config = trainer.configure(*settings, "eval.ks=[5]", f"run_dir={folder}", *words)
    tables = {"path": purchases() if log is None else log, "item_table": catalogue() if items is None else items}
    return trainer.train(config, tables), trainer.load_run(folder, "cpu")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return train(tmp_path_factory.mktemp("fitted"))


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return train(tmp_path_factory.mktemp("fixed"), *FIXED)[1]


def test_validation_turns_content_on_where_it_helps_and_weighs_its_columns(fitted, tmp_path, capsys):
    result, run = fitted
    assert result["test"]["ndcg@5"] > 1.2 * train(tmp_path, "model.content=0")[0]["test"]["ndcg@5"]
    shares = Counter()
    for term, share in result["chosen"]["signal_mix"]["content"].items():
        shares[term.partition("@")[0]] += share
    assert shares["title"] > 0.6
    assert run.evaluate()["test"] == result["test"]
    run.embeddings()
    assert "its vectors leave out (content)" in capsys.readouterr().err


def test_a_table_of_noise_stays_off(tmp_path):
    shuffled = catalogue().assign(item=np.random.default_rng(1).permutation(catalogue()["item"]))
    assert train(tmp_path, items=shuffled)[0]["chosen"]["content"] == 0


def test_content_scores_follow_scikit_learn_s_cosines(fixed):
    table = catalogue()
    words = TfidfVectorizer(binary=True, min_df=2).fit_transform(table["title"])
    brands = table["brand"].to_numpy(object, na_value=np.nan)
    cosines = ((words @ words.T).toarray() + (brands[:, None] == brands)) / 2
    log = purchases()
    log = log[log["time"] < log.groupby("user")["time"].transform("max")]
    is_cold = ~table["item"].isin(log["item"]).to_numpy()
    assert 0 < is_cold.sum() < len(table)
    for user in (0, 7):
        items = log.loc[log["user"] == user, "item"].to_numpy()
        weights = 0.5 ** (np.arange(len(items))[::-1] / 3)
        warm = 2 * np.average(cosines[items], 0, weights)
        cold = 1.5 * np.sqrt(np.square(cosines[items]).mean(0))
        for item in [*np.flatnonzero(is_cold)[:12], *np.flatnonzero(~is_cold)[user % 20 :: 20][:6]]:
            parts = fixed.explain(user, item).query("signal == 'content'")
            unit = fixed.predictor._signals.inputs.score_unit
            wanted = cold[item] if is_cold[item] else warm[item]
            assert parts["contribution"].sum() == pytest.approx(unit * wanted, abs=1e-4)


@pytest.mark.parametrize(
    "words", [None, ["model=ease", "model.content=1"], ["model=lightgcn_filtered", "model.blend=1"]]
)
def test_an_explanation_adds_up_to_the_score_and_names_the_user_s_items(fixed, tmp_path, words):
    run = fixed if words is None else train(tmp_path, *words)[1]
    history = pd.DataFrame({"user": [3, 9000, 9000], "item": [43, 5, 25], "time": [50, 50, 51]})
    signals = set()
    for user, added in ((3, None), (3, history), (9000, history)):
        had = {*purchases().query("user == @user")["item"], 43, 5, 25}
        for _, _, item, score in run.recommend([user], 4, history=added, keep_seen=True).itertuples(index=False):
            parts = run.explain(user, item, added)
            assert list(parts) == ["signal", "source", "contribution"]
            assert parts["contribution"].sum() == pytest.approx(score, abs=1e-4)
            assert set(parts["source"].dropna()) <= had
            unexplained = parts[parts["source"].isna() & ~parts["signal"].isin(["popularity", "trend"])]
            assert unexplained["contribution"].abs().sum() < 0.02
            signals |= set(parts["signal"])
    assert signals >= {"model", "blend" if words and "blend" in words[1] else "content"}
    if words is None:
        assert signals == {"model", "popularity", "trend", "recency", "transitions", "repeat", "content"}


def test_new_items_are_ranked_and_have_neighbours_and_change_nothing_else(fitted, tmp_path):
    _, run = fitted
    today = catalogue().iloc[[3, 4]].assign(item=[7003, 7004], title=lambda rows: rows["title"] + " deluxe")
    today.rename(columns=str.upper).to_csv(tmp_path / "today.csv", index=False, sep=";")
    before = run.recommend(range(8), 10)
    for table in (today, tmp_path / "today.csv"):
        newer = run.with_items(table)
        lists = newer.recommend([3, 4], 1, items=[7003, 7004], item_columns="title")
        assert lists["item"].tolist() == [7003, 7004] and lists["title"].tolist() == today["title"].tolist()
        assert_frame_equal(newer.recommend(range(8), 10, items=catalogue()["item"]), before, atol=1e-5)
    assert newer.similar([7003], 3)["neighbor"][0] == 3
    assert newer.similar([3], 1, items=[7003, 7004])["neighbor"].tolist() == [7003]
    assert newer.recommend(k=3, history={"user": -1, "item": [7004]})["item"][0] == 4
    assert newer.evaluate()["baseline"]["ndcg@5"] == run.evaluate()["baseline"]["ndcg@5"]
    assert 7003 not in set(run.recommend([3], 1000)["item"])
    with pytest.raises(InputError, match="lacks the column 'title'"):
        run.with_items(today.drop(columns="title"))


def test_a_model_without_vectors_takes_new_items_even_those_that_only_its_test_had(tmp_path):
    log = purchases()
    only_tested = log.groupby("item")["time"].min().loc[lambda times: times == log["time"].max()].index[:3]
    table = catalogue()
    result, run = train(tmp_path, "model=ease", "model.ridge=50", items=table[~table["item"].isin(only_tested)])
    newer = run.with_items(table)
    item = only_tested[0]
    assert newer.recommend([item % 20], 1, items=only_tested, keep_seen=True)["item"][0] % 20 == item % 20
    assert newer.evaluate()["baseline"]["ndcg@5"] == result["baseline"]["ndcg@5"]
    assert newer.export(tmp_path / "a.csv", "splits") == run.export(tmp_path / "b.csv", "splits")
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


@pytest.mark.parametrize("caps", [{"brand": 1}, {"Brand": 2, "tags": 3}])
@pytest.mark.parametrize("candidates", [False, True])
def test_caps_equal_a_greedy_pass_over_the_whole_ranking(fixed, caps, candidates):
    table = catalogue().set_index("item")
    users = [0, 1, 9000]
    items = [(user, item) for user in users for item in range(0, 400, 3)] if candidates else None
    whole = fixed.recommend(users, 1000, items=items)
    capped = fixed.recommend(users, 12, items=items, at_most=caps, item_columns=["brand"])
    for user in users:
        wanted = []
        counts = Counter()
        for item in whole.loc[whole["user"] == user, "item"]:
            cells = {name: table.at[item, name.lower()] for name in caps}
            keys = [(name, value) for name, cell in cells.items() if pd.notna(cell) for value in cell.split("|")]
            if len(wanted) < 12 and all(counts[key] < caps[key[0]] for key in keys):
                wanted.append(item)
                counts.update(keys)
        assert capped.loc[capped["user"] == user, "item"].tolist() == wanted
    assert capped["brand"].fillna("").tolist() == table.loc[capped["item"], "brand"].fillna("").tolist()


def test_a_cap_takes_spellings_of_one_brand_together(fixed):
    new = catalogue()[:3].assign(item=[7000, 7001, 7002], brand=["Café", "CAFE\u0301", "Ｃafé"])
    assert len(fixed.with_items(new).recommend([0], items=new["item"], at_most={"brand": 1})) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at_most": {"colour": 1}}, "at_most names 'colour', but the item table's columns are title"),
        ({"at_most": {"brand": 0}}, "at_most.brand must be a whole number"),
        ({"at_most": 2}, "at_most must give each column its cap"),
        ({"item_columns": ["colour"]}, "item_columns names 'colour'"),
    ],
)
def test_bad_options(fixed, options, message):
    with pytest.raises(InputError, match=message):
        fixed.recommend([0], **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: pd.concat([table, table[:1]]), "the item '0' is listed twice"),
        (lambda table: table.assign(item=table["item"] + 5000), "names no item of the interactions"),
        (lambda table: table[["item"]], "has only a column of ids"),
    ],
)
def test_bad_tables(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, items=change(catalogue()))


def test_numbers_and_vectors_say_which_items_are_alike(tmp_path):
    table = catalogue()[["item"]]
    angles = 2 * np.pi * (table["item"] % 20) / 20
    for name, column in (
        ("size", table["item"] % 20 + 0.5),
        ("embedding", list(np.c_[np.sin(angles), np.cos(angles)])),
    ):
        result, run = train(tmp_path / name, items=table.assign(**{name: column}))
        assert result["chosen"]["content"] > 0
        assert (run.similar([397], 3)["neighbor"] % 20 == 17).all()


def test_tensorboard_shows_titles(fitted):
    _, run = fitted
    (event,) = EventAccumulator(str(run.folder.board)).Reload().Tensors("recommendations/text_summary")
    first = run.recommend([0], 1, keep_seen=False, item_columns=["title"])
    assert first["title"][0] in event.tensor_proto.string_val[0].decode()
    assert f"{catalogue()['title'][5]} (5)" in (run.folder.board / "00000/item/metadata.tsv").read_text()


@pytest.mark.slow
def test_files_refits_and_the_predict_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    purchases().to_csv("log.csv", index=False)
    catalogue().to_csv("items.csv", index=False)
    words = "dataset=interactions", "dataset.path=log.csv", "dataset.item_table=items.csv", "dataset.split=last"
    result = trainer.train(trainer.configure(*words, "train.epochs=2", "model.dim=8", "run_dir=run"))
    pd.concat([catalogue(), catalogue()[3:4].assign(item=7003)]).rename(columns=str.title).to_csv(
        "items.csv", index=False
    )
    refit = trainer.load_run(trainer.refit("run", "run_dir=refit")["run_dir"])
    assert refit.config.model["signal_mix"] == result["chosen"]["signal_mix"]
    assert refit.explain(3, 7003)["signal"][0] == "content"

    options = "run=run", "out=top.csv", "k=4", "at_most.brand=1", "item_columns=[title,price]"
    subprocess.run([sys.executable, "-m", "trainer.predict", *options], check=True)
    wanted = trainer.load_run("run").recommend(k=4, at_most={"brand": 1}, item_columns=["title", "price"])
    assert_frame_equal(pd.read_csv("top.csv", dtype={"user": str, "item": str}), wanted, check_dtype=False)


def test_a_relation_of_distinct_values_is_warned_of(tmp_path, capsys):
    config = trainer.configure("dataset=interactions", "train.epochs=1", "dataset.valid=0", f"run_dir={tmp_path}")
    relations = {
        "relations.item-price": catalogue()[["item", "price"]],
        "relations.item-brand": catalogue()[["item", "brand"]],
    }
    trainer.train(config, {"path": purchases(), **relations})
    warnings = capsys.readouterr().err
    assert "the relation item-price has" in warnings and "dataset.item_table" in warnings
    assert "the relation item-brand has" not in warnings
