"""Graphs with several kinds of node and edge."""

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import trainer
from gnn_ascend.errors import InputError
from trainer.parallel.world import World
from trainer.training.building import build_task
from trainer.training.prepared import load_data

RGCN = "model=rgcn", "dataset=graph", "model.dim=16", "model.layers=2", "train.epochs=25", "device=cpu"


def papers(authors=90):
    """An author's field shows only in the venues of their papers."""
    author = np.arange(3 * authors) % authors
    paper = [f"p{k}" for k in range(len(author))]
    return {
        "nodes": pd.DataFrame({"author": range(authors), "label": np.array(list("abc"))[author[:authors] % 3]}),
        "relations.paper-author": pd.DataFrame({"paper": paper, "author": author}),
        "relations.paper-venue": pd.DataFrame({"paper": paper, "venue": author % 6}),
        "node_tables.venue": pd.DataFrame({"venue": range(6), "field": list("xyzxyz")}),
    }


def typed(count=120):
    """A node's label is its friend's colour, and its rival's colour is noise."""
    random = np.random.default_rng(0)
    colour, others = random.choice(["red", "blue", "green"], count), random.integers(count, size=(2, count))
    edges = {"src": others.ravel(), "dst": [*range(count)] * 2, "how": np.repeat(["friend", "rival"], count)}
    return {
        "nodes": pd.DataFrame({"node": range(count), "colour": colour, "label": colour[others[0]]}),
        "edges": pd.DataFrame(edges),
    }


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda tables, *words: trainer.train(trainer.configure(*RGCN, "run_dir=run", *words), tables=tables)


@pytest.mark.parametrize("words", ["", "model.fanouts=[2,2]"])
def test_files_train_predict_and_refit_warm_with_a_new_paper(fit, capsys, words):
    keys = []
    for key, table in papers().items():
        table.to_csv(f"{key} (1).csv", index=False)
        keys.append(f"dataset.{key}={key} (1).csv")
    assert fit({}, *keys, *words.split())["test"]["accuracy"] > 0.9
    assert "paper: 270 nodes with no features, so each gets a learned vector" in capsys.readouterr().out
    old = trainer.load_run("run")
    assert (old.predict_nodes()["label"] == papers()["nodes"]["label"]).mean() > 0.9
    with pytest.raises(InputError, match="trained on relations"):
        old.predict_nodes(papers()["nodes"], typed()["edges"])
    more = pd.concat([pd.DataFrame({"paper": ["a new one"], "author": [0]}), papers()["relations.paper-author"]])
    more.to_csv("relations.paper-author (1).csv", index=False)
    new = trainer.load_run(trainer.refit("run", "warm=true", "train.epochs=1", "run_dir=new")["run_dir"])
    before, after = (
        dict(zip(x.predictor.data.others(), x.model.other_embedding.weight, strict=True)) for x in (old, new)
    )
    assert len(after) == 271 and max((after[name] - x).abs().max() for name, x in before.items()) < 0.011


def test_types_in_one_file_tell_neighbours_apart_on_another_graph_too(fit):
    result = fit(tables := typed(), "dataset.edge_type=how", "dataset.symmetric=false", "train.epochs=40")
    assert result["test"]["accuracy"] > 0.9
    run = trainer.load_run("run")
    assert_frame_equal(run.predict_nodes(tables["nodes"], tables["edges"][::-1]), run.predict_nodes(), atol=1e-5)
    with pytest.raises(InputError, match="no edge of the type 'foe'"):
        run.predict_nodes(tables["nodes"], tables["edges"].replace("rival", "foe"))


def test_a_link_passes_no_message_by_any_type_in_its_own_step():
    tables = typed()
    tables["edges"] = pd.concat([tables["edges"], tables["edges"].assign(how="twin")])
    config = trainer.configure(*RGCN, "dataset.edge_type=how", "model.objective=links")
    task = build_task(config, data := load_data(config, tables), World(torch.device("cpu")))
    part, pairs, _ = next(task.batches(np.random.default_rng(0)))
    shown = set(map(tuple, torch.stack(part.blocks[0].edges(), 1).tolist()))
    hidden = [*pairs[:2].T.tolist(), *data.valid.tolist(), *data.test.tolist()]
    assert shown and shown.isdisjoint([*map(tuple, hidden), *((b, a) for a, b in hidden)])


def test_each_edge_of_each_relation_arrives_with_its_reverse():
    tables = papers(6) | {"relations.author-cites-author": pd.DataFrame({"a": [0], "b": [4]})}
    data = load_data(trainer.configure(*RGCN), tables)
    names = np.array([*data.node_ids, *(f"{kind}:{x}" for kind, ids in data.other_ids.items() for x in ids)])
    found = {
        name: set(map(tuple, names[data.edges[data.edge_types == k]].tolist())) for k, name in enumerate(data.relations)
    }
    wrote = {(f"paper:p{k}", str(k % 6)) for k in range(18)}
    assert found["paper-author"] == wrote and found["paper-author, reversed"] == {x[::-1] for x in wrote}
    assert found["author-cites-author"] == {("0", "4"), ("4", "0")} and len(found) == 5
    assert data.all_features().shape == (30, data.other_features["venue"].shape[1])


@pytest.mark.parametrize(
    ("words", "changes", "message"),
    [
        ("model=gcn", {}, "needs model=rgcn"),
        ("dataset.node_type=editor dataset.node=author", {}, "one of paper, author, venue"),
        ("model.objective=links", {}, "no edge joins two"),
        ("", {"relations.city-land": pd.DataFrame({"city": [1], "land": [2]})}, "joins city-land to author"),
        ("", {"node_tables.venue": pd.DataFrame({"venue": [0]})}, "names the venue '1', which is not"),
        ("", {"node_features.paper": np.eye(2)}, "needs dataset.node_tables.paper"),
        ("", {"node_tables.city": pd.DataFrame({"city": [0]})}, "names none of the relations' other kinds"),
    ],
)
def test_bad_input_is_named(fit, words, changes, message):
    with pytest.raises(InputError, match=message):
        fit(papers() | changes, *words.split())


def test_a_link_run_refuses_the_types_and_directions_that_it_cannot_tell_apart(fit):
    words = "dataset.edge_type=how", "model.objective=links", "train.epochs=1"
    run = trainer.load_run(fit(typed(), *words)["run_dir"])
    assert run.score({"src": [0], "dst": [1]})["score"].notna().all()
    for heading in ("how", "Relation"):
        with pytest.raises(InputError, match=f"same for every type of edge, so the column '{heading}'"):
            run.score({"src": [0], "dst": [1], heading: ["friend"]})
    directed = trainer.load_run(fit(typed(), *words, "dataset.symmetric=false", "run_dir=directed")["run_dir"])
    with pytest.raises(InputError, match="same in both directions"):
        directed.score({"src": [0], "dst": [1]})


@pytest.mark.parametrize("headings", [["author_idx", "paper_idx"], ["idAuthor", "x"], ["x", "Cited Paper"]])
def test_a_heading_that_names_a_node_type_settles_its_column(headings):
    tables = papers(6)
    wanted = load_data(trainer.configure(*RGCN), tables).edges
    tables["relations.paper-author"] = tables["relations.paper-author"][["author", "paper"]].set_axis(headings, axis=1)
    assert np.array_equal(load_data(trainer.configure(*RGCN), tables).edges, wanted)


def test_an_empty_relation_is_left_out_with_a_warning(capsys):
    tables = papers(6) | {"relations.author-prize": pd.DataFrame({"author": [], "prize": []})}
    assert (
        load_data(trainer.configure(*RGCN), tables).relations
        == load_data(trainer.configure(*RGCN), papers(6)).relations
    )
    assert "the relation author-prize is empty" in capsys.readouterr().err


def test_ids_that_end_like_decimals_are_kept_apart_from_their_stems():
    tables = papers()
    for key in ("relations.paper-venue", "node_tables.venue"):
        tables[key]["venue"] = [f"v{venue}.0" for venue in tables[key]["venue"]]
    data = load_data(trainer.configure(*RGCN), tables)
    assert data.other_ids["venue"] == [f"v{venue}.0" for venue in range(6)]
