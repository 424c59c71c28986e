"""What releases have offered stays importable where it was. Names are only ever added to this list."""

import importlib
import inspect
import pickle
import re

import pytest

import ops_ascend
import trainer
from tests.support import ROOT, run_examples

RELEASED = {
    "trainer": "Config configure load_run refit resume train",
    "trainer.compose": "configure",
    "trainer.config": "Config Eval Train",
    "trainer.run": "resume train",
    "trainer.run_folder": "RunFolder",
    "trainer.trained": "Trained load_run",
    "gnn_ascend.errors": "InputError",
    "gnn_ascend.data.catalogue": "CATALOGUE Entry",
    "gnn_ascend.data.generated": "Generated",
    "gnn_ascend.data.interactions": "Interactions",
    "gnn_ascend.data.labels": "Labels",
    "gnn_ascend.data.nodes": "Nodes",
    "gnn_ascend.data.own_events": "OwnEvents RelationFile",
    "gnn_ascend.data.own_graph": "OwnGraph",
    "gnn_ascend.data.public": "PublicInteractions PublicNodes",
    "gnn_ascend.data.ratings": "Ratings",
    "gnn_ascend.data.source": "Data Request Source",
    "gnn_ascend.data.tables": "Column Table TextFormat read_table",
    "gnn_ascend.models.base": "Model NodeModel RankingModel RatingModel",
    "gnn_ascend.models.gcn": "GCN",
    "gnn_ascend.models.graphsage": "GraphSAGE SAGEConv",
    "gnn_ascend.models.herec": "HERec",
    "gnn_ascend.models.lightgcn": "LightGCN",
    "gnn_ascend.models.losses": "bpr sampled_softmax",
    "ops_ascend": "Batch Graph NeighborLoader aggregate aggregate_log_softmax backend_name cast_ids edge_ids "
    "edge_softmax from_csr gsddmm gspmm id_arithmetic pdist propagate random_walk reindex row_neighbors row_nnz "
    "sample_blocks sample_neighbors segment_reduce select_ids skip_gram slice_matrix slice_rows to_csr use_backend",
    "ops_ascend.adjacency": "Adjacency Normalised",
    "ops_ascend.backends": "Backend Hops backend_name use_backend",
    "ops_ascend.backends.cpu": "aggregate_log_softmax edge_softmax pdist pdist_backward propagate reindex sample "
    "scatter sddmm spmm spmm_extreme walk",
    "ops_ascend.backends.reference": "pdist pdist_backward reindex sample scatter sddmm spmm spmm_extreme",
    "ops_ascend.blocks": "Batch NeighborLoader sample_blocks",
    "ops_ascend.devices": "choose",
    "ops_ascend.dgl_bridge": "disable enable",
    "ops_ascend.dgl_bridge.npu_graphs": "TRANSFORMS",
    "ops_ascend.doctor": "main",
    "ops_ascend.graph": "Graph",
    "ops_ascend.npu": "Unavailable",
    "ops_ascend.parity": "Case cases",
    "ops_ascend.simulator": "Audit enable watch",
    "ops_ascend.spmm": "gspmm",
}
COMMANDS = (
    "trainer.__main__",
    "trainer.evaluate",
    "trainer.export",
    "trainer.predict",
    "trainer.similar",
    "ops_ascend.doctor",
)
MANUAL = (ROOT / "docs/python.md").read_text()


@pytest.mark.parametrize("module", RELEASED)
def test_names_stay_where_they_were(module):
    assert [name for name in RELEASED[module].split() if not hasattr(importlib.import_module(module), name)] == []


@pytest.mark.parametrize("module", COMMANDS)
def test_commands_stay(module):
    assert 'if __name__ == "__main__":' in inspect.getsource(importlib.import_module(module))


def test_a_moved_class_is_one_class_under_both_names():
    assert pickle.loads(b"cops_ascend.blocks\nBatch\n.") is ops_ascend.Batch


def test_the_manual_names_all_that_is_public():
    methods = [name for name in vars(importlib.import_module("trainer.trained").Trained) if name[0] != "_"]
    assert [
        name for name in (*trainer.__all__, *ops_ascend.__all__, *methods) if not re.search(rf"\b{name}\b", MANUAL)
    ] == []


def test_the_manual_s_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert run_examples(MANUAL) >= 8


def test_the_guide_to_recommending_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples((ROOT / "docs/recommending.md").read_text()) >= 6


def test_the_guide_to_graphs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples((ROOT / "docs/graphs.md").read_text()) >= 4
