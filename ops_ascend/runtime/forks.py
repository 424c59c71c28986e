"""The guard that keeps a forked process out of its parent's thread pool.

OpenMP's threads do not survive a fork, and a child that enters the pool waits for them for ever. So a forked child runs
torch and the CPU kernels on one thread, as the workers of torch's `DataLoader` do.
"""

from __future__ import annotations

import os
import threading
from functools import cache

import torch

# Held by the call that is using the CPU kernels' threads. A call that cannot take it runs serially.
pool = threading.Lock()
_no_threads_used = threading.Event()


def _after_fork_in_child() -> None:
    if _no_threads_used.is_set():
        _no_threads_used.clear()  # this child may start threads, so its own children get the guard again
        return
    pool.acquire(blocking=False)  # and never release it, so that every kernel runs serially
    torch.set_num_threads(1)


@cache  # so that the hook is registered once
def run_children_serially() -> None:
    """Make every process that is forked from now on run torch and the CPU kernels on one thread."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork_in_child)


def declare_no_threads_used() -> None:
    """Promise that this process never starts a thread pool, so that the children it forks may use several threads.

    Otherwise a forked child runs torch and the CPU kernels on one thread, because a parent's OpenMP pool would hang it.
    Call this in a fork server, which only imports modules and then forks.
    """
    run_children_serially()
    _no_threads_used.set()
