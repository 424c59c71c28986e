"""Under torchrun: train each job of a JSON list, or resume it."""

import json
import sys
from pathlib import Path

import trainer

if __name__ == "__main__":
    for job in json.loads(Path(sys.argv[1]).read_text()):
        if isinstance(job, dict):
            trainer.resume(**job)
        else:
            trainer.train(trainer.configure("device=cpu", *job))
