"""Triton kernels for Ascend NPUs. The same ones serve CUDA and, in Triton's interpreter, the simulated NPU.

Each module here launches kernels from `kernels/`, which import nothing but Triton.
"""

from torch import Tensor

from ops_ascend.backends.ascend.launch import lanes_for
from ops_ascend.backends.ascend.pdist import pdist, pdist_backward
from ops_ascend.backends.ascend.propagate import propagate
from ops_ascend.backends.ascend.sampling import reindex, sample, sample_weighted, walk_step
from ops_ascend.backends.ascend.sddmm import sddmm
from ops_ascend.backends.ascend.spmm import aggregate, highest, spmm, spmm_extreme
from ops_ascend.backends.base import Backend
from ops_ascend.graph.adjacency import Normalised


class Ascend(Backend):
    aggregate = staticmethod(aggregate)
    highest = staticmethod(highest)
    pdist = staticmethod(pdist)
    pdist_backward = staticmethod(pdist_backward)
    propagate = staticmethod(propagate)
    reindex = staticmethod(reindex)
    sample = staticmethod(sample)
    sample_weighted = staticmethod(sample_weighted)
    walk_step = staticmethod(walk_step)
    sddmm = staticmethod(sddmm)
    spmm = staticmethod(spmm)
    spmm_extreme = staticmethod(spmm_extreme)

    def aggregate_log_softmax(self, matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
        """Fused where a row fits one tile. A kernel may not read back what it stored, so others take two passes."""
        fits = x.shape[1] <= lanes_for(x.device, x.shape[1])
        return aggregate(matrix, x, bias) if fits else super().aggregate_log_softmax(matrix, x, bias)


BACKEND = Ascend()
