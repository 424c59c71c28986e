"""Checks that a device computes correctly: the check before a run, the `doctor` command, and its tuning of kernels."""
