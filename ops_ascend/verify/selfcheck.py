"""Check operators on an accelerator before trusting them: Huawei's compiler has known silent faults."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

import torch

from ops_ascend.checks import check_choice
from ops_ascend.install import Unavailable
from ops_ascend.runtime import devices
from ops_ascend.verify import parity

# What can be checked, and the cases that do it where they have another name.
OPERATORS = (
    "aggregate", "aggregate_log_softmax", "cast_ids", "edge_ids", "edge_softmax", "from_csr", "gsddmm", "gspmm",
    "id_arithmetic", "NeighborLoader", "pdist", "propagate", "random_walk", "reindex", "row_neighbors", "row_nnz",
    "sample_blocks", "sample_neighbors", "segment_reduce", "select_ids", "skip_gram", "slice_matrix", "slice_rows",
    "to_csr",
)  # fmt: skip
_CHECKED_BY = {"NeighborLoader": "sample_blocks"}


def cases_for(operators: Collection[str] | None, width: int) -> list[parity.Case]:
    """The parity cases of the named operators, or of all."""
    for name in operators or ():
        check_choice("an operator", name, OPERATORS)
    g, wanted = (
        parity.hub_graph(24, 200),
        {_CHECKED_BY.get(x, x) for x in (OPERATORS if operators is None else operators)},
    )
    return [x for x in (*parity.cases(g, width), *parity.structure_cases(g)) if x.function.__name__ in wanted]


def check_once(device: torch.device, operators: Collection[str] | None, width: int, cache: Path) -> bool:
    """Compare the named operators, or all, with the reference. Return whether that had to be done.

    A pass is remembered in the folder `cache` for this chip, these versions and this kernel source.
    """
    source = [path.read_text() for path in sorted(Path(__file__).parents[1].glob("backends/ascend/**/*.py"))]
    facts = devices.label(device), devices.describe(device), operators and sorted(operators), width, source
    record = cache / f"passed-{hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]}"
    if record.exists():
        return False
    for case in cases_for(operators, width):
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
