"""The groups of scripts/benchmark.py. Each yields the rows of its table."""
