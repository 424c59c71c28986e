"""Node models, beside DGL's samplers and layers."""

from __future__ import annotations

import contextlib
import io
import itertools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

import ops_ascend as ops
import trainer
from benchmarks.measure import Row, agree, at_most, command, faster, in_a_process, load, race, task_of
from benchmarks.operators import computers_settings
from gnn_ascend.models.losses import link_loss
from ops_ascend.runtime.dgl_import import import_dgl
from trainer.parallel.world import World
from trainer.problems.nodes.task import Classification
from trainer.training.building import build_task
from trainer.training.state import State

PLAIN = "model.residual=false", "model.norm=none", "model.input_dropout=0"  # the layers that the peers have
SAGE = "model=graphsage", *PLAIN, "model.dim=128", "model.dropout=0.5"
GAT = (
    "model=gat",
    "model.dim=8",
    "model.heads=8",
    "model.dropout=0.6",
    "model.attention_dropout=0.6",
    "train.weight_decay=5e-4",
)
COMPUTERS = *SAGE, "model.fanouts=[25,10]", "train.batch_size=512"
APPLY = """
import os, sys, trainer
os.chdir(sys.argv[1])
def work(): trainer.load_run("run").predict("out.parquet", nodes="nodes.parquet", edges="edges.parquet")
"""
MILLION = (
    *SAGE, "model.fanouts=[15,10,5]", "train.batch_size=1024",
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


def links(device: torch.device) -> Iterator[Row]:
    """The peer draws one random node for each link and hides the batch's links too, and has the same loss."""
    dgl, random, steps = import_dgl(), np.random.default_rng(0), 10
    task, state = task_of(*COMPUTERS, *computers_settings(), "model.objective=links")
    model, pairs, features = task.model, torch.from_numpy(task.data.train).long(), task.features
    theirs = dgl.graph(tuple(torch.cat([pairs, pairs.flip(1)]).T), num_nodes=task.graph.num_src)
    sampler = dgl.dataloading.as_edge_prediction_sampler(
        dgl.dataloading.NeighborSampler(model.fanouts),
        exclude="reverse_id",
        reverse_eids=torch.arange(2 * len(pairs)).roll(len(pairs)),
        negative_sampler=dgl.dataloading.negative_sampler.Uniform(1),
    )
    first, second = layers = torch.nn.ModuleList(dgl.nn.SAGEConv(*x, "mean") for x in itertools.pairwise(model.widths))
    optimiser = torch.optim.Adam(layers.parameters(), state.settings.lr, fused=True)

    def ours() -> None:
        for batch in itertools.islice(task.batches(random), steps):
            task.loss(batch).loss.backward()
            state.step()

    def peer() -> None:
        for edges in torch.randint(2 * len(pairs), (steps, 512)):
            inputs, true, false, blocks = sampler.sample(theirs, edges)
            h = second(blocks[1], F.dropout(first(blocks[0], features.index_select(0, inputs)).relu(), 0.5))
            rows = torch.stack([*true.edges(), *(false.edges()[1].roll(k) for k in range(model.link_negatives))])
            optimiser.zero_grad()
            (link_loss(h, rows, model.link_temperature) / len(edges)).backward()
            optimiser.step()

    step, peer_step = (t / steps for t in race(device, ours, peer))
    yield faster("A sampled link step on Amazon Computers, batch 512", step, "DGL", peer_step, 2)


def _gat_epochs(*data: str) -> list[Callable[[], Any]]:
    dgl, (task, state) = import_dgl(), task_of(*GAT, *data)
    model, theirs, features = task.model, task.graph.to_dgl(), torch.from_numpy(task.data.features)
    first, second = layers = torch.nn.ModuleList(
        dgl.nn.GATConv(ours.fc.in_features, *ours.attn_l.shape[:0:-1], share, ours.attention_dropout)
        for ours, share in zip(model.layers, model.dropouts, strict=True)
    )
    layers.load_state_dict(model.layers.state_dict())
    optimiser = torch.optim.Adam(layers.parameters(), state.settings.lr, weight_decay=5e-4, fused=True)

    def forward() -> torch.Tensor:
        return second(theirs, F.elu(first(theirs, features).flatten(1))).flatten(1).log_softmax(1)

    layers.eval()
    agree(model.eval()([task.graph] * 2, task.features), forward())
    layers.train(), model.train()

    def ours() -> None:
        task.loss(next(task.batches(None))).loss.backward()
        state.step()

    def peer() -> None:
        optimiser.zero_grad()
        F.nll_loss(forward(), task.labels).backward()
        optimiser.step()

    return [ours, peer]


def gat(device: torch.device) -> Iterator[Row]:
    for name, data in (("Cora", ["dataset=cora"]), ("Amazon Computers", [*PLAIN, *computers_settings()])):
        ours, peer = race(device, *_gat_epochs(*data))
        yield faster(f"An epoch of GAT on {name}", ours, "DGL", peer, 3)


def apply(device: torch.device) -> Iterator[Row]:
    def tables(count: int) -> dict[str, pd.DataFrame]:
        random = np.random.default_rng(0)
        nodes = pd.DataFrame({"node": range(count), "label": random.integers(9, size=count)})
        nodes = nodes.assign(size=random.normal(size=count), city=[f"c{x}" for x in random.integers(50, size=count)])
        nodes["tags"] = [f"t{x}|t{y}|t{z}" for x, y, z in random.integers(3000, size=(count, 3)).tolist()]
        return {
            "nodes": nodes,
            "edges": pd.DataFrame(random.integers(count, size=(10 * count, 2)), columns=["src", "dst"]),
        }

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        config = trainer.configure("model=graphsage", "dataset=graph", "train.epochs=1", f"run_dir={folder}/run")
        trainer.train(config, tables=tables(10**4))
        for name, table in tables(10**6).items():
            table.to_parquet(f"{folder}/{name}.parquet")
        seconds, gigabytes = in_a_process(APPLY, folder)
    yield at_most("Applying a run to 1M nodes and 20M edges", seconds, " s", None)
    yield at_most("Its peak memory", gigabytes, " GB", 3)


def million(device: torch.device) -> Iterator[Row]:
    step, peer_step, sampling, peer_sampling = (t / 10 for t in race(device, *_contenders(list(MILLION), 10)))
    yield faster("1M nodes, 20M edges: sampling and blocks, batch 1,024", sampling, "DGL", peer_sampling, 2.5)
    yield faster("1M nodes: a whole step", step, "DGL", peer_step, 2)
    peak = command(*MILLION, "train.epochs=1", "device=cpu")["throughput"]["peak_memory_mb"]
    yield at_most("1M nodes: peak memory of an epoch and exact inference", peak / 1000, " GB", 3)
