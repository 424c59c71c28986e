"""Relations, filters and settings without effect, in whole runs."""

import pandas as pd
import pytest

import trainer
from gnn_ascend.errors import InputError
from tests.trainer.shop import ratings, train_on

KINDS = ["Action|Comedy", "Drama", "Horror | Thriller"]
GENRES = pd.DataFrame({"item": range(1000, 1066), "genre": KINDS * 22})  # the last six have no rating
CLICKS = ratings()[["user", "item"]]


def loaded(table, folder, *overrides, **tables):
    return trainer.load_run(train_on(table, folder, *overrides, **tables)["run_dir"], "cpu")


@pytest.mark.parametrize("model", [[], ["model=herec", "dataset=interactions", "train.epochs=20"]], ids=str)
def test_an_item_or_a_user_with_only_relations_is_placed_by_them(tmp_path, model):
    tastes = pd.DataFrame({"user": [*range(100, 145), 900], "city": [*"abc" * 15, "b"]})
    run = loaded(CLICKS, tmp_path / "a", *model, relations={"item-genre": GENRES, "user-city": tastes})
    assert run.predictor.data.sizes["genre"] == 5
    assert (run.similar([1061], 5)["neighbor"] % 3 == 1061 % 3).all()
    lists = run.recommend([100, 101, 900], 2, items=range(1060, 1066))
    assert lists["item"].sub(1000).mod(3).tolist() == [0, 0, 1, 1, 1, 1] and lists["score"].notna().all()
    folded = run.recommend(k=3, history={"user": [901] * 3, "item": [1002, 1005, 1008]})
    assert (folded["item"] % 3 == 1002 % 3).all()
    more = {"item-genre": GENRES[::-1][3:], "user-city": tastes}
    again = trainer.refit(
        tmp_path / "a", "warm=true", f"run_dir={tmp_path / 'b'}", tables={"path": CLICKS, "relations": more}
    )
    assert trainer.load_run(again["run_dir"]).similar([1061], 1)["neighbor"][0] % 3 == 1061 % 3


def test_a_new_item_s_rating_follows_its_relations(tmp_path):
    table = ratings().assign(rating=lambda x: 1.0 + 2 * ((x["item"] - 1000) % 3))
    run = loaded(table, tmp_path, "model=herec", "train.epochs=150", "train.lr=0.03", relations={"item-genre": GENRES})
    low, middle, high = run.score({"user": [100] * 3, "item": [1060, 1061, 1062]})["rating"]
    assert low + 0.5 < middle < high - 0.5


def test_a_relation_that_matches_nothing_shows_an_id_from_each_side(tmp_path):
    with pytest.raises(InputError, match="'sku1000'.*'1000'"):
        train_on(CLICKS, tmp_path, relations={"item-genre": GENRES.assign(item="sku" + GENRES["item"].astype(str))})


def test_chebycf_is_exact_for_a_new_user_and_lowers_its_rank(tmp_path, capsys):
    config = trainer.configure("model=chebycf", "model.rank=500", "dataset=interactions", f"run_dir={tmp_path / 'a'}")
    trainer.train(config, tables={"path": CLICKS, "relations": {"item-genre": GENRES}})
    warnings = capsys.readouterr().err
    assert "model.rank=500 is lowered to 45" in warnings and "cannot use relations, so item-genre" in warnings
    run = trainer.load_run(trainer.refit(tmp_path / "a", f"run_dir={tmp_path / 'b'}")["run_dir"])
    twin = run.recommend(k=5, history=CLICKS[CLICKS["user"] == 100].assign(user=1))
    pd.testing.assert_frame_equal(twin.assign(user=100), run.recommend([100], 5))
    with pytest.raises(InputError, match="has no vectors"):
        run.embeddings()


def test_the_blend_is_the_best_on_validation_and_a_refit_keeps_it(train, tmp_path):
    chosen = train("experiment=lightgcn_filtered", "train.epochs=1")
    fixed = {x: train("experiment=lightgcn_filtered", "train.epochs=1", f"model.blend={x}") for x in (0, 0.2, 6.4)}
    assert fixed[0]["test"] == train("train.epochs=1")["test"] != fixed[6.4]["test"]
    assert chosen["valid"]["recall@20"] >= max(x["valid"]["recall@20"] for x in fixed.values())
    again = trainer.load_run(trainer.refit(chosen["run_dir"], f"run_dir={tmp_path / 'refit'}")["run_dir"])
    assert float(again.model.blend) == pytest.approx(chosen["chosen"]["blend"])


@pytest.mark.parametrize(
    ("overrides", "idle"),
    [
        ("model=chebycf train.lr=0.5 eval.every=2", "train.lr, eval.every"),
        ("model.loss=bpr model.popularity=0.1", "model.popularity"),
        ("model.relatives=1", "model.relatives"),
        ("train.on_device=all", "train.on_device"),
        ("dataset.features=3", "dataset.features"),
        ("model=herec model.objective=clicks model.huber=1", "model.huber"),
        ("model=herec model.click_width=3", "model.click_width"),
        ("model=herec model.fusion=none model.walks=2", "model.walks"),
        ("model=gcn train.batch_size=3", "train.batch_size"),
        ("model=gcn eval.ks=[3]", "eval.ks"),
        ("model=gcn dataset.items=9", "dataset.items"),
    ],
)
def test_a_setting_without_effect_is_named_and_no_other(train, capsys, overrides, idle):
    train(*overrides.split(), *["train.epochs=1"] * ("chebycf" not in overrides))
    assert [x.partition(" ha")[0] for x in capsys.readouterr().err.splitlines() if "baseline" not in x] == [
        f"Warning: {idle}"
    ]
