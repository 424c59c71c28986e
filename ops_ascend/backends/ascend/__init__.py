"""The back end of Triton kernels for Ascend NPUs. The same kernels serve CUDA, and the simulated NPU's interpreter.

The modules here run on the host: they choose a variant (see `backends/shapes.py`), prepare the arguments and launch.
The kernels are in `kernels/`, which imports nothing but Triton, and whose docstring introduces the chip.
"""

from torch import Tensor

from ops_ascend.backends.ascend import equal_groups
from ops_ascend.backends.ascend.pdist import pdist, pdist_backward
from ops_ascend.backends.ascend.propagate import propagate
from ops_ascend.backends.ascend.reindex import reindex
from ops_ascend.backends.ascend.sampling import sample, sample_weighted, walk_step
from ops_ascend.backends.ascend.sddmm import sddmm
from ops_ascend.backends.ascend.sizes import lanes_for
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

    def sampled_softmax(
        self, users: Tensor, items: Tensor, logit_scale: Tensor, temperature: float, sizes: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Compute the softmax loss on cosines with in-batch negatives, and its gradient, in few torch operators.

        The groups are padded to one size and multiplied together, unless their logits would take too much memory.

        Args:
            users, items: (n, dim) the vectors of n pairs.
            logit_scale: (n,) a factor on each pair's negative logits.
            temperature: what all logits are divided by.
            sizes: the sizes of consecutive groups of pairs, which add up to n.

        Returns:
            The sum of the pairs' losses, and the (2, n, dim) gradients for `users` and `items`.
        """
        if equal_groups.fits(sizes):
            return equal_groups.sampled_softmax(users, items, logit_scale, temperature, sizes)
        return super().sampled_softmax(users, items, logit_scale, temperature, sizes)


BACKEND = Ascend()
