"""Triton kernels for Ascend NPUs. The same ones serve CUDA and, in Triton's interpreter, the simulated NPU.

Each module here launches the kernels of the same name in `kernels/`, which import nothing but Triton.
"""

from functools import partial

from ops_ascend.backends import base as composed
from ops_ascend.backends.ascend.pdist import pdist, pdist_backward
from ops_ascend.backends.ascend.sampling import reindex, sample, walk_step
from ops_ascend.backends.ascend.sddmm import sddmm
from ops_ascend.backends.ascend.spmm import aggregate_log_softmax, spmm, spmm_extreme
from ops_ascend.backends.base import scatter

edge_softmax = partial(composed.edge_softmax, spmm, spmm_extreme, sddmm)
aggregate = partial(composed.aggregate, spmm)
propagate = partial(composed.propagate, aggregate)
walk = partial(composed.walk, walk_step)

__all__ = [
    "aggregate_log_softmax",
    "pdist",
    "pdist_backward",
    "reindex",
    "sample",
    "scatter",
    "sddmm",
    "spmm",
    "spmm_extreme",
]
