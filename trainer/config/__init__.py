"""Typed settings. Below the command line, nothing knows Hydra."""
