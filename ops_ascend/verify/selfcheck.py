"""Check operators on an accelerator before trusting them: Huawei's compiler has known silent faults."""

from __future__ import annotations

import hashlib
import itertools
import json
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path

import torch

from ops_ascend import devices, npu, parity
from ops_ascend.backends import shapes
from ops_ascend.backends.choice import backend_name
from ops_ascend.checks import check_choice
from ops_ascend.install import Unavailable

# What can be checked, and the cases that do it where they have another name.
OPERATORS = (
    "aggregate", "aggregate_log_softmax", "cast_ids", "edge_ids", "edge_softmax", "from_csr", "gsddmm", "gspmm",
    "id_arithmetic", "NeighborLoader", "pdist", "propagate", "random_walk", "reindex", "row_neighbors", "row_nnz",
    "sample_blocks", "sample_neighbors", "segment_reduce", "select_ids", "skip_gram", "slice_matrix", "slice_rows",
    "relational_aggregate", "SparseRows", "to_csr", "topk_inner_product",
)  # fmt: skip
_CHECKED_BY = {
    "NeighborLoader": "sample_blocks",
    "SparseRows": "gspmm mul sum",
    "relational_aggregate": "gspmm mul sum",
}
# The operators that make graphs for one step, which take kernels of their own.
_SHORT_LIVED = {"NeighborLoader", "SparseRows", "sample_blocks", "sample_neighbors"}
Track = Callable[[Iterable[None], int, str], AbstractContextManager[Iterable[None]]]  # things, their count, and a title


def is_known(name: str) -> bool:
    """Whether that is an operator, or one of its cases as `doctor` prints them, such as "gspmm copy_lhs sum"."""
    return name in OPERATORS or name in parity.VARIANTS


def cases_for(operators: Collection[str] | None, width: int) -> list[parity.Case]:
    """The parity cases of the named operators or cases, or of all, on graphs that take each way through the kernels."""
    names = set(OPERATORS if operators is None else operators)
    for name in sorted(names - set(parity.VARIANTS)):
        check_choice("an operator", name, OPERATORS)
    wanted = {_CHECKED_BY.get(x, x) for x in names}
    small, large = parity.hub_graph(24, 60, 4), parity.hub_graph(24, 2000, 4)  # plans of one level, and of three
    cases = [*parity.cases(small, width), *parity.cases(large, width), *parity.structure_cases(small)]
    if names & _SHORT_LIVED:
        on_a_block = parity.cases(parity.block_graph(200, 4), width)
        cases += (case for case in on_a_block if case.function.__name__ in ("gspmm", "edge_softmax"))
    return [case for case in cases if {case.function.__name__, case.name} & wanted]


def run(case: parity.Case, device: torch.device) -> None:
    case.on(device)()


def _bar(things: Iterable[None], total: int, title: str) -> AbstractContextManager[Iterable[None]]:
    from rich.progress import track

    print(title, flush=True)
    return nullcontext(track(things, "", total, transient=True))


def build_kernels(calls: Iterable[Callable[[], object]], device: torch.device, track: Track = _bar) -> None:
    """Build side by side all that those calls will launch."""
    if backend_name(device) != "ascend" or npu.is_simulated(device):
        return
    from ops_ascend.backends.ascend import building

    if launches := building.unbuilt(calls):
        title = f"Building {len(launches)} kernels for {device}; Triton keeps them for later runs"
        with closing(building.build(launches)) as builds, track(builds, len(launches), title) as tracked:
            deque(tracked, 0)


def first_problem(cases: Iterable[parity.Case], device: torch.device) -> tuple[parity.Case, str] | None:
    for case in cases:
        try:
            problem = parity.mismatch(case, device)
        except parity.ReferenceFailed as error:
            raise Unavailable(f"{error}. No kernel can be checked; repair the install of torch") from None
        except Exception as error:  # a compiler or a launcher raises anything
            problem = f"{type(error).__name__}: {error}"
        if problem:
            return case, problem
    return None


def _without_some_shapes(order: shapes.Order) -> list[shapes.Order]:
    """Orders that lack some of those shapes, the least changed first. Each keeps one that suits every call."""
    choices = []
    for names in order.values():
        kept = (x for count in range(len(names), 0, -1) for x in itertools.combinations(names, count))
        by_effect: dict[tuple[str, str], tuple[str, ...]] = {}
        for subset in kept:
            if general := [name for name in subset if not shapes.SHAPES[name].tiled]:
                by_effect.setdefault((subset[0], general[0]), subset)
        choices.append(list(by_effect.values()))
    others = [dict(zip(order, names, strict=True)) for names in itertools.product(*choices)][1:]
    return sorted(others, key=lambda other: -sum(map(len, other.values())))


def _give_way(case: parity.Case, problem: str, device: torch.device) -> bool:
    """Strike out the shapes without which `case` is right, if there are such."""
    order = shapes.order_on(device)
    for other in _without_some_shapes(order) if backend_name(device) == "ascend" else ():
        with shapes.trying(device, other):
            if first_problem([case], device):
                continue
        struck = [f"{name!r} for {family}" for family in order for name in order[family] if name not in other[family]]
        warnings.warn(
            f"{case.name} fails its check on {devices.label(device)} ({problem}), so the kernel shape "
            f"{' and '.join(struck)} gives way to the next. Please report the output of `python -m ops_ascend.doctor`.",
            stacklevel=3,
        )
        shapes.keep(device, other)
        return True
    return False


def check_once(
    device: torch.device, operators: Collection[str] | None, width: int, cache: Path, track: Track = _bar
) -> bool:
    """Compare the named operators, or all, with the reference. Return whether that had to be done.

    A pass is remembered in the folder `cache` for this chip, these versions, this kernel source and these shapes.
    """

    def record() -> Path:
        facts = shapes.fingerprint(device), shapes.order_on(device), operators and sorted(operators), width
        return cache / f"passed-{hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]}"

    if record().exists():
        return False
    cases = cases_for(operators, width)
    build_kernels([partial(run, case, device) for case in cases], device, track)
    while found := first_problem(cases, device):
        if not _give_way(*found, device):
            raise Unavailable(
                f"{found[0].name} fails its check on {devices.label(device)} ({found[1]}). Use backend=reference, "
                "and report the output of `python -m ops_ascend.doctor`."
            )
    cache.mkdir(parents=True, exist_ok=True)
    record().touch()
    return True
