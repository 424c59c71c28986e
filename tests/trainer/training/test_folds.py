"""A run on each of several splits."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import trainer
from gnn_ascend.errors import InputError
from tests.support import python
from tests.trainer.contract import MODELS, train_model


def ring(count=30):
    words = np.array(["train", "valid", "test"])
    nodes = pd.DataFrame({"node": range(count), "label": np.arange(count) % 2, "size": np.sin(np.arange(count))})
    nodes = nodes.assign(first=words[nodes["node"] % 3], second=words[(nodes["node"] + 1) % 3])
    return {"nodes": nodes, "edges": pd.DataFrame({"src": range(count), "dst": (np.arange(count) + 2) % count})}


def fit(folder, *words):
    words = ("model=gcn", "dataset=graph", "model.dim=8", "model.layers=1", "train.epochs=1", *words)
    return trainer.train(trainer.configure(*words, f"run_dir={folder}"), tables=ring())


def test_the_summary_is_printed_and_stored_and_an_interrupted_run_resumes_to_it(tmp_path, capsys):
    result = train_model("gine", tmp_path, "dataset.folds=2", "train.epochs=1")
    values = [fold["test"]["auroc"] for fold in result["folds"]]
    mean, std = result["test"]["auroc"], result["std"]["test"]["auroc"]
    assert (mean, std) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    assert f"{mean:.4f} ± {std:.4f}" in capsys.readouterr().out
    assert json.loads((tmp_path / "metrics.json").read_text())["test"] == result["test"]
    with pytest.raises(InputError, match="name one, such as .*fold-0"):
        trainer.load_run(tmp_path)
    with pytest.raises(InputError, match="already holds a run"):
        train_model("gine", tmp_path, "dataset.folds=2")

    shutil.rmtree(tmp_path / "fold-1")
    resumed = trainer.resume(tmp_path)
    assert all(resumed[key] == result[key] for key in ("test", "std", "loss"))


@pytest.mark.slow
def test_listed_columns_are_the_splits_and_no_features(tmp_path):
    result = fit(tmp_path, "dataset.folds=[first,second]")
    for fold, first_test_node in zip(result["folds"], (2, 1), strict=True):
        data = trainer.load_run(fold["run_dir"], "cpu").predictor.data
        assert data.test.tolist() == list(range(first_test_node, 30, 3)) and data.num_features == 1
    shutil.rmtree(tmp_path / "fold-1")
    with pytest.raises(InputError, match=r"tables in memory.*dataset\.fold=1"):
        trainer.resume(tmp_path)


@pytest.mark.slow
def test_folds_of_links_test_each_link_once(tmp_path):
    result = fit(tmp_path, "dataset.folds=2", "model.objective=links")
    tests = [trainer.load_run(fold["run_dir"], "cpu").predictor.data.test for fold in result["folds"]]
    assert len(np.unique(np.concatenate(tests), axis=0)) == sum(map(len, tests)) == 30


def test_a_missing_split_column_stops_the_run_before_any_fold_trains(tmp_path):
    with pytest.raises(InputError, match=r"no column 'third' for dataset\.folds"):
        fit(tmp_path / "run", "dataset.folds=[first,third]")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_sweep_ranks_its_trials_by_the_mean_over_the_folds(tmp_path):
    words = (*MODELS["gine"], "dataset.folds=2", "train.epochs=1", "model.readout=sum,mean", "run_dir=sweep")
    python("-m", "trainer", "-m", *words, cwd=tmp_path)
    means = [json.loads((tmp_path / f"sweep/{x}/metrics.json").read_text())["valid"]["accuracy"] for x in range(2)]
    assert sorted(pd.read_csv(tmp_path / "sweep/summary.csv")["valid/accuracy"]) == pytest.approx(sorted(means))
