"""A graph that is too large to take whole trains on samples."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import trainer
from gnn_ascend.errors import InputError
from ops_ascend import devices
from trainer.problems.shared.graphs import large_graphs
from trainer.run_folder import RunFolder

GRAPH = ("model=graphsage", "dataset.users=3000", "dataset.edges=6000", "train.batch_size=32", "train.epochs=1")


@pytest.fixture
def small_device(monkeypatch):
    monkeypatch.setattr(devices, "free_memory", lambda _: 10**7)  # the whole graph needs 15 MB


@pytest.mark.slow
def test_the_default_samples_says_so_and_keeps_to_it(train, small_device, capsys):
    result = train(*GRAPH)
    assert "so the model trains on samples: model.fanouts=[6,6,6] model.layers=3" in capsys.readouterr().out
    assert RunFolder(result["run_dir"]).config().model["fanouts"] == [6, 6, 6]
    assert result["test"]["accuracy"] > result["baseline"]["accuracy"]
    assert trainer.load_run(result["run_dir"]).evaluate()["test"] == result["test"]
    assert trainer.resume(result["run_dir"], epochs=2)["epochs"] == 2


def test_the_user_may_insist_on_the_whole_graph(train, small_device):
    with pytest.raises(InputError, match="training on the whole graph needs about"):
        train(*GRAPH, "model.fanouts=null")


@pytest.mark.parametrize(
    ("overrides", "fanouts"),
    [
        (["model=gcn", "model.layers=4"], [4, 4, 4, 4]),
        (["model=gat", "model.large_graph_fanouts=[3,2]"], [3, 2]),
        (["model=graphsage", "model.objective=links"], [15, 15]),
        (["model=graphsage", "model.fanouts=[2]"], [2]),
    ],
)
def test_the_user_s_depth_and_fan_outs_hold(train, monkeypatch, overrides, fanouts):
    monkeypatch.setattr(large_graphs, "LARGEST_CPU_STEP", 0)
    model = trainer.load_run(train(*overrides, "train.epochs=1")["run_dir"]).model
    assert model.fanouts == fanouts and len(model.layers) == len(fanouts)


def test_inference_in_chunks_equals_the_whole_graph_s(train, monkeypatch):
    monkeypatch.setattr("trainer.problems.shared.graphs.layerwise.CHUNK", 5000)
    run = trainer.load_run(train("model=graphsage", "model.fanouts=[2,2,2]", "train.epochs=1")["run_dir"])
    evaluator = run.predictor.evaluator
    nodes = np.arange(0, evaluator.data.num_nodes, 3)
    with torch.no_grad():
        for evaluator.is_trained in (False, True):
            for layers in (1, 2, 3):
                whole = run.model([evaluator.inputs.graph] * layers, evaluator.inputs.features)
                assert_close(evaluator.outputs(nodes, layers), whole[nodes])
