"""The released path of `trainer.inference.trained`."""

from trainer.inference.trained import Trained, load_run

__all__ = ["Trained", "load_run"]
