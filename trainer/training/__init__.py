"""A training run from its start to its end: its data, the training loop, checkpoints, refits and the final results."""
