"""Recognise the graph objects of PyG and DGL, and give both one form before they become tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gnn_ascend.errors import InputError

EdgeType = tuple[str, str, str]  # the source's node type, the relation's verb, and the destination's node type
ONLY_NODE_TYPE = "node"  # of a homogeneous PyG graph

# The attributes that hold features. One graph takes the first that it has, and a sequence of graphs takes them all.
FEATURE_NAMES = ("x", "feat", "features", "feature", "attr", "node_attr", "h")


class NodeSet(NamedTuple):
    """The nodes of one type: their number, and the library's tensors about them by name."""

    size: int
    attributes: dict[str, Any]


class EdgeSet(NamedTuple):
    """The edges of one type: their (edges, 2) sources and destinations, and the library's tensors by name."""

    pairs: np.ndarray
    attributes: dict[str, Any]


@dataclass
class LibraryGraph:
    """A graph of PyG or DGL.

    Attributes:
        nodes: the nodes of each type. A homogeneous PyG graph has all of its attributes here, except the edges'.
        edges: the edges of each type.
        labels: the labels that came beside the graph, as in a pair of DGL's datasets; or None.
        has_graph_attributes: whether the nodes' attributes may describe the whole graph too, as PyG's `y` does.
    """

    nodes: dict[str, NodeSet]
    edges: dict[EdgeType, EdgeSet]
    labels: Any = None
    has_graph_attributes: bool = False

    @property
    def is_homogeneous(self) -> bool:
        """Whether there is one type of node, and one type of edge."""
        return len(self.nodes) == 1 and len(self.edges) == 1


@dataclass
class Converted:
    """The tables that stand for a library's graphs, with the settings that their types imply.

    Attributes:
        tables: Arrow tables and arrays, by their keys under `dataset`.
        target: the value for `dataset.target=auto`, such as "class" for labels that are integers.
        kinds: the kinds of feature columns, as in `dataset.columns`.
        node_type: in a heterogeneous graph, the node type to predict.
    """

    tables: dict[str, Any] = field(default_factory=dict)
    target: str = "auto"
    kinds: dict[str, str] = field(default_factory=dict)
    node_type: str | None = None


def _has_base(value: Any, package: str, *names: str) -> bool:
    return any(base.__name__ in names and base.__module__.startswith(f"{package}.") for base in type(value).__mro__)


def _is_dgl_graph(value: Any) -> bool:
    return _has_base(value, "dgl", "DGLGraph", "DGLHeteroGraph")


def is_library_graph(value: Any) -> bool:
    """Return whether `value` is a PyG `Data` or `HeteroData`, a DGL graph, or a pair of such a graph and its labels."""
    if isinstance(value, tuple) and len(value) == 2 and not is_library_graph(value[1]):
        value = value[0]
    return _is_dgl_graph(value) or _has_base(value, "torch_geometric", "Data", "HeteroData")


def is_graph_sequence(value: Any) -> bool:
    """Return whether `value` is a list, a dataset or another sequence whose first element is a PyG or DGL graph."""
    is_table = isinstance(value, str | bytes | Mapping) or hasattr(value, "columns") or hasattr(value, "schema")
    if is_table or is_library_graph(value) or not (hasattr(value, "__len__") and hasattr(value, "__getitem__")):
        return False
    return not hasattr(value, "shape") and len(value) > 0 and is_library_graph(value[0])


def to_array(value: Any) -> Any:
    """Return a tensor on any device as a NumPy array, or as a SciPy CSR array if it is sparse. Lists become arrays."""
    if not hasattr(value, "detach"):
        return value if scipy.sparse.issparse(value) else np.asarray(value)
    tensor = value.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16
        tensor = tensor.float()
    if str(tensor.layout) == "torch.strided":
        return tensor.numpy()
    tensor = tensor.to_sparse_coo().coalesce()
    return scipy.sparse.csr_array((tensor.values().numpy(), tuple(tensor.indices().numpy())), tuple(tensor.shape))


def read_library_graph(value: Any, where: str) -> LibraryGraph:
    """Return a PyG or DGL graph, or a pair of one and its labels, in the form that both share.

    Args:
        where: what messages call the graph, such as "tables['graph']".
    """
    if not is_library_graph(value):
        raise InputError(f"{where} must be a PyG Data or HeteroData, or a DGL graph; got {type(value).__name__}")
    graph, labels = value if isinstance(value, tuple) else (value, None)
    result = _from_dgl(graph) if _is_dgl_graph(graph) else _from_pyg(graph, where)
    result.labels = labels
    for (source_type, _, destination_type), (pairs, _) in result.edges.items():
        counts = [result.nodes[name].size if name in result.nodes else 0 for name in (source_type, destination_type)]
        is_outside = ((pairs < 0) | (pairs >= counts)).any(1)
        if is_outside.any():
            raise InputError(f"{where} has the edge {pairs[is_outside][0].tolist()}, but not both of those nodes")
    return result


def _from_dgl(graph: Any) -> LibraryGraph:
    nodes = {name: NodeSet(graph.num_nodes(name), dict(graph.nodes[name].data)) for name in graph.ntypes}
    edges = {}
    for edge_type in graph.canonical_etypes:
        pairs = np.stack([to_array(ids) for ids in graph.edges(etype=edge_type)], 1)
        edges[edge_type] = EdgeSet(pairs, dict(graph.edges[edge_type].data))
    return LibraryGraph(nodes, edges)


def _from_pyg(graph: Any, where: str) -> LibraryGraph:
    if _has_base(graph, "torch_geometric", "HeteroData"):
        nodes = {name: NodeSet(store.num_nodes or 0, store.to_dict()) for name, store in graph.node_items()}
        return LibraryGraph(nodes, {name: _pyg_edges(store.to_dict(), where) for name, store in graph.edge_items()})
    attributes = graph.to_dict()
    of_edges = {name: attributes.pop(name) for name in list(attributes) if name.startswith("edge_")}
    edges = {(ONLY_NODE_TYPE, "to", ONLY_NODE_TYPE): _pyg_edges(of_edges, where)}
    return LibraryGraph({ONLY_NODE_TYPE: NodeSet(graph.num_nodes or 0, attributes)}, edges, has_graph_attributes=True)


def _pyg_edges(attributes: dict[str, Any], where: str) -> EdgeSet:
    edge_index = to_array(attributes.pop("edge_index", ()))
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise InputError(f"{where} needs an edge_index of the shape (2, edges)")
    return EdgeSet(edge_index.T.astype(np.int64), attributes)
