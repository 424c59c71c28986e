"""Under torchrun: train each job of a JSON list, or resume it."""

import json
import sys
from pathlib import Path

import torch.distributed as dist

import trainer


def refusing_empty_buffers(collective):
    """As HCCL may."""

    def checked(*args):
        assert all(x.numel() for x in args if hasattr(x, "numel")), f"{collective.__name__} got an empty buffer"
        return collective(*args)

    return checked


if __name__ == "__main__":
    for name in ("all_to_all_single", "all_reduce", "broadcast"):
        setattr(dist, name, refusing_empty_buffers(getattr(dist, name)))
    for job in json.loads(Path(sys.argv[1]).read_text()):
        if isinstance(job, dict):
            trainer.resume(**job)
        else:
            trainer.train(trainer.configure("device=cpu", *job))
