"""HERec's stages on Yelp."""

from __future__ import annotations

import itertools
import os
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import torch

import ops_ascend as ops
import trainer
from benchmarks.measure import Row, at_most, command, faster, load, race
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.models.layers.metapath_embedder import Embedder
from ops_ascend.runtime.dgl_import import import_dgl
from trainer.parallel.world import World
from trainer.training.building import build_task
from trainer.training.state import State

SETTINGS = "model=herec", "dataset=yelp_hin"


def rows(device: torch.device) -> Iterator[Row]:
    data = load("rating", *SETTINGS, "dataset.valid=0.1")
    yield _walks(device, data)
    yield from _skip_gram(device, data)
    with tempfile.TemporaryDirectory() as empty:
        result = command(*SETTINGS, "device=cpu", env={**os.environ, "GNN_ASCEND_CACHE": empty})
    yield at_most("The whole HERec command, no embedding cached", result["wall"], " s", 240)
    yield at_most("Its peak memory", result["throughput"]["peak_memory_mb"] / 1000, " GB", 1.5)


def _graphs(data: Ratings, types: list[str]) -> list[ops.Graph]:
    steps = [(data.edges(a, b), data.sizes[a], data.sizes[b]) for a, b in itertools.pairwise(types)]
    return [ops.Graph(edges[:, 0], edges[:, 1], sources, targets) for edges, sources, targets in steps]


def _walks(device: torch.device, data: Ratings) -> Row:
    types, dgl = ["user", "item", "category", "item", "user"], import_dgl()
    graphs, starts = _graphs(data, types), torch.arange(data.num_users).repeat(5)
    path = [(a, f"{a}-{b}", b) for a, b in itertools.pairwise(types)]
    sizes = {kind: data.sizes[kind] for kind in types}
    theirs = dgl.heterograph({step: g.edges() for step, g in zip(path, graphs, strict=True)}, sizes)
    contenders = (
        lambda: ops.random_walk(graphs, starts, 160),
        lambda: dgl.sampling.random_walk(theirs, starts, metapath=path * 40)[0],
    )
    walks = [run().numpy() for run in contenders]
    for found, (k, g) in itertools.product(walks, enumerate(graphs)):
        steps = found[found[:, k + 1] >= 0, k : k + 2]
        assert contains(distinct_pairs(torch.stack(g.edges(), 1).numpy()), steps).all(), "a step follows no edge"
    assert abs((walks[0] < 0).mean() - (walks[1] < 0).mean()) < 0.01, "the two meet dead ends at different rates"
    ours, peer = race(device, *contenders)
    return faster("Walks of 160 steps along user-item-category-item-user", ours, "DGL", peer, 2)


def _skip_gram(device: torch.device, data: Ratings) -> Iterator[Row]:
    """All meta-paths, with the default settings. Then the rating model is trained on each side's embeddings."""
    from gensim.models import Word2Vec

    config = trainer.configure(*SETTINGS)
    tasks = [build_task(config, data, World(device)) for _ in range(2)]
    embedder: Embedder = tasks[0].model.embedder
    settings = {
        "vector_size": embedder.dim,
        "window": embedder.window,
        "negative": embedder.negatives,
        "alpha": embedder.lr,
    }
    seconds = np.zeros(2)
    for path, types in enumerate(data.metapaths):
        walks, nodes = embedder.walk(_graphs(data, types), types, 0), data.sizes[types[0]]
        sentences = [[node for node in walk if node >= 0] for walk in walks.tolist() if walk[1] >= 0]
        peer = Word2Vec(sg=1, sample=0, min_count=1, workers=torch.get_num_threads(), **settings)
        peer.build_vocab(sentences)
        embedder.embed(walks[:500], nodes, 0)
        start = time.perf_counter()
        vectors = [embedder.embed(walks, nodes, 0), torch.zeros(nodes, embedder.dim)]
        middle = time.perf_counter()
        peer.train(sentences, total_examples=len(sentences), epochs=embedder.epochs)
        seconds += middle - start, time.perf_counter() - middle
        vectors[1][peer.wv.index_to_key] = torch.from_numpy(peer.wv.vectors)
        for task, embedding in zip(tasks, vectors, strict=True):
            side, slot = task.model.slot(path)
            side.set_embedding(slot, embedding[: len(side.bias)])
    yield faster("Skip-gram on the same walks, six meta-paths", seconds[0], "gensim", seconds[1], 1)
    errors = []
    for task in tasks:
        state = State(task, config.train)
        for batch in (
            batch for epoch in range(config.train.epochs) for batch in task.batches(np.random.default_rng(epoch))
        ):
            task.loss(batch).loss.backward()
            state.step()
        errors.append(task.evaluator.metrics("valid", config.eval)["rmse"])
    verdict = "within .001" + ", **missed**" * (errors[0] > errors[1] + 0.001)
    yield "Validation RMSE with those embeddings", f"{errors[0]:.4f}", f"gensim: {errors[1]:.4f}", "", verdict
