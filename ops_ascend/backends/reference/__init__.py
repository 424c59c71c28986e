"""Plain torch in bounded chunks, on any device: the oracle of the other back ends."""

from functools import partial

from ops_ascend.backends import base as composed
from ops_ascend.backends.base import scatter
from ops_ascend.backends.reference.pdist import pdist, pdist_backward
from ops_ascend.backends.reference.sampling import reindex, sample, walk_step
from ops_ascend.backends.reference.sddmm import sddmm
from ops_ascend.backends.reference.spmm import spmm, spmm_extreme

edge_softmax = partial(composed.edge_softmax, spmm, spmm_extreme, sddmm)
aggregate = partial(composed.aggregate, spmm)
aggregate_log_softmax = partial(composed.aggregate_log_softmax, aggregate)
propagate = partial(composed.propagate, aggregate)
walk = partial(composed.walk, walk_step)

__all__ = ["pdist", "pdist_backward", "reindex", "sample", "scatter", "sddmm", "spmm", "spmm_extreme"]
