"""OpenMP's threads do not survive a fork, and a child that enters the pool waits for them for ever.

So a forked child runs torch and the CPU kernels on one thread, as the workers of torch's `DataLoader` do.
"""

from __future__ import annotations

import os
import threading
from functools import cache

import torch

pool = threading.Lock()  # held by whoever uses the kernels' threads
_unused = threading.Event()


def _in_child() -> None:
    if _unused.is_set():
        _unused.clear()
        return
    pool.acquire(blocking=False)
    torch.set_num_threads(1)


@cache
def run_children_serially() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_in_child)


def declare_no_threads_used() -> None:
    """For a server that only imports, and then forks. Its children may start threads of their own."""
    run_children_serially()
    _unused.set()
