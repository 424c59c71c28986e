"""Sampled GraphSAGE, beside DGL's sampler and `SAGEConv`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import ops_ascend as ops
import trainer
from benchmarks.measure import Row, agree, at_most, command, faster, load, race
from benchmarks.operators import computers_settings
from ops_ascend.runtime.dgl_import import import_dgl
from trainer.parallel.world import World
from trainer.tasks.nodes.task import Classification
from trainer.training.state import State
from trainer.training.tasks import build_task

COMPUTERS = "model=graphsage", "model.fanouts=[25,10]", "train.batch_size=512"
MILLION = (
    "model=graphsage", "model.layers=3", "model.fanouts=[15,10,5]", "train.batch_size=1024",
    "dataset=power_law", "dataset.users=1000000", "dataset.edges=20200000",
)  # fmt: skip


def _contenders(settings: list[str], steps: int | None) -> list[Callable[[], Any]]:
    """Our training and DGL's, then our sampling and DGL's, for that many steps or an epoch."""
    dgl, data, random = import_dgl(), load("classification", *settings), np.random.default_rng(0)
    config = trainer.configure(*settings)
    task = build_task(config, data, World(torch.device("cpu")))
    assert isinstance(task, Classification) and task.model.fanouts
    state, model, features = State(task, config.train), task.model, torch.from_numpy(data.features)
    theirs = task.graph.to_dgl().formats("csc")
    sampler = dgl.dataloading.NeighborSampler(model.fanouts)
    layers = torch.nn.ModuleList(dgl.nn.SAGEConv(*widths, "mean") for widths in itertools.pairwise(model.widths))
    layers.load_state_dict(model.layers.state_dict())
    optimiser = torch.optim.Adam(layers.parameters(), config.train.lr, fused=True)

    def forward(blocks: list[Any], h: torch.Tensor, dropout: float) -> torch.Tensor:
        for layer, block in zip(layers[:-1], blocks, strict=False):
            h = F.dropout(layer(block, h).relu(), dropout)
        return layers[-1](blocks[-1], h).log_softmax(1)

    blocks, inputs = ops.sample_blocks(task.graph, data.train[:64], task.model.fanouts)
    same_blocks = [dgl.create_block(block.edges(), block.num_src, block.num_dst) for block in blocks]
    agree(model.eval()(blocks, features[inputs]), forward(same_blocks, features[inputs], 0))
    model.train()

    def seeds() -> Any:
        return torch.from_numpy(random.permutation(data.train)).tensor_split(task.steps)[:steps]

    def ours() -> None:
        for batch in itertools.islice(task.batches(random), steps):
            task.loss(batch).loss.backward()
            state.step()

    def peer() -> None:
        for inputs, nodes, blocks in (sampler.sample_blocks(theirs, nodes) for nodes in seeds()):
            optimiser.zero_grad()
            F.nll_loss(forward(blocks, features.index_select(0, inputs), 0.5), task.labels[nodes]).backward()
            optimiser.step()

    return [
        ours,
        peer,
        lambda: [task.loader.blocks(nodes, seed) for seed, nodes in enumerate(seeds())],
        lambda: [sampler.sample_blocks(theirs, nodes) for nodes in seeds()],
    ]


def computers(device: torch.device) -> Iterator[Row]:
    ours, peer = race(device, *_contenders([*COMPUTERS, *computers_settings()], None)[:2], rounds=5)
    yield faster("An epoch of sampled GraphSAGE on Amazon Computers", ours, "DGL", peer, 1.3)


def million(device: torch.device) -> Iterator[Row]:
    step, peer_step, sampling, peer_sampling = (t / 10 for t in race(device, *_contenders(list(MILLION), 10)))
    yield faster("1M nodes, 20M edges: sampling and blocks, batch 1,024", sampling, "DGL", peer_sampling, 2)
    yield faster("1M nodes: a whole step", step, "DGL", peer_step, 1.5)
    peak = command(*MILLION, "train.epochs=1", "device=cpu")["throughput"]["peak_memory_mb"]
    yield at_most("1M nodes: peak memory of an epoch and exact inference", peak / 1000, " GB", 3)
