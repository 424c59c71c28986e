"""Numba kernels for x86 and Arm CPUs."""

from ops_ascend.backends.base import Backend
from ops_ascend.backends.cpu.pdist import pdist, pdist_backward
from ops_ascend.backends.cpu.propagate import propagate
from ops_ascend.backends.cpu.sampling import reindex, sample, sample_weighted, walk
from ops_ascend.backends.cpu.sddmm import sddmm
from ops_ascend.backends.cpu.softmax import aggregate_log_softmax, edge_softmax
from ops_ascend.backends.cpu.spmm import scatter, spmm, spmm_extreme


class Cpu(Backend):
    pdist = staticmethod(pdist)
    pdist_backward = staticmethod(pdist_backward)
    propagate = staticmethod(propagate)
    reindex = staticmethod(reindex)
    sample = staticmethod(sample)
    sample_weighted = staticmethod(sample_weighted)
    walk = staticmethod(walk)
    sddmm = staticmethod(sddmm)
    aggregate_log_softmax = staticmethod(aggregate_log_softmax)
    edge_softmax = staticmethod(edge_softmax)
    scatter = staticmethod(scatter)
    spmm = staticmethod(spmm)
    spmm_extreme = staticmethod(spmm_extreme)


BACKEND = Cpu()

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
