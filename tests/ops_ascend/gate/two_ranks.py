"""Train on two simulated NPUs, as under torchrun: once by rows, and once by width with a wrong kernel on rank 1.

python -m tests.ops_ascend.gate.two_ranks SETTING...

The ranks are forks of this process, since importing torch takes longer than they train.
"""

import contextlib
import multiprocessing
import os
import sys

from gnn_ascend.log import printed
from tests.ops_ascend.gate.launches import compiling_ahead, spoiling
from tests.support import free_port
from tests.trainer.contract import train_model


def train(rank, settings):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "GNN_ASCEND_CACHE": f"cache-{rank}"}
    with printed():
        train_model("lightgcn rows", "rows", *settings, "device=npu_sim")
        with compiling_ahead(), spoiling(["reduce_slices"]) if rank == 1 else contextlib.nullcontext():
            train_model("lightgcn rows", "width", *settings, "device=npu_sim", "train.shard=width")


def main(*settings):
    os.environ |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    os.environ["MASTER_PORT"] = str(free_port())
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=train, args=(rank, settings)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))


if __name__ == "__main__":
    main(*sys.argv[1:])
