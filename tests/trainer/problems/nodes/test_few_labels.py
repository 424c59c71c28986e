"""Label propagation as a baseline and as a help to the model, and calibration. No scored label may leak."""

import numpy as np
import pandas as pd
import pytest
import scipy.special
from pandas.testing import assert_frame_equal

import trainer
from gnn_ascend.data.own_graph import OwnGraph
from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError
from trainer.problems.nodes.propagation import LABEL_DECAYS, LABEL_HOPS, LabelPropagation
from trainer.problems.shared.targets.blending import fit_temperature
from trainer.problems.shared.targets.kinds import target_of

COUNT = 240
GROUP = np.arange(COUNT) % 3
LABELS = {
    "class": lambda group: 10 * group,
    "labels": lambda group: np.array(["a|b", "b|c", "d"])[group],
    "number": lambda group: group + np.linspace(0, 0.1, COUNT),
}


def communities(target="class", relabelled=()):
    """Three groups that edges keep to, with a useless feature and five labels each. Some splits get wrong labels."""
    random = np.random.default_rng(0)
    split = np.where(np.arange(COUNT) < 15, "train", np.where(np.arange(COUNT) % 2, "valid", "test"))
    group = np.where(np.isin(split, relabelled), (GROUP + 1) % 3, GROUP)
    nodes = {"node": range(COUNT), "label": LABELS[target](group), "split": split, "noise": random.normal(size=COUNT)}
    src = random.integers(COUNT, size=900)
    edges = {"src": src, "dst": (src + 3 * random.integers(1, COUNT // 3, 900)) % COUNT}
    return {"nodes": pd.DataFrame(nodes), "edges": pd.DataFrame(edges)}


def fit(folder, tables, *words):
    words = ("model=gcn", "dataset=graph", "device=cpu", "model.dim=8", "model.layers=1", "train.epochs=2", *words)
    result = trainer.train(trainer.configure(*words, f"run_dir={folder}"), tables=tables)
    return result, trainer.load_run(folder, "cpu")


@pytest.fixture(scope="module", params=LABELS)
def trained(request, tmp_path_factory):
    return request.param, *fit(tmp_path_factory.mktemp("few"), communities(request.param))


def test_validation_turns_propagation_on_and_the_loaded_run_answers_with_it(trained):
    _, result, run = trained
    metric = next(iter(result["test"]))
    assert result["chosen"]["label_propagation"] is True
    assert result["test"][metric] > 0.9 and result["propagation_baseline"][metric] > 0.9
    assert run.evaluate()["test"] == result["test"]


def test_changing_the_test_labels_changes_no_prediction(trained, tmp_path):
    target, _, run = trained
    result, other = fit(tmp_path, communities(target, ["test"]))
    assert_frame_equal(other.predict_nodes(), run.predict_nodes(), check_exact=True)
    assert next(iter(result["test"].values())) < 0.5 > next(iter(result["propagation_baseline"].values()))


def test_on_another_graph_only_the_labels_of_its_training_nodes_count(trained, capsys):
    target, _, run = trained
    wrong = communities(target, ["valid", "test"])
    assert_frame_equal(run.predict_nodes(**wrong), run.predict_nodes())
    assert_frame_equal(run.on_graph(**wrong, labelled=True).predict_nodes(), run.predict_nodes())

    # Without a split, every label is scored.
    all_scored = communities(target)
    del all_scored["nodes"]["split"]
    blind = run.predict_nodes(all_scored["nodes"].drop(columns="label"), all_scored["edges"])
    assert_frame_equal(run.on_graph(**all_scored, labelled=True).predict_nodes(), blind)
    assert_frame_equal(run.predict_nodes(**all_scored), blind)
    assert not blind.equals(run.predict_nodes()) and "the model answers alone" in capsys.readouterr().err


@pytest.mark.slow
def test_on_a_typed_graph_labels_pass_through_other_nodes_and_a_refit_keeps_that(tmp_path):
    papers = np.arange(2 * COUNT) % COUNT
    authors = 3 * np.random.default_rng(0).integers(20, size=len(papers)) + GROUP[papers]
    nodes = communities()["nodes"].rename(columns={"node": "paper"}).drop(columns="noise")
    tables = {"nodes": nodes, "relations.paper-author": pd.DataFrame({"paper": papers, "author": authors})}
    result, _ = fit(tmp_path / "run", tables, "model=rgcn")
    assert result["test"]["accuracy"] > 0.9
    refit = trainer.load_run(trainer.refit(tmp_path / "run", f"run_dir={tmp_path / 'refit'}")["run_dir"], "cpu")
    assert (refit.predict_nodes()["label"] == nodes["label"]).mean() > 0.9


def test_when_it_is_off_the_run_warns_that_the_baseline_wins(tmp_path, capsys):
    result, run = fit(tmp_path, communities(), "model.label_propagation=false")
    assert "Warning: label propagation" in capsys.readouterr().err and list(result["chosen"]) == ["label_temperature"]

    answers = run.predict_nodes([0, 1, -5], probabilities=True)
    table = answers[["probability_0", "probability_10", "probability_20"]].to_numpy()
    assert answers["label"].dtype == np.int64 and answers["label"][:2].tolist() == (10 * table[:2].argmax(1)).tolist()
    assert table[:2].sum(1) == pytest.approx(1) and np.isnan(table[2]).all()
    assert table[:2].max(1) == pytest.approx(answers["probability"][:2])


@pytest.mark.slow
def test_it_stays_off_where_edges_say_nothing_and_booleans_come_back(tmp_path):
    tables = communities()
    tables["nodes"] = tables["nodes"].assign(label=tables["nodes"]["noise"] > 0).drop(columns="split")
    result, run = fit(tmp_path, tables, "train.epochs=15")
    assert "label_propagation" not in result["chosen"]
    answers = run.predict_nodes()
    assert answers["label"].dtype == bool and (answers["label"] == tables["nodes"]["label"]).mean() > 0.8


def test_demanding_it_needs_validation(tmp_path):
    tables = communities()
    del tables["nodes"]["split"]
    with pytest.raises(InputError, match="is chosen on validation"):
        fit(tmp_path, tables, "model.label_propagation=true", "dataset.valid=0")


def load(target):
    return OwnGraph().load(Request("classification", tables=communities(target))).checked()


def test_the_spread_is_that_of_zhou_s_iteration():
    data = load("number")
    target = target_of(data, None)
    adjacency = np.zeros((COUNT, COUNT))
    adjacency[tuple(data.edges.T)] = 1
    adjacency /= np.sqrt(np.outer(adjacency.sum(0), adjacency.sum(0))).clip(min=1)  # one node has no edge
    for decay, estimate in zip(LABEL_DECAYS, LabelPropagation(data, target).label_estimates, strict=True):
        reach = start = np.eye(COUNT)[:, data.train]
        for _ in range(LABEL_HOPS):
            reach = decay * adjacency @ reach + (1 - decay) * start
        wanted = reach @ target.loss_targets(data)[data.train] / reach.sum(1, keepdims=True).clip(min=1e-30)
        np.testing.assert_allclose(estimate, wanted, atol=1e-4)


@pytest.mark.parametrize("kind", ["class", "labels"])
def test_the_temperature_undoes_a_known_overconfidence(kind):
    target = target_of(load(kind), None)
    random = np.random.default_rng(0)
    logits = random.normal(size=(5000, len(target.classes)))
    if kind == "class":
        truth = (logits + random.gumbel(size=logits.shape)).argmax(1)
    else:
        truth = (random.random(logits.shape) < scipy.special.expit(logits)).astype(np.uint8)
    assert fit_temperature(target.from_logits(4 * logits), truth, target) == pytest.approx(4, rel=0.08)
