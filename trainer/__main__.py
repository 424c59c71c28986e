"""The entry point of `python -m trainer`."""

from trainer.cli.command import run_command
from trainer.cli.main import main

if __name__ == "__main__":
    run_command(main)
