"""A simulated `npu` device, for checking a program on a machine that has no NPU.

It computes on the CPU and runs the Ascend kernels in Triton's interpreter, but it enforces an NPU's rules, such as that
tensors on different devices do not mix. Call `enable()` to get the device, and `watch` to see what a block of code asks
of it.
"""

from ops_ascend.simulator.audit import Audit, unwatched, watch
from ops_ascend.simulator.runtime import enable

__all__ = ["Audit", "enable", "unwatched", "watch"]
