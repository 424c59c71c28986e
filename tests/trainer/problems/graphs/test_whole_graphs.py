"""Training on whole graphs, and using such a run."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import trainer
from gnn_ascend.errors import InputError
from tests.support import python
from tests.trainer.molecules import molecules

SMALL = ("model=gine", "dataset=graphs", "device=cpu", "model.dim=8", "model.layers=1", "train.batch_size=9")


def fit(folder, tables, *words):
    result = trainer.train(trainer.configure(*SMALL, "train.epochs=2", f"run_dir={folder}", *words), tables=tables)
    return result, trainer.load_run(folder, "cpu")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("graphs"), molecules(), "train.epochs=15", "train.lr=0.03")


def test_it_learns_from_the_edges_features_what_the_nodes_alone_cannot_tell(trained):
    result, run = trained
    other = molecules(seed=1)
    answers = run.predict_graphs(other["nodes"], other["edges"])
    assert list(answers) == ["graph", "label", "probability", "probability_rigid"]
    assert answers["graph"].tolist() == list(range(60))
    is_right = answers["label"] == other["graphs"]["label"]
    assert is_right.mean() > 0.9 > result["features_baseline"]["accuracy"]
    assert run.evaluate(**other)["test"]["accuracy"] == is_right[other["graphs"]["split"] == "test"].mean()


def test_a_graph_s_answer_depends_on_no_other_graph_and_on_no_order(trained):
    _, run = trained
    tables = molecules()
    nodes = tables["nodes"].query("graph in [3, 8]")[::-1]
    answers = run.predict_graphs(nodes, tables["edges"][tables["edges"]["src"].isin(nodes["node"])])
    assert_frame_equal(answers, run.predict_graphs([8, 3]), atol=1e-5)
    assert len(run.predict_graphs(nodes)) == 2
    assert run.predict_graphs([999])["probability"].isna().all()


def test_requests_for_another_problem_are_refused(trained):
    _, run = trained
    tables = molecules()
    for request, message in [
        (run.predict_nodes, "use predict_graphs"),
        (run.recommend, "about graphs"),
        (lambda: run.evaluate(nodes=tables["nodes"], edges=tables["edges"]), "give graphs too"),
        (lambda: run.predict_graphs(tables["nodes"], tables["edges"][["src", "dst"]]), "lacks the column 'bond'"),
    ]:
        with pytest.raises(InputError, match=message):
            request()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model=rgcn", "one type of node"),
        ("model.fanouts=[2]", "leave model.fanouts out"),
        ("model.readout=median", "model.readout must be one of"),
        ("model.objective=links", "needs dataset=graph"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, word, message):
    with pytest.raises(InputError, match=message):
        fit(tmp_path, molecules(), word)


def test_a_recommender_is_told_of_gine():
    with pytest.raises(InputError, match="try model=gine"):
        trainer.train(trainer.configure("dataset=graphs"), tables=molecules())


@pytest.mark.slow
def test_unknown_labels_are_neither_learned_nor_scored_and_test_labels_change_nothing(tmp_path):
    tables = molecules()
    values = np.random.default_rng(0).choice([0, 1, np.nan], (60, 2), p=[0.45, 0.45, 0.1])
    is_test = (tables["graphs"]["split"] == "test").to_numpy()
    answers = []
    for name, labels in [("flipped", np.where(is_test[:, None], 1 - values, values)), ("true", values)]:
        graphs = tables["graphs"].drop(columns="label").assign(p=labels[:, 0], q=labels[:, 1])
        result, run = fit(tmp_path / name, tables | {"graphs": graphs}, "dataset.labels=[p,q]")
        answers.append(run.predict_graphs(probabilities=True))
    assert_frame_equal(*answers, check_exact=True)
    scored = [is_test & ~np.isnan(column) for column in values.T]
    aurocs = [roc_auc_score(values[x, k], answers[1].iloc[x, k + 1]) for k, x in enumerate(scored)]
    assert result["test"]["auroc"] == pytest.approx(np.mean(aurocs))

    outputs = torch.zeros(1, 2, requires_grad=True)
    run.predictor.evaluator.target.loss(outputs, torch.tensor([[-1.0, 1.0]])).backward()
    assert outputs.grad[0, 0] == 0 > outputs.grad[0, 1]


@pytest.mark.slow
def test_train_predict_evaluate_and_refit_from_files(tmp_path, monkeypatch):
    for name, table in molecules().items():
        table.to_csv(tmp_path / f"{name} 1.csv", index=False)
    files = [f"{name}={name} 1.csv" for name in ("graphs", "nodes", "edges")]
    monkeypatch.chdir(tmp_path)
    _, run = fit("run", {}, *(f"dataset.{x}" for x in files))
    run.predict("new.csv", nodes="nodes 1.csv", edges="edges 1.csv")
    python("-m", "trainer.evaluate", "run=run", "out=new.json", *files, cwd=tmp_path)
    result = json.loads((tmp_path / "run/metrics.json").read_text())
    assert json.loads((tmp_path / "new.json").read_text())["test"] == pytest.approx(result["test"])
    assert len(pd.read_csv(tmp_path / "new.csv")) == 60 and list((tmp_path / "run/tensorboard").glob("events*"))
    for warm in ("false", "true"):
        refit = trainer.refit(tmp_path / "run", f"warm={warm}", f"run_dir={tmp_path / warm}", tables=molecules(1, 70))
        assert len(trainer.load_run(refit["run_dir"], "cpu").predict_graphs()) == 70


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gine", "gcn"])
def test_wide_sparse_features_of_nodes_and_edges(tmp_path, model):
    tables = molecules(count=200)
    for name in ("nodes", "edges"):
        tables[name]["kind"] = [f"k{row // 2 % 600}" for row in range(len(tables[name]))]
    del tables["graphs"]["split"]
    result, run = fit(tmp_path, tables, f"model={model}", "dataset.columns.kind=category", "train.batch_size=99")
    data = run.predictor.data
    assert not isinstance(data.features, np.ndarray) and data.num_edge_features > 200 and np.isfinite(result["loss"])
    assert_frame_equal(run.predict_graphs(tables["nodes"], tables["edges"]), run.predict_graphs())
