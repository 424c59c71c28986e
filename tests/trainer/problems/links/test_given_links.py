"""Links that come with their split and their negatives, and Hits@K."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import trainer
from gnn_ascend.data.own_graph import OwnGraph
from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError
from trainer.problems.links.evaluator import hits_at


def ring():
    nodes = np.arange(40)
    edges = pd.DataFrame({"src": nodes.repeat(3), "dst": (nodes[:, None] + [1, 2, 3]).ravel() % 40})
    edges["split"] = ["train", "train", "train", "", "valid", "train", "train", "test"] * 15
    negatives = pd.DataFrame({"src": nodes, "dst": (nodes + 9) % 40, "split": ["valid", "test"] * 20})
    return {"edges": edges, "negatives": negatives}


def load(tables, **settings):
    return OwnGraph(**settings).load(Request("classification", tables=tables, links=True))


def test_the_metrics_are_those_of_the_given_links_against_the_given_negatives(tmp_path):
    tables = ring()
    words = ("model=gcn", "dataset=graph", "model.objective=links", "model.dim=8", "train.epochs=2", "eval.ks=[3,50]")
    result = trainer.train(trainer.configure(*words, "eval.monitor=hits@3", f"run_dir={tmp_path}"), tables=tables)
    run = trainer.load_run(tmp_path, "cpu")
    links, negatives = (run.score(x.query("split == 'test'")[["src", "dst"]])["score"] for x in tables.values())
    assert result["test"]["hits@3"] == pytest.approx((links > negatives.nlargest(3).iloc[-1]).mean())
    assert result["test"]["hits@50"] == 1 and "hits@3" in result["baseline"]
    assert result["test"]["auc"] == pytest.approx(roc_auc_score([1] * 15 + [0] * 20, [*links, *negatives]))
    assert run.predictor.evaluator.inputs.graph.num_edges == 2 * 90 + 40  # the training links, and GCN's loops


def test_a_tie_with_the_kth_negative_is_a_miss():
    assert hits_at(2, np.array([0.9, 0.5, 0.4, 0.6]), np.array([0.5, 0.1, 0.8])) == 0.5


def test_a_held_out_link_that_is_listed_for_training_too_passes_no_message(capsys):
    edges = ring()["edges"]
    repeated = edges.query("split == 'test'").rename(columns={"src": "dst", "dst": "src"}).assign(split="train")
    data = load({"edges": pd.concat([edges, repeated])})
    assert (len(data.train), len(data.test), data.message_edge_mask().sum()) == (90, 15, 180)
    assert "15 links are in several splits" in capsys.readouterr().err


def test_a_third_column_without_a_heading_is_no_split(tmp_path):
    (tmp_path / "edges.txt").write_text("1 2 0.5\n2 3 0.7\n")
    assert len(load({}, edges=str(tmp_path / "edges.txt")).edges) == 4


@pytest.mark.parametrize(
    ("change", "message"), [({"dst": 99}, "the node '99' is not in the graph"), ({"split": "test"}, "split valid")]
)
def test_bad_negatives_are_refused(change, message):
    tables = ring()
    with pytest.raises(InputError, match=message):
        load(tables | {"negatives": tables["negatives"].assign(**change)})
