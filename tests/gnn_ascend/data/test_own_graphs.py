"""Reading the three tables of `dataset=graphs`."""

import numpy as np
import pandas as pd
import pytest

from gnn_ascend.data.folds import Folds
from gnn_ascend.data.own_graphs import OwnGraphs
from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError
from tests.trainer.molecules import molecules


def load(tables, **settings):
    return OwnGraphs(**settings).load(Request("classification", tables=tables)).checked()


def load_files(folder, **texts):
    texts = {
        "graphs": "graph,label,split\na,x,train\nb,y,test\n",
        "nodes": "node,graph\n1,a\n2,a\n3,b\n4,b\n",
        "edges": "src,dst\n1,2\n3,4\n",
    } | texts
    for name, text in texts.items():
        (folder / f"{name}.csv").write_text(text)
    return load({}, **{name: str(folder / f"{name}.csv") for name in texts})


def test_ids_within_each_graph_and_mixed_rows_give_the_same_graphs():
    tables = molecules()
    wanted = load(tables)
    nodes = tables["nodes"]
    local = nodes.groupby("graph").cumcount().to_numpy()
    edges = tables["edges"].sample(frac=1, random_state=0)
    edges = edges.assign(
        graph=nodes["graph"].to_numpy()[edges["src"]], src=local[edges["src"]], dst=local[edges["dst"]]
    )
    data = load(tables | {"nodes": nodes.assign(node=local).sort_values("node", kind="stable"), "edges": edges})
    for name in ("sizes", "edges", "features", "edge_features", "labels", "train"):
        np.testing.assert_allclose(getattr(data, name), getattr(wanted, name), atol=1e-6)
    assert len(data.edges) == 2 * len(edges) and data.num_edge_features == 2


def test_only_true_repeats_are_merged_and_a_reverse_edge_keeps_its_features(tmp_path):
    data = load_files(tmp_path, edges="src,dst,bond\n1,2,p\n1,2,p\n1,2,q\n3,4,p\n4,3,q\n")
    found = sorted(zip(map(tuple, data.edges.tolist()), data.edge_features.argmax(1).tolist(), strict=True))
    assert found == [((0, 1), 0), ((0, 1), 1), ((1, 0), 0), ((1, 0), 1), ((2, 3), 0), ((3, 2), 1)]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"edges": "src,dst\n1,2\n2,3\n"}, r"edges.csv, line 3: this edge joins two graphs, 'a' and 'b'"),
        ({"edges": "graph,src,dst\na,1,2\na,2,3\n"}, r"line 3: the node '3' is not in the graph 'a'"),
        ({"edges": "graph,src,dst\nc,1,2\n"}, r"line 2: the node '1' is not in the graph 'c'"),
        ({"edges": "src,dst\n1,9\n"}, r"line 2: the node '9' is not in"),
        ({"nodes": "node,graph\n1,a\n2,a\n1,b\n"}, r"line 4: the node '1' is listed twice.*a column that names the"),
        ({"nodes": "node,graph\n1,a\n2,a\n"}, r"graphs.csv, line 3: the graph 'b' has no node"),
        ({"graphs": "graph,label\na,x\nb,y\na,y\n"}, r"line 4: the graph 'a' is listed twice"),
        ({"graphs": "graph,p,q\na,0,1\nb,1,0\n"}, r"dataset.labels"),
    ],
)
def test_bad_tables_are_refused_with_their_line(tmp_path, texts, message):
    with pytest.raises(InputError, match=message):
        load_files(tmp_path, **texts)


def test_a_graph_that_only_the_nodes_name_is_unlabelled(tmp_path, capsys):
    data = load_files(tmp_path, nodes="node,graph\n9,c\n1,a\n2,a\n3,b\n4,b\n")
    assert (data.graph_ids, data.labels.tolist(), data.sizes.tolist()) == (["a", "b", "c"], [0, 1, -1], [2, 2, 1])
    assert "such as 'c'" in capsys.readouterr().err


def test_gaps_in_several_labels_are_read_alike_from_columns_and_from_vectors():
    tables = molecules(count=20)
    values = np.tile([[1, 0], [np.nan, 1], [0, np.nan], [np.nan, np.nan]], (5, 1))
    graphs = tables["graphs"].drop(columns="label")
    forms = [
        load(tables | {"graphs": graphs.assign(p=values[:, 0], q=values[:, 1])}, labels=["p", "q"]),
        load(tables | {"graphs": graphs.assign(label=list(values))}),
        load(tables | {"graphs": graphs.assign(label=[str(row) for row in values.tolist()])}),
    ]
    for data in forms:
        assert data.values.tolist() == np.nan_to_num(values, nan=-1).tolist()
        assert data.labels.tolist() == [0, 0, 0, -1] * 5


def test_a_copy_of_the_graph_s_label_is_no_feature_but_a_node_s_own_label_is():
    tables = molecules()
    nodes = tables["nodes"]
    of_graph = tables["graphs"]["label"].to_numpy()[nodes["graph"]]
    for extra, width in [({"label": of_graph}, 4), ({"state": of_graph}, 4), ({"label": nodes["node"] % 3}, 7)]:
        assert load(tables | {"nodes": nodes.assign(**extra)}).num_features == width


def test_features_are_fitted_on_the_training_graphs_alone():
    tables = molecules()
    before = load(tables)
    is_test = np.isin(tables["nodes"]["graph"], before.test)
    tables["nodes"].loc[is_test, "charge"] += 1
    assert np.array_equal(load(tables).features[~is_test], before.features[~is_test])


@pytest.mark.parametrize("seed", range(3))
def test_stratified_folds_test_each_labelled_row_once(seed):
    labels = np.random.default_rng(seed).integers(-1, 3, 103)
    folds = [Folds(folds=5, fold=fold).split_fold(labels, 0.1, np.random.default_rng(seed)) for fold in range(5)]
    labelled = np.flatnonzero(labels >= 0).tolist()
    assert sorted(np.concatenate([test for _, _, test in folds])) == labelled
    assert all(sorted(np.concatenate(parts)) == labelled for parts in folds)
    assert all(abs(len(valid) - 0.1 * len(labelled)) <= 1 for _, valid, _ in folds)
    assert np.ptp([np.bincount(labels[test]) for _, _, test in folds], axis=0).max() <= 1


@pytest.mark.parametrize("settings", [{"folds": 1}, {"folds": ["a"]}, {"folds": 3, "fold": 3}, {"fold": 0}])
def test_bad_folds_are_refused(settings):
    with pytest.raises(InputError, match=r"dataset\.fold"):
        load(molecules(), **settings)


def test_tables_without_edges_have_graphs_of_lone_nodes(capsys):
    assert len(load(molecules() | {"edges": pd.DataFrame({"src": [], "dst": []})}).edges) == 0
    assert "has no edge" in capsys.readouterr().err
