"""Logs of anonymous sessions: their split, and their scoring click by click."""

import numpy as np
import pandas as pd
import pytest

import trainer
from gnn_ascend.errors import InputError
from tests.trainer.shop import sessions


def train(folder, *words, **tables):
    settings = "dataset=interactions", "model=lightgcn_sequential", "device=cpu", "train.epochs=2", "model.dim=8"
    config = trainer.configure(*settings, "eval.ks=[5]", f"run_dir={folder}", *words)
    return trainer.train(config, {"path": sessions()} | tables), trainer.load_run(folder, "cpu")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"))


def test_auto_holds_out_whole_later_sessions_and_learns_what_comes_next(trained):
    result, run = trained
    rows = run.folder.data().rows
    train_sessions, valid_sessions, test_sessions = (set(rows[split]["pairs"][:, 0]) for split in rows)
    assert len(train_sessions | valid_sessions | test_sessions) == sum(
        map(len, (train_sessions, valid_sessions, test_sessions))
    )
    first_test_end = pd.Series(rows["test"]["times"]).groupby(rows["test"]["pairs"][:, 0]).max().min()
    assert max(rows["train"]["times"].max(), rows["valid"]["times"].max()) < first_test_end
    assert next(iter(result["valid"])) == "mrr@5" and "valid mrr@5" in run.folder.log.read_text()
    assert result["chosen"]["transitions"] > 0 and result["test"]["mrr@5"] > 0.7


def test_the_metrics_are_those_of_recommending_from_the_earlier_clicks(trained):
    result, run = trained
    log = sessions()
    held_out = log[log["session_id"].astype(str).isin(run.folder.data().later_user_ids)]
    histories = []
    targets = {}
    for session, clicks in held_out.groupby("session_id"):
        for count in range(1, len(clicks)):
            histories.append(clicks[:count].assign(session_id=f"{session}/{count}"))
            targets[f"{session}/{count}"] = clicks["item_id"].iloc[count]
    lists = run.recommend(k=5, history=pd.concat(histories))
    hits = lists[lists["item"] == lists["user"].map(targets)]
    assert result["test"]["mrr@5"] == pytest.approx((1 / hits["rank"]).sum() / len(targets))
    assert result["test"]["recall@5"] == pytest.approx(len(hits) / len(targets))
    assert run.evaluate(test=log)["test"] == pytest.approx(result["test"])


def test_clicks_with_equal_times_keep_their_order_and_a_refit_stays_a_run_on_sessions(tmp_path):
    by_day = sessions().assign(timestamp=lambda log: log.groupby("session_id")["timestamp"].transform("min"))
    result, _ = train(tmp_path / "run", "dataset.core=2", path=by_day)
    assert result["test"]["mrr@5"] > 0.7
    refit = trainer.load_run(
        trainer.refit(tmp_path / "run", f"run_dir={tmp_path / 'new'}", tables={"path": by_day})["run_dir"]
    )
    top = refit.recommend(k=100, history={"user": -1, "item": [10, 11]})["item"]
    assert top[0] == 12 and {10, 11} <= set(top)


def test_a_test_file_of_sessions_is_recognised_and_returning_users_are_not_sessions(tmp_path):
    log = sessions()
    is_late = log["session_id"] >= 250
    assert train(tmp_path / "a", path=log[~is_late], test_path=log[is_late])[1].predictor.data.sessions
    returning = log.assign(session_id=log["session_id"] % 100)
    assert not train(tmp_path / "b", "dataset.valid=0", path=returning)[1].predictor.data.sessions


@pytest.mark.parametrize(
    ("words", "table", "message"),
    [
        (["dataset.split=sessions"], sessions().assign(session_id=np.arange(1500)), "no valid session has two clicks"),
        (["dataset.split=sessions"], sessions().drop(columns="timestamp"), "time"),
        (["dataset.split=sessions", "model=herec"], sessions().assign(rating=1), "is for ranking"),
        (["model.layers=0"], sessions(), "cannot fold in a history.*dataset.split=time"),
    ],
)
def test_what_cannot_be_scored_click_by_click_is_refused(tmp_path, words, table, message):
    config = trainer.configure("dataset=interactions", "train.epochs=1", f"run_dir={tmp_path}", *words)
    with pytest.raises(InputError, match=message):
        trainer.train(config, {"path": table})
