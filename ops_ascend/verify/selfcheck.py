"""Check operators on an accelerator before trusting them: Huawei's compiler has known silent faults."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

import torch

from ops_ascend.runtime import devices
from ops_ascend.runtime.npu import Unavailable
from ops_ascend.verify import parity


def check_once(device: torch.device, operators: Collection[str] | None, width: int, cache: Path) -> bool:
    """Compare the named operators, or all, with the reference. Return whether that had to be done.

    A pass is remembered in the folder `cache` for this chip, these versions and this kernel source.
    """
    source = [path.read_text() for path in sorted(Path(__file__).parents[1].glob("backends/ascend/**/*.py"))]
    facts = devices.label(device), devices.describe(device), operators and sorted(operators), width, source
    record = cache / f"passed-{hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]}"
    if record.exists():
        return False
    for case in parity.cases(parity.hub_graph(24, 200), width):
        if operators is not None and case.function.__name__ not in operators:
            continue
        try:
            problem = parity.mismatch(case, device)
        except Exception as error:  # a compiler or a launcher raises anything
            problem = f"{type(error).__name__}: {error}"
        if problem:
            raise Unavailable(
                f"{case.name} fails its check on {devices.label(device)} ({problem}). Use backend=reference, "
                "and report the output of `python -m ops_ascend.doctor`."
            )
    cache.mkdir(parents=True, exist_ok=True)
    record.touch()
    return True
