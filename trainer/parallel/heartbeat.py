"""End a job when a rank goes silent. A host that loses power closes no connection, so the others would wait for it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch.distributed as dist

from gnn_ascend.errors import InputError

LIMIT_VARIABLE = "GNN_ASCEND_SILENCE"
DEFAULT_LIMIT_SECONDS = 40
BEAT_SECONDS = 1.0


def _silence_limit() -> int:
    """Return the seconds for which a rank may be silent."""
    text = os.environ.get(LIMIT_VARIABLE, str(DEFAULT_LIMIT_SECONDS))
    if not text.isdecimal() or int(text) < 2:
        raise InputError(f"{LIMIT_VARIABLE} must be a whole number of seconds, at least 2; got {text!r}")
    return int(text)


@contextmanager
def heartbeat(rank: int, size: int, job_id: str) -> Iterator[None]:
    """Within the block, exit this process if the next rank shows no sign of life for GNN_ASCEND_SILENCE seconds.

    Each of the `size` ranks increments a counter in torchrun's store once a second, and reads the next rank's counter.
    `job_id` must be the same on all ranks, and keeps the counters apart from those of earlier jobs.
    """
    limit = _silence_limit()
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    stopped = threading.Event()
    next_rank = (rank + 1) % size
    next_rank_beats = 0

    def beat() -> None:
        nonlocal next_rank_beats
        with suppress(dist.DistError):  # the store has gone, which counts as silence too
            while not stopped.wait(BEAT_SECONDS):
                store.add(f"{job_id}/{rank}", 1)
                next_rank_beats = store.add(f"{job_id}/{next_rank}", 0)

    def listen() -> None:
        # This needs a thread of its own, since `beat` may hang on a silent host. It counts its own turns and not the
        # clock's seconds, so that a pause of this process raises no alarm.
        last_beats = 0
        silent_turns = 0
        while not stopped.wait(BEAT_SECONDS):
            beats = next_rank_beats
            silent_turns = silent_turns + 1 if beats == last_beats else 0
            last_beats = beats
            if silent_turns * BEAT_SECONDS >= limit:
                message = f"Error: rank {next_rank} has been silent for {limit} s, the limit in {LIMIT_VARIABLE}"
                print(message, file=sys.stderr, flush=True)
                os._exit(1)  # the main thread is in a collective, which nothing interrupts

    beating = threading.Thread(target=beat, daemon=True)
    beating.start()
    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
        beating.join(BEAT_SECONDS)
