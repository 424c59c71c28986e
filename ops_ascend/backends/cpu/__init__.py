"""Numba kernels for x86 and Arm CPUs."""

from functools import partial

from ops_ascend.backends import base as composed
from ops_ascend.backends.cpu.pdist import pdist, pdist_backward
from ops_ascend.backends.cpu.propagate import propagate
from ops_ascend.backends.cpu.sampling import reindex, sample, walk
from ops_ascend.backends.cpu.sddmm import sddmm
from ops_ascend.backends.cpu.softmax import aggregate_log_softmax, edge_softmax
from ops_ascend.backends.cpu.spmm import scatter, spmm, spmm_extreme

aggregate = partial(composed.aggregate, spmm)

__all__ = [
    "aggregate_log_softmax",
    "edge_softmax",
    "pdist",
    "pdist_backward",
    "propagate",
    "reindex",
    "sample",
    "scatter",
    "sddmm",
    "spmm",
    "spmm_extreme",
    "walk",
]
