"""The command line: composing a config with Hydra, running sweeps, and reporting errors."""
