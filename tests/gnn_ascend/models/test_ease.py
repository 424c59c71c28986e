import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import ops_ascend as ops
import trainer
from gnn_ascend.errors import InputError
from gnn_ascend.models import ease
from ops_ascend import devices


def test_each_column_is_a_ridge_regression_on_the_other_items(monkeypatch):
    monkeypatch.setattr(ease, "ROWS_PER_BLOCK", 4)
    has = np.random.default_rng(0).random((40, 11)) < 0.3
    users, items = map(torch.from_numpy, np.nonzero(has))
    model = ease.EASE(40, 11, users, items, ridge=3.0)
    model.fit()
    scores = model.history_scores(ops.Graph.from_edges(items, users, 11, 40))
    for item in range(11):
        others = np.delete(has, item, 1).astype(float)
        wanted = Ridge(3.0, fit_intercept=False).fit(others, has[:, item]).predict(others)
        assert scores[:, item].numpy() == pytest.approx(wanted, abs=1e-5)


def test_validation_chooses_the_ridge_and_the_run_keeps_it(tmp_path):
    result = trainer.train(trainer.configure("model=ease", "device=cpu", f"run_dir={tmp_path / 'a'}"))
    plain = trainer.train(trainer.configure("model=ease", "model.ridge=500", "device=cpu", f"run_dir={tmp_path / 'b'}"))
    assert result["valid"]["recall@20"] >= plain["valid"]["recall@20"]
    assert trainer.load_run(tmp_path / "a").model.ridge == result["chosen"]["ridge"]


def test_a_catalogue_that_does_not_fit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "free_memory", lambda device: 3 * 4 * 80**2 - 1)
    with pytest.raises(InputError, match=r"EASE keeps a table of 80 by 80 items.*model=lightgcn"):
        trainer.train(trainer.configure("model=ease", "device=cpu", f"run_dir={tmp_path / 'run'}"))
    assert not (tmp_path / "run").exists()
