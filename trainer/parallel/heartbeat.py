"""End a job when a rank goes silent. A host that loses power closes no connection, so the others would wait for it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch.distributed as dist

from gnn_ascend.errors import InputError

SILENCE, SILENCE_SECONDS = "GNN_ASCEND_SILENCE", 40
BEAT = 1.0  # seconds


@contextmanager
def watched(rank: int, size: int, job: str) -> Iterator[None]:
    """Each rank counts in torchrun's store, and watches the count of the next."""
    if not (limit := os.environ.get(SILENCE, str(SILENCE_SECONDS))).isdecimal() or int(limit) < 2:
        raise InputError(f"{SILENCE} must be a whole number of seconds, at least 2; got {limit!r}")
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    done, heard, other = threading.Event(), [0], (rank + 1) % size

    def beat() -> None:
        with suppress(dist.DistError):  # the store has gone, which is silence too
            while not done.wait(BEAT):
                store.add(f"{job}/{rank}", 1)
                heard[0] = store.add(f"{job}/{other}", 0)

    def listen() -> None:
        """Apart from `beat`, which may hang on a silent host. It counts its own turns, so a pause here is no alarm."""
        last, missed = 0, 0
        while not done.wait(BEAT):
            last, missed = heard[0], missed + 1 if heard[0] == last else 0
            if missed * BEAT >= int(limit):
                print(f"Error: rank {other} has been silent for {limit} s, the limit in {SILENCE}", file=sys.stderr)
                sys.stderr.flush()
                os._exit(1)  # the main thread is in an exchange that nothing interrupts

    threads = [threading.Thread(target=work, daemon=True) for work in (beat, listen)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        threads[0].join(BEAT)
