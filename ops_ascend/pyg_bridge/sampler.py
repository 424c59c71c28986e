"""The sampling behind PyG's `NeighborLoader` and `LinkNeighborLoader`, where pyg-lib and torch-sparse are missing.

Both loaders have a `NeighborSampler`, whose method `_sample` calls those libraries. The bridge replaces that method.
The rest stays PyG's: sorting the edges, drawing negative links, and gathering the features of a batch.
"""

from __future__ import annotations

import inspect
import multiprocessing.context
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch
import torch_geometric.typing
from torch import Tensor
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import SubgraphType

from ops_ascend import pyg_bridge
from ops_ascend.checks import as_ids, check_id_range
from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.graph.graph import Graph, index_dtype
from ops_ascend.pyg_bridge.subgraphs import Edges, Relation, Subgraph, induced_edges, sample_subgraph
from ops_ascend.runtime import host_memory

_ONLY_TYPE = None  # the type of every node and of every edge in a homogeneous graph
_SAMPLER = "torch_geometric.sampler:NeighborSampler"


def _refusal(option: str) -> NotImplementedError:
    return NotImplementedError(
        f"the sampler of ops_ascend's PyG bridge does not support {option}. Leave that out, or install pyg-lib"
    )


def _check_options(sampler: Any) -> None:
    """Raise NotImplementedError, naming the option, if one of PyG's `NeighborSampler`s asks for what we lack."""
    if sampler.is_temporal:
        raise _refusal("temporal sampling (`time_attr`)")
    if sampler.temporal_strategy != "uniform":
        raise _refusal(f"temporal sampling (`temporal_strategy={sampler.temporal_strategy!r}`)")
    if sampler.disjoint and sampler.subgraph_type == SubgraphType.induced:
        raise ValueError("`disjoint=True` cannot be combined with `subgraph_type='induced'`")
    if sampler.is_hetero and sampler.sample_direction != "forward":
        raise _refusal(f"`sample_direction={sampler.sample_direction!r}` on a heterogeneous graph")


class _PreparedGraph:
    """The graph of one of PyG's `NeighborSampler`s, prepared for our kernels. That sampler keeps it as an attribute.

    Attributes:
        num_nodes: The number of nodes of each type. It is None where PyG does not know it.
        relations: The edges of each type.
    """

    def __init__(self, sampler: Any) -> None:
        self.num_nodes: dict[Hashable, int | None] = {}
        self.relations: dict[Hashable, Relation] = {}
        if not sampler.is_hetero:
            self._add(_ONLY_TYPE, sampler.colptr, sampler.row, sampler.edge_weight, {_ONLY_TYPE: sampler.num_nodes})
            return
        self.num_nodes.update(sampler.num_nodes)
        for edge_type in sampler.edge_types:
            name = sampler.to_rel_type[edge_type]
            weights = (sampler.edge_weight or {}).get(name)
            self._add(edge_type, sampler.colptr_dict[name], sampler.row_dict[name], weights, sampler.num_nodes)

    def _add(self, edge_type: Any, offsets: Tensor, src: Tensor, weights: Any, num_nodes: dict[Any, Any]) -> None:
        """Add the relation whose edges into node v come from `src[offsets[v]:offsets[v + 1]]`."""
        src_type, _, dst_type = edge_type or (_ONLY_TYPE,) * 3
        for node_type in (src_type, dst_type):
            self.num_nodes[node_type] = num_nodes.get(node_type)
        offsets, src = (ids.cpu().as_subclass(Tensor) for ids in (offsets, src))
        num_src = check_id_range("edge_index", src, num_nodes.get(src_type))
        # Each batch reads these ids at random, which is faster on huge pages.
        compact_src = host_memory.empty(src.shape, index_dtype(num_src, len(offsets), len(src))).copy_(src)
        g = Graph.from_offsets(offsets, compact_src, num_src, copy=False)
        if weights is not None:
            weights = _checked_weights(weights, g.num_edges)
        self.relations[edge_type] = Relation(src_type, dst_type, g, weights)

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        return vars(self), multiprocessing.context.get_spawning_popen() is not None

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        attributes, is_for_new_process = state
        vars(self).update(attributes)
        if is_for_new_process:  # a loader's worker that is spawned, and not forked, starts without the bridge
            pyg_bridge.enable()


def _checked_weights(weights: Any, num_edges: int) -> Tensor:
    """Return the values of `weight_attr` as (num_edges,) float64 on the CPU, or raise ValueError."""
    values = torch.as_tensor(weights).detach().cpu().double()
    if values.shape not in ((num_edges,), (num_edges, 1)):
        raise ValueError(f"`weight_attr` must have one number for each of {num_edges} edges, got {tuple(values.shape)}")
    if not bool((values.isfinite() & (values >= 0)).all()):
        raise ValueError("`weight_attr` must be finite and at least 0")
    return values.view(-1)


def _prepared_graph(sampler: Any) -> _PreparedGraph:
    """Return the sampler's graph. It is built on first use if the sampler is older than the bridge."""
    if "_ops_ascend_graph" not in vars(sampler):
        with cacheable_tensors():
            sampler._ops_ascend_graph = _PreparedGraph(sampler)
    graph: _PreparedGraph = sampler._ops_ascend_graph
    return graph


def _wrap_init(original: Callable[..., None]) -> Callable[..., None]:
    """Make `NeighborSampler.__init__` accept weights, refuse what we lack, and prepare the graph for any workers."""
    signature = inspect.signature(original)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if signature.bind(self, *args, **kwargs).arguments.get("time_attr") is not None:
            raise _refusal("temporal sampling (`time_attr`)")  # before PyG raises that it needs a newer pyg-lib
        had_weighted_sampling = torch_geometric.typing.WITH_WEIGHTED_NEIGHBOR_SAMPLE
        torch_geometric.typing.WITH_WEIGHTED_NEIGHBOR_SAMPLE = True
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*without a 'pyg-lib' installation is deprecated")
                original(self, *args, **kwargs)
        finally:
            torch_geometric.typing.WITH_WEIGHTED_NEIGHBOR_SAMPLE = had_weighted_sampling
        _check_options(self)
        _prepared_graph(self)

    return __init__


def _sample(self: Any, seed: Any, seed_time: Any = None, **kwargs: Any) -> Any:
    """Do what PyG's `NeighborSampler._sample` does: sample around the nodes `seed`, a tensor or one for each type."""
    _check_options(self)
    if seed_time is not None:
        raise _refusal("temporal sampling (`input_time` or `edge_label_time`)")
    graph = _prepared_graph(self)
    if self.is_hetero:
        fanouts = self.num_neighbors.get_values(self.edge_types)
    else:
        fanouts = {_ONLY_TYPE: self.num_neighbors.get_values()}
        seed = {_ONLY_TYPE: seed}
    _check_fanouts(fanouts)
    # Drawn from torch's generator, so that `torch.manual_seed` repeats a run and each worker draws its own samples.
    random_seed = int(torch.randint(2**62, (), device="cpu"))
    subgraph = sample_subgraph(graph.relations, _seeds(graph, seed), fanouts, self.replace, self.disjoint, random_seed)
    output = _output_fields(self, graph, subgraph)
    if self.is_hetero:
        return HeteroSamplerOutput(**output)
    return SamplerOutput(**{name: by_type and by_type[_ONLY_TYPE] for name, by_type in output.items()})


def _check_fanouts(fanouts: dict[Hashable, Any]) -> None:
    for counts in fanouts.values():
        if isinstance(counts, dict):
            raise ValueError("`num_neighbors` must be a list for a graph that has no edge types")
        if any(count < -1 for count in counts):
            raise ValueError(f"`num_neighbors` must hold counts, or -1 for all neighbours; got {list(counts)}")


def _seeds(graph: _PreparedGraph, seeds_by_type: dict[Hashable, Tensor]) -> dict[Hashable, Tensor]:
    """Check the seed nodes, and return int64 copies for every type of node, with the given types first."""
    seeds = {}
    for node_type, ids in seeds_by_type.items():
        if node_type not in graph.num_nodes:
            raise ValueError(f"the graph has no nodes of the type {node_type!r}")
        if len(ids) > 0:  # PyG makes floats of an empty list
            check_id_range(
                "the input nodes or edges", as_ids("the input nodes or edges", ids), graph.num_nodes[node_type]
            )
        seeds[node_type] = ids.to("cpu", torch.int64, copy=True, memory_format=torch.contiguous_format)
    for node_type in graph.num_nodes:
        seeds.setdefault(node_type, torch.empty(0, dtype=torch.int64, device="cpu"))
    return seeds


def _output_fields(sampler: Any, graph: _PreparedGraph, subgraph: Subgraph) -> dict[str, Any]:
    """Return the fields of PyG's `HeteroSamplerOutput`. Each is a dict by the type of node or edge, or None."""
    is_induced = sampler.subgraph_type == SubgraphType.induced
    edges: dict[Hashable, Edges] = {}
    for edge_type, relation in graph.relations.items():
        edges[edge_type] = induced_edges(relation, subgraph) if is_induced else subgraph.edges(edge_type)
    fields: dict[str, Any] = {
        "node": {node_type: nodes.ids for node_type, nodes in subgraph.nodes.items()},
        "row": {edge_type: typed.src for edge_type, typed in edges.items()},
        "col": {edge_type: typed.dst for edge_type, typed in edges.items()},
        "edge": {edge_type: typed.positions for edge_type, typed in edges.items()},
    }
    if sampler.sample_direction == "backward":  # PyG has then given us the reversed graph
        fields["row"], fields["col"] = fields["col"], fields["row"]
    if sampler.disjoint:
        fields["batch"] = {node_type: nodes.trees for node_type, nodes in subgraph.nodes.items()}
    if not is_induced:  # whose edges are not in the order of the hops
        fields["num_sampled_nodes"] = {node_type: nodes.counts for node_type, nodes in subgraph.nodes.items()}
        fields["num_sampled_edges"] = {
            edge_type: [len(hop.src) for hop in hops] for edge_type, hops in subgraph.hops.items()
        }
    return fields


def collect_hooks() -> dict[str, Callable[[Any], Any]]:
    """Return the hooks for PyG's sampler, by their targets. There are none if PyG has a library to sample with."""
    if torch_geometric.typing.WITH_PYG_LIB or torch_geometric.typing.WITH_TORCH_SPARSE:
        return {}
    return {f"{_SAMPLER}.__init__": _wrap_init, f"{_SAMPLER}._sample": lambda original: _sample}
