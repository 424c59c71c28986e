"""The back ends: implementations of the sparse operators, and the choice of one for a call.

`base.Backend` is the interface that `ops_ascend.operators` calls. Four back ends implement it:

- `cpu/`: Numba kernels.
- `ascend/`: Triton kernels, for Ascend NPUs and CUDA.
- `reference/`: plain torch on any device. The others are tested against it.
- `dgl.py`: stock DGL's kernels, for comparison.
"""

from ops_ascend.backends.base import Backend, Hops
from ops_ascend.backends.choice import backend_for, backend_name, load, use_backend

__all__ = ["Backend", "Hops", "backend_for", "backend_name", "load", "use_backend"]
