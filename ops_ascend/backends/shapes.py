"""The shapes that each Triton kernel comes in, and which of them a device uses.

Modelled cycles set the first order. `doctor --tune` replaces it by the device's own timings, and the check
before a run strikes out a shape that is wrong there.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from ops_ascend import devices
from ops_ascend.runtime.cache import cache_folder


@dataclass(frozen=True)
class Shape:
    tiled: bool  # whether it takes a tile of rows, edges, pairs or picks at a time
    warps: int = 1  # of a CUDA program
    grain: int = 256  # edges, rows or pairs below which a program is not worth starting
    cells: int | None = None  # of a tile of slices, where it is not sized for the Unified Buffer


SHAPES = {
    "slices": Shape(True),
    "tiles": Shape(True, warps=4),
    "plain": Shape(False, grain=64),
    "slices of 512": Shape(True, warps=2, cells=512),
    "slices of 1024": Shape(True, warps=4, cells=1024),
    "tiles, 2 warps": Shape(True, warps=2, grain=128),
    "tiles, 8 warps": Shape(True, warps=8, grain=1024),
}
Order = Mapping[str, tuple[str, ...]]  # a family of kernels -> its shapes, best first
BY_MODEL: Order = {
    "rows": ("slices", "plain"),
    "edges": ("tiles", "plain"),
    "pdist": ("tiles", "plain"),
    "sampling": ("tiles", "plain"),
}
_ON_CUDA: Order = {
    **BY_MODEL,
    "rows": ("slices of 512", "slices of 1024", "plain"),
    "edges": (*BY_MODEL["edges"], "tiles, 2 warps", "tiles, 8 warps"),
}
_orders: dict[torch.device, Order] = {}


def candidates(device: torch.device) -> Order:
    return _ON_CUDA if device.type == "cuda" else BY_MODEL


def fingerprint(device: torch.device) -> str:
    """Of the chip, the versions and the kernels' source. What was found for one does not hold for another."""
    here = Path(__file__)
    files = [here, here.with_name("slice_plan.py"), *sorted(here.with_name("ascend").glob("**/*.py"))]
    facts = devices.label(device).partition(":")[0], devices.describe(device), [path.read_text() for path in files]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]


def record_of(device: torch.device) -> Path:
    return cache_folder("checks") / f"shapes-{fingerprint(device)}.json"


def order_on(device: torch.device) -> Order:
    if device not in _orders:
        record = record_of(device)
        try:
            stored = json.loads(record.read_bytes()) if record.exists() else candidates(device)
            _orders[device] = {family: tuple(stored[family]) for family in BY_MODEL}
        except (ValueError, KeyError, TypeError):
            raise OSError(f"{record} is damaged; delete it") from None
    return _orders[device]


def keep(device: torch.device, order: Order) -> None:
    """Use that order from now on, in later processes too."""
    _orders[device], record = order, record_of(device)
    record.parent.mkdir(parents=True, exist_ok=True)
    partial = record.with_suffix(f".{os.getpid()}")
    partial.write_text(json.dumps(order, indent=1))
    partial.replace(record)


@contextmanager
def trying(device: torch.device, changes: Order) -> Iterator[None]:
    """For the whole process, since a backward pass runs on a thread of torch's."""
    before = order_on(device)
    _orders[device] = {**before, **changes}
    try:
        yield
    finally:
        _orders[device] = before


def shape_of(device: torch.device, family: str, may_tile: bool = True) -> Shape:
    """The best one that suits a call. Every order has a shape that is not tiled, and that suits all."""
    return next(SHAPES[name] for name in order_on(device)[family] if may_tile or not SHAPES[name].tiled)
