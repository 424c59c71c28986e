"""The released path of `trainer.storage.run_folder`."""

from trainer.storage.run_folder import RunFolder

__all__ = ["RunFolder"]
