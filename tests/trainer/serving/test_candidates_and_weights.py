"""Each user's own candidates, and what a weighted run makes of dislikes and of rows that it has had."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import trainer
from tests.trainer.shop import orders

LOG = orders(0).assign(
    event=lambda log: log.pop("rating").map(dict(enumerate(["dislike", "view", "view", "buy", "buy"], 1)))
)


@pytest.fixture(scope="module", params=["dataset.repeats=false", "dataset.repeats=true", "dataset.time=none"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    words = "dataset=interactions", "dataset.events={dislike:0,view:1,buy:5}", "train.epochs=1", request.param
    trainer.train(trainer.configure(*words, f"run_dir={folder / 'measured'}"), {"path": LOG})
    return trainer.load_run(trainer.refit(folder / "measured", f"run_dir={folder / 'refit'}")["run_dir"])


def test_a_disliked_item_is_never_recommended(run):
    only_disliked = LOG.groupby(["user", "item"]).filter(lambda rows: (rows["event"] == "dislike").all())
    assert len(only_disliked) and run.recommend(k=1000).merge(only_disliked).empty
    best = run.recommend([3], k=1)["item"][0]
    assert best not in run.recommend(history={"user": 3, "item": [best], "event": "dislike"})["item"].tolist()


def test_training_rows_sent_again_change_nothing(run):
    history = LOG[LOG["event"] != "dislike"].groupby("user").head(2)
    assert_frame_equal(run.recommend(history=history), run.recommend(history["user"]), check_exact=True)


def test_each_user_gets_the_best_of_their_own_candidates(run, tmp_path):
    random = np.random.default_rng(0)
    users = [3, 9999, 5, 4]  # the second is a stranger
    candidates = pd.DataFrame({"user": np.repeat(users, 12), "item": random.choice(LOG["item"].unique(), 48)})
    lists = [run.recommend([user], k=4, items=candidates.query("user == @user")["item"]) for user in users]
    candidates.to_csv(tmp_path / "candidates.csv", index=False)
    for items in (candidates, candidates.to_numpy().tolist(), tmp_path / "candidates.csv"):
        assert_frame_equal(run.recommend(k=4, items=items), pd.concat(lists, ignore_index=True), atol=1e-5)
    assert set(run.recommend([3, 6], items=candidates)["user"]) == {3}
