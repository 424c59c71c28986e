"""The released path of `trainer.cli.compose`."""

from trainer.cli.compose import configure

__all__ = ["configure"]
