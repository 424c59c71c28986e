"""Checks around a run: memory, the kernels, and the simulated device's audit."""
