"""PyG's and DGL's graphs as input."""

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal

import trainer
from gnn_ascend.data.own_graph import OwnGraph
from gnn_ascend.data.own_graphs import OwnGraphs
from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError
from tests.support import need_dgl, need_pyg, python

pytestmark = pytest.mark.slow  # importing the libraries takes seconds

NODES = torch.arange(12)
EDGES = torch.stack([NODES[:10], NODES[:10] + 1])  # the last node has no edge
X = torch.sin(torch.arange(36.0)).view(12, 3)
Y = NODES % 3
MASKS = {"train_mask": NODES < 6, "val_mask": (NODES >= 6) & (NODES < 8), "test_mask": NODES >= 9}


def load(graph, uses=(), links=False, tables=None, **settings):
    request = Request("classification", tables={"graph": graph, **(tables or {})}, uses=uses, links=links)
    return OwnGraph(standardise=False, **settings).load(request).checked()


def one_graph(library, **more):
    if library == "pyg":
        return need_pyg().data.Data(edge_index=EDGES, **{"x": X, "y": Y, **MASKS} | more)
    graph = need_dgl().graph(tuple(EDGES), num_nodes=12)
    graph.ndata.update({"feat": X, "label": Y, **MASKS})
    return graph


@pytest.mark.parametrize("library", ["pyg", "dgl"])
def test_one_graph_brings_its_features_labels_and_masks(library):
    data = load(one_graph(library), symmetric=False)
    assert data.edges.tolist() == EDGES.T.tolist() and np.array_equal(data.features, X)
    assert data.labels.tolist() == Y.tolist() and data.id_types == {"node": "int64", "label": "int64"}
    assert (data.train.tolist(), data.valid.tolist(), data.test.tolist()) == ([*range(6)], [6, 7], [9, 10, 11])


def test_masks_with_several_columns_are_folds_and_ogb_s_indices_are_a_split():
    masks = {name: torch.stack([mask, mask.flip(0)], 1) for name, mask in MASKS.items()}
    graph = one_graph("pyg", **masks)
    assert load(graph).test.tolist() == [9, 10, 11]
    assert load(graph, folds=["split_0", "split_1"], fold=1).test.tolist() == [0, 1, 2]
    split = {"train": NODES[:4], "valid": [4], "test": np.array([7, 5])}
    assert load([graph], tables={"split": split}).test.tolist() == [5, 7]


def test_other_targets_sparse_features_and_weights():
    graph = one_graph("pyg", x=X.to_sparse(), height=X[:, :1], tags=(X > 0).float(), edge_weight=1.0 + NODES[:10])
    assert load(graph, label="height").values == pytest.approx(X[:, :1].numpy())
    data = load(graph, label="tags", weight="edge_weight", symmetric=False)
    assert np.array_equal(data.values, X > 0) and np.array_equal(data.features, X)
    assert data.weights == pytest.approx(np.arange(1, 11) / 5.5)


@pytest.mark.parametrize("library", ["pyg", "dgl"])
def test_a_heterogeneous_graph_predicts_for_its_labelled_type(library):
    written = torch.stack([NODES % 4, NODES])
    if library == "pyg":
        pyg = need_pyg()
        graph = pyg.data.HeteroData(
            {"Paper": {"x": X, "y": Y, **MASKS}, "author": {"x": X[:5]}}, author__writes__Paper={"edge_index": written}
        )
        graph = pyg.transforms.ToUndirected()(graph)
    else:
        graph = need_dgl().heterograph({("author", "writes", "Paper"): tuple(written)}, {"author": 5, "Paper": 12})
        graph.nodes["Paper"].data.update({"feat": X, "label": Y, **MASKS})
        graph.nodes["author"].data["feat"] = X[:5]
    data = load(graph, uses=("types",))
    assert data.relations == ["author-writes-paper", "author-writes-paper, reversed"]
    assert sorted(data.edges[data.edge_types == 0].tolist()) == sorted([12 + node % 4, node] for node in range(12))
    assert np.array_equal(data.other_features["author"], X[:5]) and data.labels.tolist() == Y.tolist()


def test_links_come_with_ogb_s_or_pyg_s_split():
    split = {
        "train": {"edge": EDGES.T},
        "valid": {"edge": [[0, 5]], "edge_neg": [[0, 7]]},
        "test": {"edge": [[9, 2]], "edge_neg": [[1, 8], [2, 6]]},
    }
    data = load(one_graph("pyg"), links=True, tables={"split": split})
    assert (len(data.train), data.test.tolist(), data.negatives["test"].tolist()) == (10, [[2, 9]], [[1, 8], [2, 6]])

    train, valid, test = need_pyg().transforms.RandomLinkSplit(0.2, 0.3)(one_graph("pyg"))
    data = load(train, links=True, tables={"split": {"valid": valid, "test": test}})
    assert (len(data.train), len(data.valid), len(data.test), len(data.negatives["test"])) == (5, 2, 3, 3)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"y": None}, "no attribute y or label"),
        ({"y": Y[:5]}, "labels of the shape"),
        ({"y": X}, r"dataset\.label=0"),
        ({"val_mask": NODES < 7}, "in several splits"),
        ({"x": X[:8], "y": Y[:8]}, "not both of those nodes"),
    ],
)
def test_a_bad_graph_is_refused(more, message):
    with pytest.raises(InputError, match=message):
        load(one_graph("pyg", **more))


def many_graphs(library):
    graphs = []
    for size in list(range(1, 6)) * 4:
        edges = EDGES[:, : size - 1]
        codes, edge_features, label = Y[:size, None], X[: size - 1], torch.tensor([size % 2])
        if library == "pyg":
            graphs.append(need_pyg().data.Data(x=codes, edge_index=edges, edge_attr=edge_features, y=label))
        else:
            graph = need_dgl().graph(tuple(edges), num_nodes=size)
            graph.ndata["feat"] = codes
            graph.edata["feat"] = edge_features
            graphs.append((graph, label))
    return graphs


def test_both_libraries_give_the_same_graphs_with_integers_as_categories():
    split = {"train": range(15), "test": range(15, 20)}
    requests = [Request("classification", tables={"graphs": many_graphs(x), "split": split}) for x in ("pyg", "dgl")]
    ours, other = (OwnGraphs().load(request).checked() for request in requests)
    for name in ("sizes", "edges", "features", "edge_features", "labels", "test"):
        assert np.array_equal(getattr(ours, name), getattr(other, name))
    assert ours.sizes.tolist() == [1, 2, 3, 4, 5] * 4 and ours.labels.tolist() == (ours.sizes % 2).tolist()
    assert ours.features[-5:].tolist() == np.eye(3)[Y[:5]].tolist() and ours.num_edge_features == 3


def test_runs_answer_for_the_libraries_graphs_too(tmp_path):
    def fit(name, given):
        config = trainer.configure("model=gine", f"dataset={name}", "model.dim=8", "train.epochs=1")
        config.run_dir = str(tmp_path / name)
        return trainer.load_run(trainer.train(config, tables={name: given})["run_dir"], "cpu")

    run = fit("graph", one_graph("pyg"))
    assert_frame_equal(run.predict_nodes(one_graph("dgl")), run.predict_nodes())
    assert run.evaluate(nodes=one_graph("dgl")) == run.evaluate()
    graphs = many_graphs("pyg")
    run = fit("graphs", graphs)
    answers = run.predict_graphs()
    assert_frame_equal(run.predict_graphs(graphs), answers)
    assert_frame_equal(run.predict_graphs(graphs[0]), answers[:1])  # a lone node
    assert run.evaluate(graphs=graphs)["test"]["accuracy"] == (answers["label"] == [x.y.item() for x in graphs]).mean()
    assert trainer.refit(tmp_path / "graphs", f"run_dir={tmp_path / 'refit'}", tables={"graphs": graphs})["test"] == {}


def test_neither_library_is_imported_unless_it_is_given():
    code = "import sys, trainer.trained, trainer.training.run; print({'dgl', 'torch_geometric'} & set(sys.modules))"
    assert "set()" in python("-c", code)
