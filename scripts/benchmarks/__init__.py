"""The benchmark groups of scripts/benchmark.py, and the helpers that all scripts share.

A group is a function that takes the device and yields rows of the results table. Its other arguments are sizes, whose
defaults give the published figures. A peer is another library's way to compute the same result.
"""
