"""Under torchrun: do each job of a JSON list: overrides, a run to resume or refuse, hosts apart, or a command."""

import contextlib
import importlib
import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch.distributed as dist

import trainer
from gnn_ascend.errors import InputError
from tests.shared_work import share_work
from trainer.problems import predictor
from trainer.training import hosts


def refusing_empty_buffers(collective):
    """As HCCL may."""

    def checked(*args):
        assert all(x.numel() for x in args if hasattr(x, "numel")), f"{collective.__name__} got an empty buffer"
        return collective(*args)

    return checked


@contextlib.contextmanager
def hosts_apart(name):
    """Each rank stands for a host with a folder of its own. The refusal is printed."""
    home, own = os.getcwd(), Path(name, os.environ["RANK"])
    own.mkdir(parents=True)
    os.chdir(own)
    try:
        with mock.patch.dict(os.environ, LOCAL_WORLD_SIZE="1"), mock.patch.object(hosts, "SHOWS_WITHIN", 0):
            yield
    except InputError as error:
        print(error)
    os.chdir(home)


if __name__ == "__main__":
    share_work()
    for name in ("all_to_all_single", "all_reduce", "broadcast"):
        setattr(dist, name, refusing_empty_buffers(getattr(dist, name)))
    predictor.CHUNK = 1000  # so that every rank has a turn
    for job in json.loads(Path(sys.argv[1]).read_text()):
        if isinstance(job, list):
            trainer.train(trainer.configure("device=cpu", *job))
        elif "apart" in job:
            with hosts_apart(job["apart"]):
                trainer.train(trainer.configure("device=cpu"))
        elif "refused" in job:
            try:
                trainer.train(trainer.configure("device=cpu", *job["refused"]))
            except InputError as error:
                print(error)
        elif "resume" in job:
            trainer.resume(**job["resume"])
        else:
            ((command, sys.argv[1:]),) = job.items()
            importlib.import_module(command).main()
