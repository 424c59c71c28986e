"""Benchmarks of HERec's stages on Yelp: random walks, skip-gram, and the whole command."""

from __future__ import annotations

import itertools
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
import trainer
from benchmarks.measure import race
from benchmarks.processes import peak_gigabytes, run_trainer
from benchmarks.table import Row, limit_row, speedup_row, verdict
from benchmarks.workloads import load_dataset
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.models.layers.metapath_embedder import Embedder
from ops_ascend.runtime.dgl_import import import_dgl
from trainer.parallel.world import World
from trainer.training.building import build_task
from trainer.training.state import State

HEREC_ON_YELP = ("model=herec", "dataset=yelp_hin")
WALK_STEPS = 160


def stages(device: torch.device) -> Iterator[Row]:
    """Time the stages of the HERec recommender on Yelp, and yield the rows of the results table.

    Its random walks are timed beside DGL's, and its skip-gram beside gensim's, with the RMSE that each one's embeddings
    lead to. The last rows have the time and peak memory of the whole training command.
    """
    data = load_dataset("rating", *HEREC_ON_YELP, "dataset.valid=0.1")
    yield _walk_row(device, data)
    yield from _skip_gram_rows(device, data)
    with tempfile.TemporaryDirectory() as empty_cache:
        result = run_trainer(*HEREC_ON_YELP, "device=cpu", env={"GNN_ASCEND_CACHE": empty_cache})
    yield limit_row("The whole HERec command, no embedding cached", result["wall"], " s", 240)
    yield limit_row("Its peak memory", peak_gigabytes(result), " GB", 1.5)


def _metapath_graphs(data: Ratings, metapath: list[str]) -> list[ops.Graph]:
    """Return a graph for each step of a meta-path, from one node type to the next."""
    graphs = []
    for src_type, dst_type in itertools.pairwise(metapath):
        edges = data.edges(src_type, dst_type)
        graphs.append(ops.Graph(edges[:, 0], edges[:, 1], data.sizes[src_type], data.sizes[dst_type]))
    return graphs


def _assert_follow_edges(walks: np.ndarray, graphs: list[ops.Graph]) -> None:
    """Check the walks' first pass along the meta-path. A walk is padded with -1 after a dead end."""
    for step, graph in enumerate(graphs):
        moves = walks[walks[:, step + 1] >= 0, step : step + 2]
        edges = distinct_pairs(torch.stack(graph.edges(), 1).numpy())
        assert contains(edges, moves).all(), "a step follows no edge"


def _walk_row(device: torch.device, data: Ratings) -> Row:
    dgl = import_dgl()
    metapath = ["user", "item", "category", "item", "user"]
    graphs = _metapath_graphs(data, metapath)
    starts = torch.arange(data.num_users).repeat(5)
    edge_types = [(src, f"{src}-{dst}", dst) for src, dst in itertools.pairwise(metapath)]
    edges_by_type = {edge_type: graph.edges() for edge_type, graph in zip(edge_types, graphs, strict=True)}
    dgl_graph = dgl.heterograph(edges_by_type, {node_type: data.sizes[node_type] for node_type in metapath})

    def ours() -> Tensor:
        return ops.random_walk(graphs, starts, WALK_STEPS)

    def peer() -> Tensor:
        return dgl.sampling.random_walk(dgl_graph, starts, metapath=edge_types * (WALK_STEPS // len(edge_types)))[0]

    our_walks = ours().numpy()
    peer_walks = peer().numpy()
    _assert_follow_edges(our_walks, graphs)
    _assert_follow_edges(peer_walks, graphs)
    assert abs((our_walks < 0).mean() - (peer_walks < 0).mean()) < 0.01, "the two meet dead ends at different rates"
    our_seconds, peer_seconds = race(device, ours, peer)
    return speedup_row("Walks of 160 steps along user-item-category-item-user", our_seconds, "DGL", peer_seconds, 2)


def embed_with_gensim(embedder: Embedder, walks: Tensor, num_nodes: int) -> tuple[Tensor, float]:
    """Train node embeddings on random walks with gensim's skip-gram.

    Args:
        embedder: Gives the settings: `dim`, `window`, `negatives`, `lr` and `epochs`.
        walks: (num_walks, length) node ids, with -1 as padding.
        num_nodes: The number of nodes.

    Returns:
        The (num_nodes, dim) vectors, and the seconds of training, which leave out building the vocabulary.
    """
    from gensim.models import Word2Vec

    sentences = [[node for node in walk if node >= 0] for walk in walks.tolist() if walk[1] >= 0]
    model = Word2Vec(
        sg=1,
        sample=0,  # like ours, it must not skip frequent nodes
        min_count=1,
        workers=torch.get_num_threads(),
        vector_size=embedder.dim,
        window=embedder.window,
        negative=embedder.negatives,
        alpha=embedder.lr,
    )
    model.build_vocab(sentences)
    start = time.perf_counter()
    model.train(sentences, total_examples=len(sentences), epochs=embedder.epochs)
    seconds = time.perf_counter() - start
    vectors = torch.zeros(num_nodes, embedder.dim)
    vectors[model.wv.index_to_key] = torch.from_numpy(model.wv.vectors)
    return vectors, seconds


def _embed_with_ours(embedder: Embedder, walks: Tensor, num_nodes: int) -> tuple[Tensor, float]:
    embedder.embed(walks[:500], num_nodes, 0)  # compiles the kernel
    start = time.perf_counter()
    vectors = embedder.embed(walks, num_nodes, 0)
    return vectors, time.perf_counter() - start


def _validation_rmse(task: Any, config: trainer.Config) -> float:
    """Train the task's rating model on the embeddings that it was given, and return its validation RMSE."""
    state = State(task, config.train)
    for epoch in range(config.train.epochs):
        for batch in task.batches(np.random.default_rng(epoch)):
            task.loss(batch).loss.backward()
            state.step()
    task.model.eval()
    return task.evaluator.metrics("valid", config.eval)["rmse"]


def _skip_gram_rows(device: torch.device, data: Ratings) -> Iterator[Row]:
    """Embed all meta-paths with each skip-gram, then train a rating model on each side's embeddings."""
    config = trainer.configure(*HEREC_ON_YELP)
    embed_functions = {"ours": _embed_with_ours, "gensim": embed_with_gensim}
    tasks = {name: build_task(config, data, World(device)) for name in embed_functions}
    seconds = dict.fromkeys(embed_functions, 0.0)
    embedder: Embedder = tasks["ours"].model.embedder
    for index, metapath in enumerate(data.metapaths):
        walks = embedder.walk(_metapath_graphs(data, metapath), metapath, 0)
        for name, embed in embed_functions.items():
            vectors, elapsed = embed(embedder, walks, data.sizes[metapath[0]])
            seconds[name] += elapsed
            side, slot = tasks[name].model.fusion_of_path(index)
            side.set_embedding(slot, vectors[: len(side.bias)])
    yield speedup_row("Skip-gram on the same walks, six meta-paths", seconds["ours"], "gensim", seconds["gensim"], 1)

    our_rmse = _validation_rmse(tasks["ours"], config)
    peer_rmse = _validation_rmse(tasks["gensim"], config)
    target = verdict("within .001", our_rmse > peer_rmse + 0.001)
    yield Row("Validation RMSE with those embeddings", f"{our_rmse:.4f}", f"gensim: {peer_rmse:.4f}", target=target)
