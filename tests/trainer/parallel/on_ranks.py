"""Under torchrun: do each job of a JSON list. It is overrides, a run to resume, or a command with its words."""

import importlib
import json
import sys
from pathlib import Path

import torch.distributed as dist

import trainer
from trainer.inference import predictor


def refusing_empty_buffers(collective):
    """As HCCL may."""

    def checked(*args):
        assert all(x.numel() for x in args if hasattr(x, "numel")), f"{collective.__name__} got an empty buffer"
        return collective(*args)

    return checked


if __name__ == "__main__":
    for name in ("all_to_all_single", "all_reduce", "broadcast"):
        setattr(dist, name, refusing_empty_buffers(getattr(dist, name)))
    predictor.CHUNK = 1000  # so that every rank has a turn
    for job in json.loads(Path(sys.argv[1]).read_text()):
        if isinstance(job, list):
            trainer.train(trainer.configure("device=cpu", *job))
        elif "resume" in job:
            trainer.resume(**job["resume"])
        else:
            ((command, sys.argv[1:]),) = job.items()
            importlib.import_module(command).main()
