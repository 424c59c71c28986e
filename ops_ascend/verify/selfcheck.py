"""The check of an accelerator's kernels on seeded graphs, which a loaded run makes before it answers requests.

Training checks its own calls instead; see `kernel_check.py`. Huawei's compiler has known faults that are silent.
"""

from __future__ import annotations

import hashlib
import json
import warnings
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
from ops_ascend.verify import fallback

# The public operators that can be checked by name.
OPERATORS = (
    "aggregate", "aggregate_log_softmax", "cast_ids", "edge_ids", "edge_softmax", "from_csr", "gsddmm", "gspmm",
    "id_arithmetic", "NeighborLoader", "pdist", "propagate", "random_walk", "reindex", "row_neighbors", "row_nnz",
    "sample_blocks", "sample_neighbors", "segment_reduce", "select_ids", "skip_gram", "slice_matrix", "slice_rows",
    "relational_aggregate", "SparseRows", "to_csr", "topk_inner_product",
)  # fmt: skip
# The operators that have no parity case of their own, and the case that runs the same kernels.
_CHECKED_BY = {
    "NeighborLoader": "sample_blocks",
    "SparseRows": "gspmm mul sum",
    "relational_aggregate": "gspmm mul sum",
}
# The operators that make graphs for one step. Such a graph gets no work plan, and so takes other kernels.
_MAKE_SHORT_LIVED_GRAPHS = {"NeighborLoader", "SparseRows", "sample_blocks", "sample_neighbors"}
# A progress display. It takes the steps, their number and a title, and gives a context that yields the same steps.
ProgressTracker = Callable[[Iterable[None], int, str], AbstractContextManager[Iterable[None]]]


def is_known(name: str) -> bool:
    """Return whether `name` can be checked: an operator, or one of `parity.VARIANTS` such as "gspmm copy_lhs sum"."""
    return name in OPERATORS or name in parity.VARIANTS


def cases_for(operators: Collection[str] | None, width: int, fill_cores: bool = False) -> list[parity.Case]:
    """Build the test cases, each an operator with its arguments, that check the named operators against plain torch.

    They use small graphs that take every path through the operators' kernels.

    Args:
        operators: Names of operators, such as "gspmm", or of single cases, such as "gspmm copy_lhs sum". None stands
            for all operators.
        width: The number of features of a node.
        fill_cores: Whether to add a graph on which each of an NPU's cores has several tasks in a reduction.
    """
    names = set(OPERATORS if operators is None else operators)
    for name in sorted(names - set(parity.VARIANTS)):
        check_choice("an operator", name, OPERATORS)

    small = parity.hub_graph(24, 60, 4)  # its work plan has one level
    large = parity.hub_graph(24, 2000, 4)  # and this one's has three
    cases = [*parity.cases(small, width), *parity.cases(large, width), *parity.structure_cases(small)]
    if fill_cores:
        cases += parity.cases_that_fill_cores(width)
    if names & _MAKE_SHORT_LIVED_GRAPHS:
        block_cases = parity.cases(parity.block_graph(200, 4), width)
        cases += [case for case in block_cases if case.function.__name__ in ("gspmm", "edge_softmax")]
    selected = {_CHECKED_BY.get(name, name) for name in names}
    return [case for case in cases if case.function.__name__ in selected or case.name in selected]


def run(case: parity.Case, device: torch.device) -> None:
    """Run a parity case once on `device`, forward and backward, and discard its results."""
    case.on(device)()


def _progress_bar(steps: Iterable[None], total: int, title: str) -> AbstractContextManager[Iterable[None]]:
    from rich.progress import track

    print(title, flush=True)
    return nullcontext(track(steps, "", total, transient=True))


def compiles_kernels(device: torch.device) -> bool:
    """Return whether operators on `device` now use Triton kernels that must be compiled. The simulator's are not."""
    return backend_name(device) == "ascend" and not npu.is_simulated(device)


def build_kernels(
    calls: Iterable[Callable[[], object]], device: torch.device, track: ProgressTracker = _progress_bar
) -> None:
    """Compile ahead of time, in parallel, every Triton kernel that `calls` would launch on `device`.

    It does nothing if the device's back end compiles no Triton kernels.

    Args:
        calls: Functions with no arguments that call operators on `device`.
        device: The device to compile for.
        track: The progress display. It takes an iterable with an element for each build, their number and a title, and
            returns a context manager that gives the same elements.
    """
    if not compiles_kernels(device):
        return
    from ops_ascend.backends.ascend import building

    launches = building.unbuilt(calls)
    if not launches:
        return
    title = f"Building {len(launches)} kernels for {device}; Triton keeps them for later runs"
    with closing(building.build(launches)) as builds, track(builds, len(launches), title) as tracked_builds:
        for _ in tracked_builds:  # iterating drives the builds
            pass


def first_problem(cases: Iterable[parity.Case], device: torch.device) -> tuple[parity.Case, str] | None:
    """Run test cases, each an operator with its arguments, on `device` until one raises or gives a wrong result.

    The right result is that of the plain-torch `reference` back end on the CPU.

    Returns:
        The first failing case and a description of its problem, or None if all pass.

    Raises:
        Unavailable: If the reference itself fails, so that nothing can be checked.
    """
    for case in cases:
        try:
            problem = parity.mismatch(case, device)
        except parity.ReferenceFailed as error:
            raise Unavailable(f"{error}. No kernel can be checked; repair the install of torch") from None
        except Exception as error:  # a compiler or a launcher can raise any type of error
            problem = f"{type(error).__name__}: {error}"
        if problem:
            return case, problem
    return None


def _passes(case: parity.Case, device: torch.device) -> bool:
    return first_problem([case], device) is None


def _pass_marker(device: torch.device, operators: Collection[str] | None, width: int, cache: Path) -> Path:
    """Return the path of the empty file that says that this check has passed, with the device's present variants."""
    operator_names = None if operators is None else sorted(operators)
    key = json.dumps([shapes.fingerprint(device), shapes.order_on(device), operator_names, width])
    return cache / f"passed-{hashlib.sha256(key.encode()).hexdigest()[:24]}"


def check_once(
    device: torch.device,
    operators: Collection[str] | None,
    width: int,
    cache: Path,
    track: ProgressTracker = _progress_bar,
) -> bool:
    """Check operators' results on `device` against plain torch on the CPU, unless the same check has passed before.

    A kernel has several implementations, its variants. One that fails is dropped with a warning, if another passes in
    its place.

    Args:
        device: The device to check.
        operators: Names of operators, such as "gspmm", or of single cases, such as "gspmm copy_lhs sum". None stands
            for all operators.
        width: The number of features of a node.
        cache: The folder in which a pass is recorded. A record holds until the chip, the package versions, the kernels'
            source or the variants in use change.
        track: Shows the progress of building the kernels.

    Returns:
        True if the check ran, and False if an earlier pass was found.

    Raises:
        Unavailable: If an operator is wrong with every variant.
    """
    if _pass_marker(device, operators, width, cache).exists():
        return False
    cases = cases_for(operators, width, compiles_kernels(device))
    build_kernels([partial(run, case, device) for case in cases], device, track)
    while True:  # after dropping a variant, check all cases again with the one that takes its place
        failure = first_problem(cases, device)
        if failure is None:
            break
        case, problem = failure
        description = f"{case.name} fails its check on {devices.label(device)} ({problem})"
        dropped = None
        if backend_name(device) == "ascend":  # only the Triton kernels have variants
            dropped = fallback.drop_variants_until(partial(_passes, case, device), device, shapes.BY_MODEL)
        if dropped is None:
            raise Unavailable(fallback.refusal(description))
        warnings.warn(fallback.warning(description, dropped), stacklevel=2)
    cache.mkdir(parents=True, exist_ok=True)
    _pass_marker(device, operators, width, cache).touch()  # its name has changed if a variant was dropped
    return True
