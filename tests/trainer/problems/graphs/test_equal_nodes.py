"""Merging equal nodes must change nothing but the work."""

import copy

import pytest
import torch
from torch.testing import assert_close

import trainer
from tests.trainer.molecules import molecules
from trainer.parallel.world import World
from trainer.problems.graphs.equal_nodes import MergingBatchMaker
from trainer.training.building import build_task
from trainer.training.prepared import load_data


def task_of(*words, seed=0):
    config = trainer.configure("model=gine", "dataset=graphs", "model.dim=8", "dataset.ignore=[charge]", *words)
    return build_task(config, load_data(config, molecules(seed)), World(torch.device("cpu")))


@pytest.mark.parametrize(
    ("seed", "words"), [(0, []), (1, ["dataset.ignore=[charge,bond]", "dataset.symmetric=false", "model.readout=max"])]
)
def test_outputs_gradients_and_statistics_are_those_of_the_whole_batch(seed, words):
    task = task_of(*words, seed=seed)
    assert isinstance(task._maker, MergingBatchMaker)
    merged, plain = (maker.batch(task.data.train) for maker in (task._maker, task.evaluator.batches))
    assert len(merged.features) < len(plain.features) / 2 and merged.num_edges == plain.num_edges

    results = []
    for batch in (merged, plain):
        network = copy.deepcopy(task.model.trained)
        outputs = network(batch)
        outputs.square().sum().backward()
        results.append([outputs, *network.buffers(), *(parameter.grad for parameter in network.parameters())])
    assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("word", ["model.dropout=0.1", "dataset.ignore=[]"])
def test_nodes_that_dropout_or_their_features_tell_apart_are_not_merged(word):
    assert not isinstance(task_of(word)._maker, MergingBatchMaker)
