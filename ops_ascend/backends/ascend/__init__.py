"""The back end of Triton kernels for Ascend NPUs. The same kernels serve CUDA, and the simulated NPU's interpreter.

The modules here run on the host: they choose a variant (see `backends/shapes.py`), prepare the arguments and launch.
The kernels are in `kernels/`, which imports nothing but Triton, and whose docstring introduces the chip.
"""

from torch import Tensor

from ops_ascend.backends.ascend.launch import lanes_for
from ops_ascend.backends.ascend.pdist import pdist, pdist_backward
from ops_ascend.backends.ascend.propagate import propagate
from ops_ascend.backends.ascend.reindex import reindex
from ops_ascend.backends.ascend.sampling import sample, sample_weighted, walk_step
from ops_ascend.backends.ascend.sddmm import sddmm
from ops_ascend.backends.ascend.spmm import aggregate, fused_aggregate_log_softmax, highest, spmm, spmm_extreme
from ops_ascend.backends.base import Backend
from ops_ascend.graph.adjacency import Normalised


class Ascend(Backend):
    """The back end that computes the graph operators with Triton kernels, on an Ascend NPU or a CUDA GPU."""

    aggregate = staticmethod(aggregate)
    highest = staticmethod(highest)
    pdist = staticmethod(pdist)
    pdist_backward = staticmethod(pdist_backward)
    propagate = staticmethod(propagate)
    reindex = staticmethod(reindex)
    sample = staticmethod(sample)
    sample_weighted = staticmethod(sample_weighted)
    sddmm = staticmethod(sddmm)
    spmm = staticmethod(spmm)
    spmm_extreme = staticmethod(spmm_extreme)
    walk_step = staticmethod(walk_step)

    def aggregate_log_softmax(self, matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
        """Return `log_softmax(matrix @ x + bias, dim=1)`, as (num_rows, width).

        The log-softmax is fused into the kernel if a row fits one vector: 1,024 features on an NPU, or 256 on CUDA.
        Otherwise it is applied afterwards, since the kernel would have to read back what it stored, which may be stale
        on the chip.

        Args:
            matrix: a graph whose edges have the weight 1 / sqrt(row degree * column degree).
            x: (num_columns, width) node features.
            bias: (width,).
        """
        width = x.shape[1]
        if width <= lanes_for(x.device, width):
            return fused_aggregate_log_softmax(matrix, x, bias)
        return super().aggregate_log_softmax(matrix, x, bias)


BACKEND = Ascend()
