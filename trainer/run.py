"""The released path of `trainer.training.run`."""

from trainer.training.run import resume, train

__all__ = ["resume", "train"]
