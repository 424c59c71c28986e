"""Sparse message-passing operators, with DGL's arguments, for CPUs and Ascend NPUs.

Build a `Graph`, then call an operator such as `gspmm` with it and with ordinary tensors. The tensors' device picks the
back end, unless `use_backend` asks for another.
"""

import ops_ascend.runtime.autoload  # noqa: F401  # must come before anything imports torch
from ops_ascend import devices as devices
from ops_ascend import npu as npu
from ops_ascend import parity as parity
from ops_ascend.backends.choice import backend_name, use_backend
from ops_ascend.graph.graph import Graph
from ops_ascend.operators.blocks import Batch, NeighborLoader, sample_blocks
from ops_ascend.operators.convolution import aggregate, aggregate_log_softmax, propagate
from ops_ascend.operators.distance import pdist
from ops_ascend.operators.ids import cast_ids, id_arithmetic, select_ids
from ops_ascend.operators.relational import TypedEdges, relational_aggregate
from ops_ascend.operators.sampling import reindex, sample_neighbors
from ops_ascend.operators.sddmm import gsddmm
from ops_ascend.operators.segment import segment_reduce
from ops_ascend.operators.skipgram import skip_gram
from ops_ascend.operators.softmax import edge_softmax
from ops_ascend.operators.sparse_rows import SparseRows
from ops_ascend.operators.spmm import gspmm
from ops_ascend.operators.structure import edge_ids, from_csr, row_neighbors, row_nnz, slice_matrix, slice_rows, to_csr
from ops_ascend.operators.top_k import topk_inner_product
from ops_ascend.operators.walks import random_walk

__all__ = [
    "Batch",
    "Graph",
    "NeighborLoader",
    "SparseRows",
    "TypedEdges",
    "aggregate",
    "aggregate_log_softmax",
    "backend_name",
    "cast_ids",
    "edge_ids",
    "edge_softmax",
    "from_csr",
    "gsddmm",
    "gspmm",
    "id_arithmetic",
    "pdist",
    "propagate",
    "random_walk",
    "reindex",
    "relational_aggregate",
    "row_neighbors",
    "row_nnz",
    "sample_blocks",
    "sample_neighbors",
    "segment_reduce",
    "select_ids",
    "skip_gram",
    "slice_matrix",
    "slice_rows",
    "to_csr",
    "topk_inner_product",
    "use_backend",
]
