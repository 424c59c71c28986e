"""Numba kernels for x86 and Arm CPUs."""

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.cpu.in_batch import cosine_softmax
from ops_ascend.backends.cpu.pdist import pdist, pdist_backward
from ops_ascend.backends.cpu.propagate import propagate
from ops_ascend.backends.cpu.sampling import reindex, sample, sample_weighted, walk
from ops_ascend.backends.cpu.sddmm import sddmm
from ops_ascend.backends.cpu.search import Panels
from ops_ascend.backends.cpu.softmax import aggregate_log_softmax, edge_softmax
from ops_ascend.backends.cpu.spmm import scatter, spmm, spmm_extreme

FUSED_WORK = 2**25  # multiply-adds, from which the kernel of `cosine_softmax` is worth compiling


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
    search = staticmethod(Panels)
    scatter = staticmethod(scatter)
    spmm = staticmethod(spmm)
    spmm_extreme = staticmethod(spmm_extreme)

    def cosine_softmax(
        self, users: Tensor, items: Tensor, scales: Tensor, pull: float, sizes: list[int]
    ) -> tuple[Tensor, Tensor]:
        fused = users.dtype == items.dtype == torch.float32 and users.numel() * max(sizes, default=0) >= FUSED_WORK
        return (cosine_softmax if fused else super().cosine_softmax)(users, items, scales, pull, sizes)


BACKEND = Cpu()
