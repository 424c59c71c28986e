"""A run's settings as typed dataclasses. Only `trainer.cli` knows Hydra; all code below it takes these classes."""

from trainer.config.settings import Config, Eval, Train

__all__ = ["Config", "Eval", "Train"]
