"""A simulated `npu` device: CPU arithmetic, the Ascend kernels in Triton's interpreter, and an NPU's rules."""

from ops_ascend.simulator.audit import Audit, watch
from ops_ascend.simulator.runtime import enable

__all__ = ["Audit", "enable", "watch"]
