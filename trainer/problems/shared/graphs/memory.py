"""Refuse a node model whose training step cannot fit in memory, before anything is computed."""

from __future__ import annotations

import scipy.sparse

import ops_ascend as ops
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import NodeModel
from ops_ascend import devices
from trainer.parallel.world import World

BYTES_PER_VALUE = 4
LINK_LOSS_COPIES = 3  # of the vectors that the loss on links gathers: themselves, their products and their gradient


def _layer_sizes(model: NodeModel, data: Nodes, seeds: int) -> list[tuple[int, int]]:
    """Return about how many nodes each layer computes in a step, and over how many edges. The input layer is first.

    Args:
        seeds: the nodes whose outputs the loss needs, if the model samples.
    """
    all_edges = len(data.edges) + data.num_nodes * model.self_loops
    if model.fanouts is None:
        return [(data.num_nodes, all_edges)] * len(model.dropouts)
    mean_degree = all_edges / data.num_nodes
    sizes = []
    nodes = min(seeds, data.num_nodes)
    for fanout in reversed(model.fanouts):
        edges = int(nodes * (mean_degree if fanout < 0 else min(fanout, mean_degree)))
        sizes.append((nodes, edges))
        nodes = min(nodes + edges, data.num_nodes)
    return sizes[::-1]


def step_bytes(model: NodeModel, data: Nodes, batch_size: int, world: World) -> int:
    """Estimate the bytes that a node model's training step takes, beyond the weights and the data.

    Args:
        batch_size: the number of labelled nodes in a step, or under `model.objective=links` of links.
        world: has the device that the step runs on.
    """
    seeds = batch_size
    values = 0
    if model.objective == "links":
        seeds = 3 * batch_size  # each link's two ends, and one random node
        values += LINK_LOSS_COPIES * batch_size * (2 + model.link_negatives) * model.widths[-1]
    sizes = _layer_sizes(model, data, seeds)
    values += model.activation_values(sizes)
    if ops.backend_name(world.device) == "cpu":
        values -= model.recomputed_values(data.num_nodes)
    if model.fanouts is not None and not scipy.sparse.issparse(data.features):
        input_nodes = min(sum(sizes[0]), data.num_nodes)
        values += input_nodes * data.num_features  # the batch's own copy of their features
    return BYTES_PER_VALUE * values


def free_on_each_rank(world: World) -> int:
    """Return the bytes that every rank has free on its device, so that all decide alike. All ranks must call it."""
    free = devices.free_memory(world.device)
    if world.device.type == "cpu":
        free //= world.local_size
    return int(min(world.all_gather(free)))


def require_step_fits(model: NodeModel, data: Nodes, batch_size: int, world: World) -> None:
    """Raise InputError if a training step needs more memory than a rank has free. All ranks must call it.

    The error names the settings to lower.

    Args:
        batch_size: the number of labelled nodes in a step, or under `model.objective=links` of links.
    """
    needed = step_bytes(model, data, batch_size, world)
    free = free_on_each_rank(world)
    if needed <= free:
        return
    if model.fanouts is None:
        step = "on the whole graph"
        way_out = "Train on samples with model.fanouts=[10,10], or lower model.dim or model.layers"
    else:
        step = "on samples"
        way_out = "Lower model.fanouts, train.batch_size or model.dim"
    raise InputError(
        f"training {step} needs about {needed / 1e9:,.1f} GB for its activations, "
        f"but {world.device} has {free / 1e9:,.1f} GB free. {way_out}"
    )
