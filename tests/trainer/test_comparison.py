"""Intervals over users, paired differences of two runs, and scores on newer rows."""

import sys

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import trainer
from gnn_ascend.errors import InputError
from gnn_ascend.log import printed
from tests.trainer.shop import orders, ratings, train_on
from trainer import compare
from trainer.problems.shared.logs.user_means import UserMeans, UserSums

LOG = orders(0)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    catalogue = pd.DataFrame({"item": range(200), "kind": np.arange(200) % 3 * 10})  # which renumbers the items
    train_on(LOG, folder / "a", "dataset.cut=80", "eval.ks=[5]")
    train_on(LOG, folder / "b", "dataset.cut=80", "dataset.valid=0", "model.layers=1", item_table=catalogue)
    train_on(LOG, folder / "other", "dataset.cut=70", "dataset.valid=0")
    return {name: trainer.load_run(folder / name, "cpu") for name in ("a", "b", "other")}


def recall_by_user(run, cut=80):
    earlier, later = (LOG[rows].drop_duplicates(["user", "item"]) for rows in (LOG["time"] < cut, LOG["time"] >= cut))
    later = later.merge(earlier[["user", "item"]], how="left", indicator=True).query("_merge == 'left_only'")
    lists = run.recommend(later["user"].unique(), 5, exclude=earlier, keep_seen=True)
    return later.merge(lists, how="left", on=["user", "item"])["rank"].notna().groupby(later["user"].to_numpy()).mean()


def test_an_interval_is_student_s_over_the_users(runs):
    result = runs["a"].folder.results()
    assert result["test_interval"]["recall@5"] == pytest.approx(
        scipy.stats.ttest_1samp(recall_by_user(runs["a"]), 0).confidence_interval()
    )
    assert set(result["test_interval"]) == set(result["test"]) - {"coverage@5"}
    assert "95% interval" in runs["a"].folder.log.read_text()


def test_intervals_cover_the_truth_when_a_user_s_cases_are_alike():
    random = np.random.default_rng(0)
    users = np.arange(200).repeat(random.integers(1, 20, 200))
    values = random.random((len(users), 1000)) < random.random((200, 1000))[users]
    sums = UserSums.of_cases(users, values.astype(float))
    means = UserMeans(1000).add(sums.counts[:50], sums.sums[:50]) + UserMeans(1000).add(
        sums.counts[50:], sums.sums[50:]
    )
    low, high = means.intervals().T
    assert ((low < 0.5) & (high > 0.5)).mean() == pytest.approx(0.95, abs=0.02)


def test_a_comparison_is_a_paired_t_test(runs, monkeypatch, capsys):
    first, second = recall_by_user(runs["a"]), recall_by_user(runs["b"])
    row = trainer.compare_runs(runs["a"].folder.path, runs["b"]).set_index("metric").loc["recall@5"]
    interval = scipy.stats.ttest_rel(first, second).confidence_interval()
    assert row.tolist() == pytest.approx([first.mean(), second.mean(), (first - second).mean(), *interval])
    assert not trainer.compare_runs(runs["a"], runs["a"])[["difference", "low", "high"]].any(axis=None)

    monkeypatch.setattr(sys, "argv", ["compare", f"runs=[{runs['a'].folder.path},{runs['b'].folder.path}]"])
    with printed():
        compare.main()
    assert f"{row['low']:+.4f} to {row['high']:+.4f}" in capsys.readouterr().out


def test_other_splits_are_refused(runs):
    with pytest.raises(InputError, match=r"different splits.*test pairs are not the same"):
        trainer.compare_runs(runs["a"], runs["other"])


@pytest.mark.parametrize(
    "words", [[], ["dataset.repeats=true"], ["dataset.min_rating=3"], ["model=herec", "model.walks=1"]]
)
def test_the_whole_log_as_later_rows_gives_the_run_s_own_test(tmp_path, words):
    is_filtered = "dataset.min_rating=3" in words
    log = ratings() if is_filtered or "model=herec" in words else LOG
    cut = log["time"].quantile(0.8, interpolation="lower")
    result = train_on(log, tmp_path / "run", f"dataset.cut={cut}", *words)
    log.rename(columns=str.upper).to_csv(tmp_path / "all.csv", index=False, sep="\t")
    for table in (log, tmp_path / "all.csv"):
        later = trainer.load_run(tmp_path / "run").evaluate(test=table)
        assert later["test"] == pytest.approx(result["test"]) and later["baseline"] == pytest.approx(result["baseline"])
        assert later["test_interval"] == {name: pytest.approx(ends) for name, ends in result["test_interval"].items()}
    is_trained = (log["time"] < cut) & (log["rating"] >= (3 if is_filtered else 0))
    assert later["test_rows"]["rows"] == len(log) and later["test_rows"]["trained_on"] == is_trained.sum()


def test_yesterday_s_refit_is_measured_on_today_s_rows(runs, tmp_path):
    yesterday = LOG[LOG["time"] < 90]
    refit = trainer.refit(runs["a"].folder.path, f"run_dir={tmp_path}", tables={"path": yesterday})
    run = trainer.load_run(refit["run_dir"])
    later = run.evaluate(test=LOG)
    assert later["test"]["recall@5"] == pytest.approx(recall_by_user(run, 90).mean())
    assert later["test_rows"]["trained_on"] == len(yesterday)
    with pytest.raises(InputError, match="nothing to test on: of its .* rows, the run has trained on"):
        run.evaluate(test=yesterday)
    with pytest.raises(InputError, match="is a refit"):
        trainer.compare_runs(run, runs["a"])
