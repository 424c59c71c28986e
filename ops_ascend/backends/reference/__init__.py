"""The back end of plain torch operators, for any device.

The other back ends are tested against it, and it lets an NPU train without triton-ascend.
"""

from ops_ascend.backends.base import Backend
from ops_ascend.backends.reference.pdist import pdist, pdist_backward
from ops_ascend.backends.reference.sampling import reindex, sample
from ops_ascend.backends.reference.sddmm import sddmm
from ops_ascend.backends.reference.spmm import spmm, spmm_extreme
from ops_ascend.backends.reference.top_k import SortedSearch


class Reference(Backend):
    """The back end that writes the graph operators in plain torch, for any device. The others are tested against it.

    Each operator has the simplest form that works in bounded memory.
    """

    pdist = staticmethod(pdist)
    pdist_backward = staticmethod(pdist_backward)
    reindex = staticmethod(reindex)
    sample = staticmethod(sample)
    search = staticmethod(SortedSearch)
    sddmm = staticmethod(sddmm)
    spmm = staticmethod(spmm)
    spmm_extreme = staticmethod(spmm_extreme)


BACKEND = Reference()
