from trainer.cli import main
from trainer.command import run_command

if __name__ == "__main__":
    run_command(main)
