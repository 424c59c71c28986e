"""The back end for x86 and Arm CPUs: kernels that Numba compiles for the processor at hand.

Each operator's module has a kernel, which is serial over a range of rows or edges, and the function that launches it.
They build on these modules:

- `launch.py` says what a kernel is, and compiles it. `threads.py` shares its ranges among threads.
- `vector.py`, `vector_math.py` and `row_sum.py` have the SIMD primitives that kernels are written in.
- `plan.py` chooses ranges, tile sizes and prefetch distances, from the facts in `processor.py`.
"""

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.cpu.activation import FusedActivation
from ops_ascend.backends.cpu.in_batch import cosine_softmax
from ops_ascend.backends.cpu.pdist import pdist, pdist_backward
from ops_ascend.backends.cpu.propagate import propagate
from ops_ascend.backends.cpu.reindex import reindex
from ops_ascend.backends.cpu.sampling import sample, sample_weighted, walk
from ops_ascend.backends.cpu.scan_search import search_once
from ops_ascend.backends.cpu.scatter import scatter
from ops_ascend.backends.cpu.sddmm import sddmm
from ops_ascend.backends.cpu.search import PanelSearch
from ops_ascend.backends.cpu.softmax import aggregate_log_softmax, edge_softmax
from ops_ascend.backends.cpu.spmm import spmm, spmm_extreme

# From this many multiply-adds in the logits of a batch, the kernel of `cosine_softmax` is worth compiling.
FUSED_WORK = 2**25


class Cpu(Backend):
    """The CPU's implementation of the graph operators: Numba kernels, on as many threads as torch uses."""

    activation = FusedActivation()
    aggregate_log_softmax = staticmethod(aggregate_log_softmax)
    edge_softmax = staticmethod(edge_softmax)
    pdist = staticmethod(pdist)
    pdist_backward = staticmethod(pdist_backward)
    propagate = staticmethod(propagate)
    reindex = staticmethod(reindex)
    sample = staticmethod(sample)
    sample_weighted = staticmethod(sample_weighted)
    scatter = staticmethod(scatter)
    sddmm = staticmethod(sddmm)
    search = staticmethod(PanelSearch)
    search_once = staticmethod(search_once)
    spmm = staticmethod(spmm)
    spmm_extreme = staticmethod(spmm_extreme)
    walk = staticmethod(walk)

    def cosine_softmax(
        self, users: Tensor, items: Tensor, scales: Tensor, pull: float, sizes: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Compute a softmax loss on user-item cosines with in-batch negatives, and its gradients.

        Pair k is `users[k]` and `items[k]`. Its negatives are the items j ≠ k of its group, and its loss is

            log Σ_j exp(scales[k] * cos(users[k], items[j])) - pull * cos(users[k], items[k])

        A fused kernel runs if the vectors are float32 and `n * dim * max(sizes)` is at least `FUSED_WORK` (2^25).
        Otherwise torch's operators do.

        Args:
            users, items: (n, dim) vectors of the n pairs.
            scales: (n,) inverse temperatures. They must be too small to overflow `exp`: no maximum is subtracted.
            pull: the weight of a pair's own cosine.
            sizes: the sizes of the groups, which are consecutive pairs. They add up to n.

        Returns:
            The sum of the pairs' losses, and the (2, n, dim) gradients for `users` and `items`.
        """
        is_float32 = users.dtype == items.dtype == torch.float32
        if is_float32 and users.numel() * max(sizes, default=0) >= FUSED_WORK:
            return cosine_softmax(users, items, scales, pull, sizes)
        return super().cosine_softmax(users, items, scales, pull, sizes)


BACKEND = Cpu()
