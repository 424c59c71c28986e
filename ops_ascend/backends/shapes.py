"""The variants that the Triton kernels come in, and each device's order of preference among them.

The manual and some names here call a variant a "shape". Kernels are grouped in four families: "rows" (reductions over
each row's edges), "edges" (a value for each edge), "pdist" and "sampling". Each family has a tiled variant, which is
the fast one, and a plain one that can serve every call.

A device starts with the order that the cycle model gives. `python -m ops_ascend.doctor --tune` replaces that by the
device's own timings, and a run's check removes a variant whose results are wrong there.

This module is outside `ascend/` so that it can be imported without Triton.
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
class Variant:
    """One of the alternative ways to run a Triton kernel: which implementation, and with which launch settings.

    Attributes:
        tiled: whether a program (one instance of the kernel) takes a block of rows, edges, pairs or samples at a time,
            which is called a tile. Otherwise it takes them one by one.
        warps: the warps of each program, on CUDA.
        min_work: the fewest edges, rows or pairs that are worth a program of their own.
        tile_elements: the most elements in a tile of the kernel `reduce_slices`. None sizes the tile for the local
            memory of an NPU's core.
    """

    tiled: bool
    warps: int = 1
    min_work: int = 256
    tile_elements: int | None = None


# The keys are stored on disk, in each device's order.
SHAPES = {
    "slices": Variant(tiled=True),
    "tiles": Variant(tiled=True, warps=4),
    "plain": Variant(tiled=False, min_work=64),
    "slices of 512": Variant(tiled=True, warps=2, tile_elements=512),
    "slices of 1024": Variant(tiled=True, warps=4, tile_elements=1024),
    "tiles, 2 warps": Variant(tiled=True, warps=2, min_work=128),
    "tiles, 8 warps": Variant(tiled=True, warps=8, min_work=1024),
}
Order = Mapping[str, tuple[str, ...]]  # a family of kernels -> the names of its variants, best first

# The order by modelled cost, which an NPU uses until it is tuned.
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
_orders: dict[torch.device, Order] = {}  # the order in force on each device that this process has used


def candidates(device: torch.device) -> Order:
    """Return all variants that may be tried on this kind of device, in their untuned order."""
    return _ON_CUDA if device.type == "cuda" else BY_MODEL


def fingerprint(device: torch.device) -> str:
    """Hash the device's chip name, the library versions and the kernels' source into 24 hex digits.

    The results of tuning and checking the kernels are stored under this hash, since they hold only as long as the chip,
    the libraries and the source stay the same.
    """
    this_file = Path(__file__)
    source_files = [this_file, this_file.with_name("slice_plan.py")]
    source_files += sorted(this_file.with_name("ascend").glob("**/*.py"))
    device_type = devices.label(device).partition(":")[0]
    facts = (device_type, devices.describe(device), [path.read_text() for path in source_files])
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]


def record_of(device: torch.device) -> Path:
    """Return the path of the JSON file in which `keep` stores this device's order. It may not exist."""
    return cache_folder("checks") / f"shapes-{fingerprint(device)}.json"


def order_on(device: torch.device) -> Order:
    """Return which kernel implementations a device prefers.

    The result is a mapping from each family of kernels ("rows", "edges", "pdist", "sampling") to the names of its
    variants (alternative implementations), best first. It is the one that `keep` stored for this device, or else the
    default. Raises OSError if the stored file is damaged.
    """
    if device not in _orders:
        path = record_of(device)
        try:
            order = json.loads(path.read_bytes()) if path.exists() else candidates(device)
            _orders[device] = {family: tuple(order[family]) for family in BY_MODEL}
        except (ValueError, KeyError, TypeError):
            raise OSError(f"{path} is damaged; delete it") from None
    return _orders[device]


def keep(device: torch.device, order: Order) -> None:
    """Set which kernel implementations a device prefers from now on, and store that on disk for later processes.

    `order` is a mapping from each family of kernels ("rows", "edges", "pdist", "sampling") to the names of its variants
    (alternative implementations), best first.
    """
    path = record_of(device)
    _orders[device] = order
    path.parent.mkdir(parents=True, exist_ok=True)
    # Write and then rename, so that no other process reads half a file.
    temporary = path.with_suffix(f".{os.getpid()}")
    temporary.write_text(json.dumps(order, indent=1))
    temporary.replace(path)


@contextmanager
def trying(device: torch.device, changes: Order) -> Iterator[None]:
    """Change which kernel implementations a device prefers within a `with` block, which gives no value.

    Nothing is stored. The change affects all threads, because torch runs a backward pass on a thread of its own.

    Args:
        changes: for some families of kernels, the names of the variants (alternative implementations) to use, best
            first, such as {"rows": ("plain",)}.
    """
    previous = order_on(device)
    _orders[device] = {**previous, **changes}
    try:
        yield
    finally:
        _orders[device] = previous


def best_variant(device: torch.device, family: str, may_tile: bool = True) -> Variant:
    """Return the variant (implementation and launch settings) that this device prefers for a family of kernels.

    Args:
        family: "rows" (reductions over each node's edges), "edges" (a value for each edge), "pdist" or "sampling".
        may_tile: False passes over the tiled variants, which take a block of rows or edges at a time. Every family has
            an untiled variant.
    """
    return next(SHAPES[name] for name in order_on(device)[family] if may_tile or not SHAPES[name].tiled)
