"""Numba kernels for x86 and Arm CPUs."""

from ops_ascend.backends.cpu.propagate import propagate
from ops_ascend.backends.cpu.sddmm import sddmm
from ops_ascend.backends.cpu.spmm import spmm

__all__ = ["propagate", "sddmm", "spmm"]
