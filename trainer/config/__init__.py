"""Typed settings. Below the command line, nothing knows Hydra."""

from trainer.config.settings import Config, Eval, Train

__all__ = ["Config", "Eval", "Train"]
