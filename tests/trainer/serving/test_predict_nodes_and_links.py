"""Runs on a graph: applied to another, with any target, and on links."""

import math
import shutil
from pathlib import Path

import networkx
import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from sklearn.metrics import f1_score, r2_score
from sklearn.preprocessing import MultiLabelBinarizer

import trainer
from gnn_ascend.errors import InputError
from tests.support import python
from trainer.parallel.world import World
from trainer.training.building import build_task
from trainer.training.prepared import load_data


def graph(seed, count=90):
    random, group = np.random.default_rng(seed), np.arange(count) % 3
    nodes = pd.DataFrame(
        {"node": range(count), "size": group + random.normal(0, 0.7, count), "label": np.array(list("abc"))[group]}
    )
    nodes["colour"] = np.array(["red", "green", "blue"])[np.where(random.random(count) < 0.7, group, 0)]
    src, dst = np.nonzero(np.triu(random.random((count, count)) < np.where(group == group[:, None], 0.3, 0.005), 1))
    return {"nodes": nodes, "edges": pd.DataFrame({"src": src, "dst": dst, "w": random.integers(1, 5, len(src))})}


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def fit(tables, *words):
        words = (
            "model=graphsage",
            "dataset=graph",
            "model.dim=16",
            "train.lr=0.02",
            "train.epochs=25",
            "run_dir=run",
            *words,
        )
        return trainer.load_run(trainer.train(trainer.configure(*words), tables=tables)["run_dir"])

    return fit


@pytest.mark.parametrize(
    "words",
    [
        "",
        "model.aggregator=lstm train.epochs=2",
        "model.fanouts=[3,3] dataset.weight=w",
        "model=gat",
        "model=gcn dataset.weight=2",
    ],
)
def test_the_training_tables_in_another_order_give_the_same_answers(fit, words):
    run = fit(graph(0), "model.label_propagation=false", *words.split())  # the tables below have no labels
    shuffled = {name: x.sample(frac=1, random_state=0).iloc[:, ::-1] for name, x in graph(0).items()}
    answers = run.predict_nodes(shuffled["nodes"].drop(columns="label"), shuffled["edges"])
    assert answers["node"].tolist() == shuffled["nodes"]["node"].tolist()
    assert_frame_equal(answers.sort_values("node", ignore_index=True), run.predict_nodes(), atol=1e-5)
    assert_frame_equal(run.predict_nodes([0]), run.predict_nodes()[:1], atol=1e-5)


def test_another_graph_with_the_same_ids_gets_its_own_answers(fit, capsys):
    run, other = fit(graph(0)), graph(1)
    other = {"nodes": other["nodes"].assign(node=lambda x: x["node"] + 1), "edges": other["edges"] + 1}
    other["nodes"].loc[:1, "colour"] = "mauve"
    accuracy = (run.predict_nodes(**other)["label"] == other["nodes"]["label"]).mean()
    assert run.evaluate(**other)["test"]["accuracy"] == accuracy > 0.9
    assert "column 'colour': 2 cells, such as 'mauve'" in capsys.readouterr().out
    with pytest.raises(InputError, match="lacks the column 'size'"):
        run.predict_nodes(other["nodes"].drop(columns="size"), other["edges"])
    with pytest.raises(InputError, match="position 0: column 'size' 'big' is not a number"):
        run.predict_nodes(other["nodes"].assign(size="big"), other["edges"])


@pytest.mark.slow
def test_the_commands_take_another_graph(fit):
    fit(graph(0))
    for name, table in graph(1, 60).items():
        table.to_csv(f"{name}.csv", sep=";")
    for command, out in (("predict", "a.csv"), ("export", "b.csv"), ("similar", "c.csv"), ("evaluate", "d.json")):
        python(
            "-m", f"trainer.{command}", "run=run", f"out={out}", "nodes=nodes.csv", "edges=edges.csv", cwd=Path.cwd()
        )
    assert [len(pd.read_csv(f"{x}.csv")) for x in "abc"] == [60, 60, 1200] and "accuracy" in Path("d.json").read_text()


def test_learned_embeddings_do_not_carry_over(fit):
    tables = graph(0)
    run = fit(tables | {"nodes": tables["nodes"][["node", "label"]]})
    with pytest.raises(InputError, match="learned an embedding for each of its nodes"):
        run.predict_nodes(**tables)


def test_a_stored_run_applies_to_an_array_of_features(tmp_path):
    run = trainer.load_run(
        shutil.copytree(Path(__file__).parents[1] / "storage/stored/format-1-graphsage", tmp_path / "run")
    )
    data = run.predictor.data
    tables = pd.DataFrame({"node": data.node_ids}), pd.DataFrame(data.edges, columns=["src", "dst"])
    assert_frame_equal(run.predict_nodes(*tables, np.array(data.features)), run.predict_nodes())


@pytest.mark.parametrize("words", ["", "model.fanouts=[5,5]"])
def test_a_number(fit, words):
    tables = graph(0)
    tables["nodes"]["label"] = 5000 + 100 * tables["nodes"]["size"] + 50 * (np.arange(90) % 3)
    run = fit(tables, *words.split())
    test = run.predictor.data.test
    assert run.evaluate()["test"]["r2"] == pytest.approx(
        r2_score(tables["nodes"]["label"][test], run.predict_nodes(test)["value"])
    )
    assert run.evaluate()["test"]["r2"] > 0.7


def test_several_labels_and_a_warm_refit(fit):
    tables = graph(0)
    tables["nodes"]["label"] = ["a|b", "b", "c|a|d"] * 30
    run = fit(tables)
    test = run.predictor.data.test
    predicted = run.predict_nodes(test).groupby("node")["label"].agg(list)
    marks = map(
        MultiLabelBinarizer(classes=list("abcd")).fit_transform,
        (tables["nodes"]["label"][test].str.split("|"), predicted),
    )
    assert run.evaluate()["test"]["micro_f1"] == f1_score(*marks, average="micro") > 0.9
    tables["nodes"].loc[:9, "colour"] = "mauve"
    again = trainer.load_run(trainer.refit("run", "warm=true", "run_dir=again", tables=tables)["run_dir"])
    assert again.predictor.data.recipe == run.predictor.data.recipe


def test_links_from_an_edge_file_alone(fit):
    edges = graph(0)["edges"]
    run = fit({"edges": edges}, "model.objective=links")
    assert run.evaluate()["test"]["auc"] > 0.7
    run.export("splits.csv", "splits")
    train = networkx.from_pandas_edgelist(pd.read_csv("splits.csv").query("split == 'train'"), "src", "dst")
    suggested = run.similar([0], 5)
    assert (suggested["neighbor"] % 3 == 0).sum() >= 4 and not set(suggested["neighbor"]) & set(train[0])
    scores = run.score({"src": [0, 0], "dst": [suggested["neighbor"][0], "nobody"]})["score"]
    assert scores[0] == pytest.approx(suggested["score"][0], abs=1e-5) and math.isnan(scores[1])

    def adamic_adar(pairs):
        return np.array([x for _, _, x in networkx.adamic_adar_index(train, pairs.tolist())])

    assert run.evaluate()["baseline"] == pytest.approx(
        run.predictor.evaluator._link_metrics("test", adamic_adar, [20]), abs=2e-3
    )


def test_links_with_labels_report_a_probe_and_apply_to_another_graph(fit):
    run = fit(graph(0), "model.objective=links", "model.fanouts=[5,5]", "train.epochs=5")
    assert run.evaluate()["test"]["probe_accuracy"] > 0.8 and run.evaluate(**graph(1))["test"]["auc"] > 0.75


@pytest.mark.parametrize(
    "words", ["model=gcn", "model=gat model.fanouts=[-1,-1]", "model=graphsage model.fanouts=[-1,-1]"]
)
def test_a_batch_s_own_links_and_the_held_out_ones_are_in_no_block(words):
    config = trainer.configure(*words.split(), "model.objective=links", "dataset.edges=400", "train.batch_size=40")
    data = load_data(config, {})
    held = set(map(frozenset, np.concatenate([data.valid, data.test]).tolist()))
    seen = set()
    for batch, pairs, _ in build_task(config, data, World(torch.device("cpu"))).batches(np.random.default_rng(0)):
        own = set(map(frozenset, batch.nodes[pairs[:2]].T.tolist()))
        edges = {
            frozenset(x)
            for g in batch.blocks
            for x in zip(*(batch.inputs[end].tolist() for end in g.edges()), strict=True)
        }
        assert len(edges) > 40 and not edges & (own | held)
        seen |= own
    assert seen == set(map(frozenset, data.train.tolist()))
