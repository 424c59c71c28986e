"""Time several implementations in one process, and check that they compute the same result."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from ops_ascend import devices

Contender = Callable[[], Any]  # one implementation of the timed work


def race(device: torch.device, *contenders: Contender, seconds: float = 3.0, rounds: int = 3) -> list[float]:
    """Call each function repeatedly, and return each function's median time in seconds.

    The functions take turns, so that a drift in the machine's speed affects them all. The first round is a warm-up and
    does not count.

    Args:
        device: is synchronised after each call, so that the time includes the work that the call enqueued.
        seconds: the least total time of the counted calls.
        rounds: the least number of counted calls of each function.
    """
    times: list[list[float]] = [[] for _ in contenders]
    while len(times[0]) <= rounds or sum(sum(durations[1:]) for durations in times) < seconds:
        for contender, durations in zip(contenders, times, strict=True):
            start = time.perf_counter()
            contender()
            devices.synchronize(device)
            durations.append(time.perf_counter() - start)
    return [statistics.median(durations[1:]) for durations in times]


def assert_agree(ours: Any, theirs: Any) -> None:
    """Raise AssertionError unless two tensors, or two sequences of tensors, have nearly the same values.

    The tolerance is a thousandth of the largest finite value, which covers another order of summation.
    """
    if not isinstance(ours, tuple | list):
        ours = [ours]
    if not isinstance(theirs, tuple | list):
        theirs = [theirs]
    for actual, expected in zip(ours, theirs, strict=True):
        largest = float(expected.detach().nan_to_num(0, 0, 0).abs().max())
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3 * largest)
