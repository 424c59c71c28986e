"""The CPU back end in a variant that rounds as a program of plain torch operators does. The PyG bridge uses it."""

from __future__ import annotations

from functools import partial

from ops_ascend.backends.base import Backend
from ops_ascend.backends.cpu import Cpu
from ops_ascend.backends.cpu.spmm import spmm


class CpuWithTorchRounding(Cpu):
    """The CPU's kernels, with sums, means and softmaxes that have the same bits as those built on `scatter_add`.

    Both add a node's messages in the order of the edges. This holds for float32 and float64. Half types are still
    summed in float32.
    """

    spmm = staticmethod(partial(spmm, rounds_like_torch=True))
    edge_softmax = Backend.edge_softmax  # it calls torch's `exp`, and the kernel has its own


BACKEND = CpuWithTorchRounding()
