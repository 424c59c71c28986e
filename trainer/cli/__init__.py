"""The command line: Hydra, sweeps and the terminal."""
