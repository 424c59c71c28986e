"""Proof that a device computes rightly: the parity cases, the check before a run, and `doctor`."""
