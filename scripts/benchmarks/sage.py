"""Benchmarks of GraphSAGE and GAT, beside DGL's samplers and layers."""

from __future__ import annotations

import contextlib
import io
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
import trainer
from benchmarks.measure import Contender, assert_agree, race
from benchmarks.processes import measure_in_new_process, peak_gigabytes, run_trainer
from benchmarks.table import Row, limit_row, speedup_row
from benchmarks.workloads import CPU, computers_overrides, load_dataset, task_and_state
from gnn_ascend.models.losses import link_loss
from ops_ascend.runtime.dgl_import import import_dgl
from trainer.parallel.world import World
from trainer.problems.nodes.task import NodeTask
from trainer.training.building import build_task
from trainer.training.state import State

DROPOUT = 0.5
BATCH_SIZE = 512
GAT_WEIGHT_DECAY = 5e-4
TIMED_STEPS = 10  # where a whole epoch would take too long

PLAIN_LAYERS = ("model.residual=false", "model.norm=none", "model.input_dropout=0")  # as the peers have them
SAGE = ("model=graphsage", *PLAIN_LAYERS, "model.dim=128", f"model.dropout={DROPOUT}")
TWO_HOP_SAGE = (*SAGE, "model.fanouts=[25,10]", f"train.batch_size={BATCH_SIZE}")
THREE_HOP_SAGE = (*SAGE, "model.fanouts=[15,10,5]", "train.batch_size=1024")
GAT = (
    "model=gat",
    "model.dim=8",
    "model.heads=8",
    "model.dropout=0.6",
    "model.attention_dropout=0.6",
    f"train.weight_decay={GAT_WEIGHT_DECAY}",
)
# Source for `measure_in_new_process`.
PREDICT_ON_NEW_GRAPH = """
import os, sys, trainer
os.chdir(sys.argv[1])
def work():
    trainer.load_run("run").predict("out.parquet", nodes="nodes.parquet", edges="edges.parquet")
"""


class _SampledContenders(NamedTuple):
    our_training: Contender
    dgl_training: Contender
    our_sampling: Contender
    dgl_sampling: Contender


def _dgl_sage_layers(model: Any) -> torch.nn.ModuleList:
    """Return DGL's `SAGEConv` layers with the widths of our model's."""
    dgl = import_dgl()
    return torch.nn.ModuleList(dgl.nn.SAGEConv(*widths, "mean") for widths in itertools.pairwise(model.widths))


def _train(task: Any, state: State, random: np.random.Generator, steps: int | None) -> None:
    """Train our model for that many steps, or with None for an epoch."""
    for batch in itertools.islice(task.batches(random), steps):
        task.loss(batch).loss.backward()
        state.step()


def _sampled_contenders(overrides: Sequence[str], steps: int | None) -> _SampledContenders:
    """Return functions that train or sample for that many steps (None is an epoch), once the two models agree."""
    dgl = import_dgl()
    random = np.random.default_rng(0)
    data = load_dataset("classification", *overrides)
    config = trainer.configure(*overrides)
    task = build_task(config, data, World(CPU))
    assert isinstance(task, NodeTask) and task.model.fanouts
    model = task.model
    state = State(task, config.train)
    features = torch.from_numpy(data.features)

    dgl_graph = task.graph.to_dgl().formats("csc")
    sampler = dgl.dataloading.NeighborSampler(model.fanouts)
    layers = _dgl_sage_layers(model)
    layers.load_state_dict(model.layers.state_dict())
    optimiser = torch.optim.Adam(layers.parameters(), config.train.lr, fused=True)

    def dgl_log_probabilities(blocks: list[Any], h: Tensor, dropout: float) -> Tensor:
        for layer, block in zip(layers[:-1], blocks, strict=False):
            h = F.dropout(layer(block, h).relu(), dropout)
        return layers[-1](blocks[-1], h).log_softmax(1)

    our_blocks, input_nodes = ops.sample_blocks(task.graph, data.train[:64], task.model.fanouts)
    dgl_blocks = [dgl.create_block(block.edges(), block.num_src, block.num_dst) for block in our_blocks]
    x = features[input_nodes]
    model.eval()
    assert_agree(model.log_probabilities(our_blocks, x), dgl_log_probabilities(dgl_blocks, x, dropout=0))
    model.train()

    def node_batches() -> Sequence[Tensor]:
        return torch.from_numpy(random.permutation(data.train)).tensor_split(task.steps)[:steps]

    def dgl_training() -> None:
        for batch in node_batches():
            inputs, outputs, blocks = sampler.sample_blocks(dgl_graph, batch)
            optimiser.zero_grad()
            log_probabilities = dgl_log_probabilities(blocks, features.index_select(0, inputs), DROPOUT)
            F.nll_loss(log_probabilities, task.labels[outputs]).backward()
            optimiser.step()

    return _SampledContenders(
        our_training=lambda: _train(task, state, random, steps),
        dgl_training=dgl_training,
        our_sampling=lambda: [task.loader.blocks(batch, seed) for seed, batch in enumerate(node_batches())],
        dgl_sampling=lambda: [sampler.sample_blocks(dgl_graph, batch) for batch in node_batches()],
    )


def sampled_epoch(device: torch.device) -> Iterator[Row]:
    """Time an epoch of GraphSAGE with neighbour sampling on Amazon Computers, here and in DGL, on the CPU.

    Yields:
        One row of the results table, with both times and the speed-up.
    """
    contenders = _sampled_contenders([*TWO_HOP_SAGE, *computers_overrides()], steps=None)
    ours, peer = race(device, contenders.our_training, contenders.dgl_training, rounds=5)
    yield speedup_row("An epoch of sampled GraphSAGE on Amazon Computers", ours, "DGL", peer, 1.3)


def million_nodes(device: torch.device, num_nodes: int = 10**6, num_edges: int = 20_200_000) -> Iterator[Row]:
    """Time GraphSAGE on a generated graph of `num_nodes` nodes and `num_edges` edges, here and in DGL, on the CPU.

    Yields:
        Three rows of the results table: the time to sample a batch, the time of a training step, and our peak memory.
    """
    overrides = [*THREE_HOP_SAGE, "dataset=power_law", f"dataset.users={num_nodes}", f"dataset.edges={num_edges}"]
    call_seconds = race(device, *_sampled_contenders(overrides, TIMED_STEPS))
    step, peer_step, sampling, peer_sampling = [seconds / TIMED_STEPS for seconds in call_seconds]
    yield speedup_row("1M nodes, 20M edges: sampling and blocks, batch 1,024", sampling, "DGL", peer_sampling, 2.5)
    yield speedup_row("1M nodes: a whole step", step, "DGL", peer_step, 2)
    result = run_trainer(*overrides, "train.epochs=1", "device=cpu")
    yield limit_row("1M nodes: peak memory of an epoch and exact inference", peak_gigabytes(result), " GB", 3)


def links(device: torch.device) -> Iterator[Row]:
    """Time a sampled training step of link prediction on Amazon Computers, here and in DGL, on the CPU.

    Like ours, DGL's step draws one random node for each link, hides the batch's links, and uses our `link_loss`.

    Yields:
        One row of the results table, with both times and the speed-up.
    """
    dgl = import_dgl()
    random = np.random.default_rng(0)
    task, state = task_and_state(*TWO_HOP_SAGE, *computers_overrides(), "model.objective=links")
    model = task.model
    pairs = torch.from_numpy(task.data.train).long()
    num_edges = 2 * len(pairs)  # each link in both directions
    dgl_graph = dgl.graph(tuple(torch.cat([pairs, pairs.flip(1)]).T), num_nodes=task.graph.num_src)
    sampler = dgl.dataloading.as_edge_prediction_sampler(
        dgl.dataloading.NeighborSampler(model.fanouts),
        exclude="reverse_id",
        reverse_eids=torch.arange(num_edges).roll(len(pairs)),
        negative_sampler=dgl.dataloading.negative_sampler.Uniform(1),
    )
    layers = _dgl_sage_layers(model)
    first, second = layers
    optimiser = torch.optim.Adam(layers.parameters(), state.settings.lr, fused=True)

    def dgl_training() -> None:
        for edge_ids in torch.randint(num_edges, (TIMED_STEPS, BATCH_SIZE)):
            inputs, positives, negatives, blocks = sampler.sample(dgl_graph, edge_ids)
            h = first(blocks[0], task.features.index_select(0, inputs)).relu()
            h = second(blocks[1], F.dropout(h, DROPOUT))
            # Links share their random nodes: each shift gives every link another one.
            negative_nodes = [negatives.edges()[1].roll(shift) for shift in range(model.link_negatives)]
            nodes = torch.stack([*positives.edges(), *negative_nodes])
            optimiser.zero_grad()
            (link_loss(h, nodes, model.link_temperature) / len(edge_ids)).backward()
            optimiser.step()

    ours, peer = race(device, lambda: _train(task, state, random, TIMED_STEPS), dgl_training)
    what = "A sampled link step on Amazon Computers, batch 512"
    yield speedup_row(what, ours / TIMED_STEPS, "DGL", peer / TIMED_STEPS, 2)


def _gat_epochs(dataset_overrides: Sequence[str]) -> tuple[Contender, Contender]:
    """Return functions that train our GAT and DGL's for an epoch on the whole graph, once the two models agree."""
    dgl = import_dgl()
    task, state = task_and_state(*GAT, *dataset_overrides)
    model = task.model
    dgl_graph = task.graph.to_dgl()
    features = torch.from_numpy(task.data.features)
    layers = torch.nn.ModuleList()
    for layer, dropout in zip(model.layers, model.dropouts, strict=True):
        _, heads, head_width = layer.attn_l.shape
        layers.append(dgl.nn.GATConv(layer.fc.in_features, head_width, heads, dropout, layer.attention_dropout))
    layers.load_state_dict(model.layers.state_dict())
    first, second = layers
    optimiser = torch.optim.Adam(layers.parameters(), state.settings.lr, weight_decay=GAT_WEIGHT_DECAY, fused=True)

    def dgl_log_probabilities() -> Tensor:
        h = F.elu(first(dgl_graph, features).flatten(1))
        return second(dgl_graph, h).flatten(1).log_softmax(1)

    layers.eval()
    model.eval()
    assert_agree(model.log_probabilities([task.graph] * 2, task.features), dgl_log_probabilities())
    layers.train()
    model.train()

    def our_epoch() -> None:
        task.loss(next(task.batches(None))).loss.backward()
        state.step()

    def dgl_epoch() -> None:
        optimiser.zero_grad()
        F.nll_loss(dgl_log_probabilities(), task.labels).backward()
        optimiser.step()

    return our_epoch, dgl_epoch


def gat(device: torch.device) -> Iterator[Row]:
    """Time an epoch of two-layer GAT, here and in DGL, on the CPU.

    Yields:
        A row of the results table for Cora and one for Amazon Computers, with both times and the speed-up.
    """
    datasets = {"Cora": ["dataset=cora"], "Amazon Computers": [*PLAIN_LAYERS, *computers_overrides()]}
    for name, overrides in datasets.items():
        ours, peer = race(device, *_gat_epochs(overrides))
        yield speedup_row(f"An epoch of GAT on {name}", ours, "DGL", peer, 3)


def _random_graph_tables(num_nodes: int) -> dict[str, pd.DataFrame]:
    """Return a node table with a numeric, a categorical and a multi-valued feature, and ten edges for each node."""
    random = np.random.default_rng(0)
    nodes = pd.DataFrame({"node": range(num_nodes), "label": random.integers(9, size=num_nodes)})
    nodes["size"] = random.normal(size=num_nodes)
    nodes["city"] = [f"c{city}" for city in random.integers(50, size=num_nodes)]
    nodes["tags"] = [f"t{a}|t{b}|t{c}" for a, b, c in random.integers(3000, size=(num_nodes, 3)).tolist()]
    edges = pd.DataFrame(random.integers(num_nodes, size=(10 * num_nodes, 2)), columns=["src", "dst"])
    return {"nodes": nodes, "edges": edges}


def predict_on_new_graph(device: torch.device, trained_nodes: int = 10**4, new_nodes: int = 10**6) -> Iterator[Row]:
    """Train GraphSAGE on a random graph of `trained_nodes` nodes, and predict on another of `new_nodes` nodes.

    Yields:
        Two rows of the results table: the prediction's time and its peak memory. `device` is unused.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        config = trainer.configure("model=graphsage", "dataset=graph", "train.epochs=1", f"run_dir={folder}/run")
        trainer.train(config, tables=_random_graph_tables(trained_nodes))
        for name, table in _random_graph_tables(new_nodes).items():
            table.to_parquet(f"{folder}/{name}.parquet")
        seconds, gigabytes = measure_in_new_process(PREDICT_ON_NEW_GRAPH, folder)
    yield limit_row("Applying a run to 1M nodes and 20M edges", seconds, " s", None)
    yield limit_row("Its peak memory", gigabytes, " GB", 3)
