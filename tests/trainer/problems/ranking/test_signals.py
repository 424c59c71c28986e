"""Recency, trend, transitions, repeats and weights, on logs that are made to have them and against plain formulas."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trainer
from gnn_ascend.data import disk
from gnn_ascend.errors import InputError
from gnn_ascend.models.signals.signal import Term
from tests.support import ROOT
from tests.trainer.shop import orders
from trainer.problems.histories import as_item_lists
from trainer.problems.ranking import softmax_fit
from trainer.problems.shared.logs import training_log

FIXED = [
    "model=lightgcn_sequential",
    "model.recency=0.7",
    "model.recency_half_life=3items",
    "model.trend=0.2",
    "model.bias_share=0.5",
    "model.trend_half_life=20seconds",
    "model.transitions=1.5",
    "model.transitions_half_life=10seconds",
    "model.repeat=0.8",
    "model.repeat_half_life=30seconds",
    "model.links=200",
    "model.window=100",
    "dataset.repeats=true",
    "dataset.cut=80",
]


def train(table, folder, *words):
    settings = "dataset=interactions", "device=cpu", "train.epochs=4", "eval.ks=[5]", f"run_dir={folder}", *words
    result = trainer.train(trainer.configure(*settings, config_dirs=[ROOT / "examples/conf"]), tables={"path": table})
    return result, trainer.load_run(folder, "cpu")


def planted(kind, users=400, length=12):
    random, user = np.random.default_rng(0), np.arange(users).repeat(length)
    time, step = np.sort(random.random((users, length))).ravel(), np.tile(np.arange(length), users)
    near, own = random.integers(10, size=len(user)), random.integers(200, size=(users, 4))[user]
    item = {
        "nothing": user % 10 * 20 + random.integers(20, size=len(user)),
        "trend": (time * 4).astype(int) * 50
        + random.integers(50, size=len(user)) * random.integers(50, size=len(user)) // 50,
        "recency": own[np.arange(len(user)), step // 4] // 10 * 10 + near,
        "transitions": (own[:, 0] + 7 * step) % 200,
        "repeat": own[np.arange(len(user)), near % 4],
    }[kind]
    return pd.DataFrame({"user": user, "item": item, "time": 1.7e9 + 1e7 * time})


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("trend", ["dataset.train=0.95"]),
        ("recency", ["dataset.split=last"]),
        (
            "recency",
            ["dataset.split=last", "model=one_hop", "model._target_=examples.one_hop.OneHop", "train.epochs=15"],
        ),
        ("transitions", ["dataset.split=last", "model=lightgcn_sequential", "model.recency=0"]),
        ("repeat", ["dataset.repeats=true", "model.dim=8"]),
    ],
)
def test_validation_finds_what_a_log_has(tmp_path, kind, words):
    result, run = train(planted(kind), tmp_path / "run", *words)
    assert result["chosen"][kind] > 0 and result["valid"]["ndcg@5"] > result["valid_without_time"]["ndcg@5"]
    assert (
        result["test"]["ndcg@5"]
        > train(planted(kind), tmp_path / "off", *words, f"++model.{kind}=0")[0]["test"]["ndcg@5"]
    )
    assert run.evaluate()["test"] == result["test"] and f"model.{kind}=" in run.folder.log.read_text()
    board = EventAccumulator(str(run.folder.board)).Reload()
    assert {f"chosen/{kind}", "valid_without_time/ndcg_5", "recent_baseline/ndcg_5"} <= {
        tag.replace("@", "_") for tag in board.Tags()["scalars"]
    }


def test_a_log_whose_times_say_nothing_gets_the_plain_model(tmp_path):
    result, _ = train(planted("nothing"), tmp_path / "a")
    assert result["chosen"]["recency"] == result["chosen"]["trend"] == 0
    assert result["test"] == train(planted("nothing"), tmp_path / "b", "model.recency=0", "model.trend=0")[0]["test"]


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return train(orders(0, 500), tmp_path_factory.mktemp("run"), *FIXED)[1]


def test_every_score_follows_the_formulas(fixed):
    rows, data = orders(0, 500).query("time < 80"), fixed.predictor.data
    users, items, bias = (x.detach().double().numpy() for x in fixed.model.factors())
    rows = rows.assign(item=rows["item"].map({int(name): k for k, name in enumerate(data.item_ids)}))
    links, counts = np.zeros((len(items),) * 2), np.bincount(rows["item"])
    for _, own in rows.groupby("user"):
        baskets = own["time"].rank(method="dense").to_numpy()
        gaps = baskets - baskets[:, None]
        np.add.at(
            links,
            np.ix_(own["item"], own["item"]),
            np.select([gaps > 0, gaps < 0], [1, 0.25], 0.625) / abs(gaps).clip(1),
        )
    np.fill_diagonal(links, 0)
    links = links * counts[:, None] ** -0.5 * counts**-0.2
    bias = 0.5 * bias + 0.2 * np.log(np.bincount(rows["item"], 0.5 ** ((rows["time"].max() - rows["time"]) / 20)) + 0.1)
    for user, own in list(rows.groupby("user"))[::4]:
        ago, later = own["time"].max() - own["time"].to_numpy(), own["time"].to_numpy() > own[["time"]].to_numpy()
        lean = 0.5 ** (later.sum(1) / 3) @ items[own["item"]]
        wanted = items @ (users[data.user_ids.index(str(user))] + 0.7 * lean / np.linalg.norm(lean)) + bias
        wanted += 1.5 * np.average(links[own["item"]], 0, 0.5 ** (ago / 10)) / links.max(1).mean()
        wanted += 0.8 * np.log1p(np.bincount(own["item"], 0.5 ** (ago / 30), len(items)))
        assert fixed.score({"user": user, "item": data.item_ids})["score"].tolist() == pytest.approx(wanted, abs=1e-4)
        allowed = np.arange(1, len(items), 2)
        got = fixed.recommend([user], 4, items=np.array(data.item_ids)[allowed], exclude=[(user, data.item_ids[1])])
        assert got["score"].tolist() == pytest.approx(np.sort(wanted[allowed[1:]])[:-5:-1], abs=1e-4)


def test_a_history_is_served_as_a_training_user_is_in_any_form_and_order(fixed, tmp_path):
    own = orders(0, 500).query("time < 80 and user == 3").sample(frac=1, random_state=0)
    wanted, new = fixed.recommend([3]).drop(columns="user"), own.assign(user=999)
    new.to_csv(tmp_path / "history.csv", index=False)
    for history in (own, new, new.to_dict("list"), tmp_path / "history.csv"):
        assert_frame_equal(fixed.recommend(history=history).drop(columns="user"), wanted, atol=1e-4)
    scores = fixed.score({"user": 999, "item": wanted["item"]}, history=new)["score"]
    assert scores.tolist() == pytest.approx(wanted["score"].tolist(), abs=1e-4)
    alone = pd.concat([fixed.recommend([user]) for user in range(9)], ignore_index=True)
    assert_frame_equal(alone, fixed.recommend(range(9)), check_exact=True)


def test_rows_without_times_are_the_newest_in_order(tmp_path):
    words = "model=lightgcn_sequential", "model.transitions=3", "model.transitions_half_life=1items"
    run = train(planted("transitions"), tmp_path, "dataset.split=last", *words)[1]
    for items in ([20, 100], [100, 20]):
        assert run.recommend(k=1, history={"user": -1, "item": items}, keep_seen=True)["item"][0] == items[-1] + 7
    assert (
        run.recommend(k=1, history={"user": -1, "item": [20, 100], "time": ["2024-03-01", "2023-12-01"]})["item"][0]
        == 27
    )


def test_links_depend_neither_on_a_basket_s_order_nor_on_the_blocks(tmp_path, monkeypatch):
    table, words = orders(0).assign(time=lambda x: x["time"] // 20), ("model=lightgcn_sequential", "model.window=2")
    first = train(table, tmp_path / "a", *words)[1].model.links()
    monkeypatch.setattr(training_log, "BLOCK", 50), monkeypatch.setattr(disk, "BLOCK", 64)
    second = train(table.sample(frac=1, random_state=0), tmp_path / "b", *words)[1].model.links()
    assert first.weights == pytest.approx(second.weights, abs=1e-5) and first.weights.shape[1] == 32


def test_exported_vectors_rank_as_the_run_and_a_refit_keeps_their_axes_and_moves_the_trend(tmp_path):
    table, words = planted("trend"), ("model.trend=0.5", "model.recency=1", "dataset.train=0.7", "model.dim=16")
    old = train(table, tmp_path / "old", *words)[1]
    (users, left), (items, right) = old.embeddings(with_bias=True).values()
    best = old.recommend(k=1, keep_seen=True)[: len(users)]
    assert best["score"].tolist() == pytest.approx((left @ right.T).max(1), abs=1e-4)
    new = trainer.load_run(trainer.refit(tmp_path / "old", "seed=1", f"run_dir={tmp_path / 'new'}")["run_dir"])
    assert old.recommend([-1], 3)["item"].max() < 150 <= new.recommend([-1], 3)["item"].min()
    (_, left), (names, vectors) = new.embeddings().values()
    assert (vectors[[names.index(x) for x in items]] * right[:, :-1]).sum(1).mean() > 0.4
    (_, left), (_, right) = new.embeddings(with_bias=True).values()
    assert new.recommend(k=1, keep_seen=True)["score"].tolist() == pytest.approx((left @ right.T).max(1), abs=1e-4)


def browsing():
    """Users buy within their group, and view anything."""
    random, user = np.random.default_rng(0), np.arange(200).repeat(40)
    buys = random.random(len(user)) < 0.15
    item = np.where(buys, user % 10 * 20 + random.integers(20, size=len(user)), random.integers(200, size=len(user)))
    return pd.DataFrame({"user": user, "item": item, "Event": np.where(buys, "Buy", "view"), "n": 1 + 19 * buys})


@pytest.mark.parametrize("words", [[], ["train.shard=rows"], ["model.loss=bpr", "train.lr=0.02", "train.shard=rows"]])
def test_weights_count_in_the_loss_and_in_histories(tmp_path, words):
    def in_group(lists):
        return (lists["item"] // 20 == lists["user"] % 10).mean()

    words = *words, "dataset.valid=0", "model.layers=1", "train.epochs=8"
    (result, run), (_, plain) = (
        train(browsing(), tmp_path / str(len(x)), *words, *x) for x in (["dataset.events={view:1,buy:20}"], [])
    )
    assert in_group(run.recommend(k=5)) > 0.15 + in_group(plain.recommend(k=5))
    assert train(browsing(), tmp_path / "n", *words, "dataset.weight=n")[0]["loss"] == result["loss"]
    history = pd.DataFrame({"user": 1003, "item": [60, 61, 62, 140, 141, 142]})
    first, second = (
        in_group(run.recommend(history=history.assign(event=np.repeat(x, 3))))
        for x in (["buy", "view"], ["view", "buy"])
    )
    assert first > second


def test_an_event_of_no_weight_is_left_out_and_similar_keeps_to_the_stock(tmp_path):
    table = browsing()
    result, run = train(table, tmp_path / "a", "dataset.events={view:0,buy:1}")
    assert result["baseline"] == train(table[table["n"] > 1], tmp_path / "b")[0]["baseline"]
    whole = run.similar([4], 200).query("neighbor % 2 == 0")
    assert run.similar([4], 200, items=range(0, 200, 2))["neighbor"].tolist() == whole["neighbor"].tolist()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dataset.events={view:1}", "has the event 'Buy', but dataset.events has only view"),
        ("dataset.events={view:-1,buy:1}", "at least 0"),
        ("dataset.weight=Event", "'view' is not a number"),
        ("dataset.repeats=true", "needs a split by time"),
        ("model=lightgcn_sequential", "needs a log with a column of times"),
        ("model.trend_half_life=4items", "must be a time"),
        ("model.recency_half_life=7", "such as 4items"),
        ("model.recency=-1", "model.recency must be at least 0"),
        ("model.trend=much", "model.trend must be"),
    ],
)
def test_bad_settings(tmp_path, words, message):
    with pytest.raises(InputError, match=message):
        train(browsing(), tmp_path, words)


def test_a_run_says_what_has_no_effect_and_when_repeats_are_many(tmp_path, capsys):
    train(browsing(), tmp_path / "a", "model.recency=1")
    assert "model.recency has no effect on data without times" in capsys.readouterr().err
    train(orders(0), tmp_path / "b")
    assert "set dataset.repeats=true" in capsys.readouterr().err


def test_the_popularity_weight_is_fitted_on_a_random_split_which_then_finishes_on_validation(tmp_path):
    table = planted("nothing").drop(columns="time")
    table["item"] = (200 * np.random.default_rng(1).random(len(table)) ** 3).astype(int)  # only popularity matters
    words = "model.dim=8", "train.epochs=1", "dataset.valid=0.3"
    result, run = train(table, tmp_path / "auto", *words)
    plain, _ = train(table, tmp_path / "plain", *words, "model.popularity=0.8")
    assert run.model.popularity == result["chosen"]["popularity"] != 0.8 and "chosen" not in plain
    assert result["valid"]["ndcg@5"] > plain["valid"]["ndcg@5"] and result["trained_on"] == ["train", "valid"]
    (_, left), (_, right) = run.embeddings(with_bias=True).values()
    assert run.recommend(k=1, keep_seen=True)["score"].tolist() == pytest.approx((left @ right.T).max(1), abs=1e-4)


def test_a_weight_that_counts_against_repeats_gives_the_exact_top(fixed):
    signals = fixed.predictor._signals
    weights = signals.weights()
    (repeats,) = (signal for signal in weights if signal.name == "repeat")
    scorer = signals.scorer(weights | {repeats: {Term("ever"): -3.0, Term("plain"): 2.0}})
    users = np.arange(20)
    histories = fixed.predictor.evaluator.list_maker.histories(users, training_log.NO_EVENTS, 20)
    queries = scorer.queries(histories)
    assert (queries.boosts.values < 0).any() and (queries.boosts.values > 0).any()
    scores, _ = scorer.top_k(queries, 9, as_item_lists(np.empty(0, np.int64), 20), None)
    assert scores.numpy() == pytest.approx(scorer.scores(queries).topk(9).values.numpy(), abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_softmax_fit_finds_planted_weights_within_their_bounds(seed, monkeypatch):
    monkeypatch.setattr(softmax_fit, "L2", 0)
    random = np.random.default_rng(seed)
    features = (random.normal(size=(4000, 12, 5)) * [1, 3, 0.2, 1, 1]).astype(np.float32)
    is_padding = np.arange(12) >= random.integers(6, 13, (4000, 1))
    logits = 2 * features @ [1, 0.2, -2, -0.5, 0.3] + random.gumbel(size=(4000, 12)) - 1e9 * is_padding
    candidates = softmax_fit.Candidates(np.arange(4000), features, is_padding, np.eye(12)[logits.argmax(1)])
    free = softmax_fit.fit_weights(candidates, np.arange(4), np.array([0, -np.inf, -1, 0]))
    assert free.weights == pytest.approx([0.2, -2, -0.5, 0.3], rel=0.15)
    bounded = softmax_fit.fit_weights(candidates, np.arange(3), np.array([0, -1, 0, 0]))
    assert bounded.weights[1:].tolist() == [-1, 0, 0] and bounded.losses.sum() > free.losses.sum()


@pytest.mark.parametrize("follow_the_trend", [False, True])
def test_new_users_get_the_list_that_suits_them(tmp_path, follow_the_trend):
    """Known users follow a trend. Newcomers either do so too, or keep starting with two early bestsellers."""
    known = planted("trend")
    newcomers = known.sample(600, random_state=0).assign(user=1000 + np.arange(600))
    if not follow_the_trend:
        newcomers["item"] = np.arange(600) % 2 * 50
    result, run = train(
        pd.concat([known, newcomers]),
        tmp_path,
        "eval.ks=[2]",
        "dataset.train=0.95",
        "dataset.valid=0.15",
        "model.dim=8",
    )
    assert result["chosen"]["trend"] > 0 and (result["chosen"]["new_user_half_life"] != "never") == follow_the_trend
    assert run.recommend([-1], 2)["item"].between(*((150, 199) if follow_the_trend else (0, 50))).all()
