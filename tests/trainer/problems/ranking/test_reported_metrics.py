"""A run's test figure is what `recommend` gives on its exported test rows, and no row after the cut influences it."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import trainer
from gnn_ascend.errors import InputError
from gnn_ascend.models.signals.signal import Term
from tests.trainer.shop import orders, train_on
from trainer.problems.ranking import choosing
from trainer.run_folder import RunFolder

MODELS = {
    "lightgcn": ["model.trend=0.2", "model.recency=1"],
    "sequential, rows": ["model=lightgcn_sequential", "model.transitions=1", "model.recency=1", "train.shard=rows"],
    "paper": ["experiment=lightgcn_paper"],
    "chebycf": ["model=chebycf"],
    "filtered": ["model=lightgcn_filtered", "model.order=2", "model.recency=1"],
    "clicks": ["model=herec", "model.objective=clicks", "model.walks=1"],
    "ratings": ["model=herec", "model.walks=1"],
}
SPLITS = {
    "random": ["dataset.split=random"],
    "last": ["dataset.split=last"],
    "time": [],
    "cut": ["dataset.cut=70", "dataset.min_rating=2"],
    "repeats": ["dataset.cut=70", "dataset.repeats=true", "dataset.weight=rating"],
    "core": ["dataset.cut=70", "dataset.core=3"],
}


def trained(table, folder, *words):
    config = trainer.configure(
        "dataset=ratings", "device=cpu", "train.epochs=2", "eval.ks=[5]", f"run_dir={folder}", *words
    )
    return trainer.train(config, tables={"path": table}), trainer.load_run(folder, "cpu")


@pytest.fixture(scope="module")
def shared_run(tmp_path_factory):
    """Return a function that gives the table, the result and the loaded run of a model and a split, trained once."""

    @cache
    def train_once(name, split):
        table = orders(len(name + split))
        return table, *trained(table, tmp_path_factory.mktemp("run"), *MODELS[name], *SPLITS[split])

    return train_once


def exported(run, folder):
    run.export(folder / "splits.parquet", "splits")
    splits = pd.read_parquet(folder / "splits.parquet")
    return splits[splits["split"] != "test"], splits[splits["split"] == "test"]


REFUSED = {("ratings", "repeats"): "dataset.repeats is for ranking", ("sequential, rows", "random"): "column of times"}


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("name", MODELS)
def test_the_figure_reported_is_the_figure_served(name, split, shared_run, tmp_path):
    if (name, split) in REFUSED:
        with pytest.raises(InputError, match=REFUSED[name, split]):
            trained(orders(0), tmp_path, *MODELS[name], *SPLITS[split][:2])
        return
    table, result, run = shared_run(name, split)
    earlier, test = exported(run, tmp_path)
    lists = run.recommend(k=5) if split == "repeats" else run.recommend(k=5, keep_seen=True, exclude=earlier)
    ranks = test.merge(lists, how="left").groupby("user")["rank"]
    ideal = ranks.size().clip(upper=5).map(lambda n: (1 / np.log2(np.arange(n) + 2)).sum())
    ndcg, recall = ranks.agg(lambda x: (1 / np.log2(x + 1)).sum()) / ideal, ranks.count() / ranks.size()
    assert (recall.mean(), ndcg.mean()) == pytest.approx((result["test"]["recall@5"], result["test"]["ndcg@5"]))
    assert run.evaluate() == {key: result[key] for key in ("valid", "test", "baseline")}
    known = recall.index.isin(earlier["user"] if split != "random" else earlier.query("split == 'train'")["user"])
    for group, own in (("with", recall[known]), ("without", recall[~known])):
        figures = result["test_by_history"][group]
        assert (figures["users"], figures.get("recall@5", np.nan)) == pytest.approx((len(own), own.mean()), nan_ok=True)
    if name == "ratings":
        truth = test.merge(table.sort_values("time", kind="stable").drop_duplicates(["user", "item"], keep="last"))
        errors = run.score(truth)["rating"] - truth["rating"]
        assert errors.abs().mean() == pytest.approx(result["test"]["mae"], abs=1e-5)


@pytest.mark.parametrize("split", ["last", "cut", "core"])
@pytest.mark.parametrize("name", MODELS)
def test_no_row_after_the_cut_changes_the_model(name, split, shared_run, tmp_path):
    table, first, ours = shared_run(name, split)
    times = table.groupby("user")["time"]
    later = (table["time"] == times.transform("max")) & (times.transform("nunique") > 1)
    later = later if split == "last" else table["time"] >= 70
    other = table.assign(item=table["item"].mask(later, 2 * table["item"] + 1), rating=table["rating"].mask(later, 5))
    if split != "last":
        other = pd.concat([other, other[later].assign(user=lambda x: x["user"] + 30)])
    second, theirs = trained(other, tmp_path / "other", *MODELS[name], *SPLITS[split])
    users = exported(ours, tmp_path)[0]["user"].unique()
    assert (first["loss"], first["valid"]) == (second["loss"], second["valid"]) and first["test"] != second["test"]
    assert_frame_equal(*(run.recommend(users, keep_seen=True) for run in (ours, theirs)), check_exact=True)


def test_the_tested_model_is_one_that_held_nothing_out_for_validation(tmp_path):
    result = train_on(orders(0), tmp_path / "a", "train.epochs=20", "train.patience=2")
    plain = train_on(orders(0), tmp_path / "b", f"train.epochs={result['best_epoch']}", "dataset.valid=0")
    assert result["trained_on"] == ["train", "valid"] and "trained_on" not in plain
    assert result["baseline"] == plain["baseline"] and result["epochs"] > result["best_epoch"]
    assert np.array_equal(*(trainer.load_run(tmp_path / x).model.embedding.detach() for x in "ab"))


def test_the_second_fit_resumes_and_a_sweep_s_trial_is_spared_it(tmp_path, capsys):
    whole = train_on(orders(0), tmp_path / "whole", "train.epochs=6", "eval.every=2")
    train_on(orders(0), tmp_path / "part", "train.epochs=3", "eval.every=2")
    assert trainer.resume(tmp_path / "part", 6)["test"] == whole["test"]
    RunFolder(tmp_path / "part").final_checkpoint.unlink()
    assert trainer.resume(tmp_path / "part")["test"] == whole["test"]
    config = trainer.configure("dataset=interactions", "train.epochs=2", f"run_dir={tmp_path / 'trial'}")
    trial = trainer.train(config, {"path": orders(0)}, in_a_sweep=True)
    assert "trained_on" not in trial | trainer.resume(trial["run_dir"], 3)


def test_every_test_row_is_accounted_for(tmp_path):
    table = orders(1)
    before, after = table[table["time"] < 70], table[table["time"] >= 70]
    new = after.merge(before[["user", "item"]].drop_duplicates(), how="left", indicator=True).query("_merge != 'both'")
    assert train_on(table, tmp_path, "dataset.cut=70")["test_rows"] == {
        "rows": len(after),
        "repeats": len(after) - len(new),
        "filtered": 0,
        **{f"unseen_{side}s": (~new[side].isin(before[side])).sum() for side in ("user", "item")},
    }
    assert f"Of {len(after)} test rows" in Path(tmp_path, "train.log").read_text()


def test_an_extended_run_tests_and_serves_the_blend_that_it_reports(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # so that the first choice differs from the second
        patch.setattr(choosing._Chooser, "gains_clearly", lambda *_: True)
        patch.setattr(
            choosing._Chooser, "fitted_weights", lambda self, *_: {self.open_strengths[-1]: {Term("plain"): 77}}
        )
        assert (
            train_on(orders(0), tmp_path / "extended", "model=lightgcn_filtered", "train.epochs=1")["chosen"]["blend"]
            == 77
        )
    extended = trainer.resume(tmp_path / "extended", 2)
    unbroken = train_on(orders(0), tmp_path / "unbroken", "model=lightgcn_filtered", "train.epochs=2")
    assert extended["test"] == unbroken["test"] == trainer.load_run(tmp_path / "extended").evaluate()["test"]
