"""Checks around a run: that its model fits in memory, that its kernels work, and what a simulated NPU finds."""
