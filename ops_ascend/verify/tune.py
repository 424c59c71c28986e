"""`doctor --tune`: check every variant of each Triton kernel on a device, time the correct ones, and store their order.

`backends/shapes.py` and the printed report call a variant a *shape*. A *family* is a group of kernels that share one
choice of variant. A *baseline* is another implementation, such as torch's or DGL's, that is timed for comparison.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from ops_ascend import devices, parity
from ops_ascend.backends import shapes
from ops_ascend.backends.choice import use_backend
from ops_ascend.graph.graph import Graph
from ops_ascend.install import Unavailable
from ops_ascend.runtime.dgl_import import import_dgl
from ops_ascend.verify import selfcheck

# The graph that is timed has about the size of the Gowalla dataset's.
NODES = 70_000
EDGES = 1_600_000
WIDTHS = (16, 64, 256)
TIMED_RUNS = 5
# For each family, the parity cases that are timed in every variant. A run's own check covers its other cases.
TIMED_CASES = {
    "rows": ("gspmm copy_lhs sum", "gspmm mul sum", "propagate without the input"),
    "edges": ("gsddmm dot",),
    "pdist": ("pdist p=2",),
    "sampling": ("sample_neighbors", "random_walk"),
}
CasesByNameAndWidth = dict[tuple[str, int], parity.Case]


@dataclass
class Tuning:
    """What tuning found.

    Attributes:
        problems: messages for the user.
        summary: the lines for the doctor's report: the wrong variants, all times, and the orders that were kept.
    """

    problems: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)

    def note(self, line: str) -> None:
        """Print a line now, and keep it for the summary."""
        print(line, flush=True)
        self.summary.append(line.lstrip("\n"))


def milliseconds(run: Callable[[], Any], device: torch.device) -> float:
    """Return the median time in milliseconds of `TIMED_RUNS` (5) calls of `run()`, after one warm-up call.

    Each time includes waiting for `device` to finish the call's work.
    """
    seconds = []
    for _ in range(1 + TIMED_RUNS):
        start = time.perf_counter()
        run()
        devices.synchronize(device)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[1:])


def time_baseline(prepare: Callable[[], Callable[[], Any]], device: torch.device) -> str:
    """Time another library's version of an operator on `device`, and return text for a report, such as "1.25 ms".

    `prepare()` does the untimed set-up, and returns the function to time. If either raises, the text is "cannot run
    here" with the error, since that is no fault of our kernels and must not end the report.
    """
    try:
        return f"{milliseconds(prepare(), device):9.2f} ms"
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        return f"cannot run here ({type(error).__name__}: {first_line[:80]})"


def _prepare_dgl_baseline(case: parity.Case, device: torch.device) -> Callable[[], Any]:
    """Return a function that runs `case` with the operator of the same name in `dgl.ops`."""
    name = case.function.__name__
    dgl_operator = getattr(import_dgl().ops, name)
    g, *args = case.args
    dgl_graph = g.to_dgl().int().to(device)
    if name == "gspmm" and len(args) == 3:
        args.append(None)  # DGL has no default for `rhs`
    return replace(case, function=partial(dgl_operator, dgl_graph), args=tuple(args)).on(device)


def _prepare_torch_baseline(case: parity.Case, device: torch.device) -> Callable[[], Any]:
    """Return a function that runs a "pdist" case with `torch.pdist`, or a plain sum as torch's sparse product."""
    if case.function.__name__ == "pdist":
        return replace(case, function=torch.pdist).on(device)
    g, _op, _reduce, x = case.args
    src, dst = g.edges()
    entries = torch.stack([dst, src])
    matrix = torch.sparse_coo_tensor(entries, torch.ones(len(src)), (NODES, NODES), check_invariants=True)
    return parity.Case(partial(torch.mm, matrix.to_sparse_csr().to(device)), (x,)).on(device)


def _time_baselines(case: parity.Case, device: torch.device) -> dict[str, str]:
    """Return each baseline's time for a case, as text, by the baseline's name."""
    with use_backend("reference"):
        texts = {"plain torch": time_baseline(partial(case.on, device), device)}
    if case.name in ("gspmm copy_lhs sum", "pdist p=2"):
        texts["torch, its own"] = time_baseline(partial(_prepare_torch_baseline, case, device), device)
    if case.function.__name__ in ("gspmm", "gsddmm", "edge_softmax"):
        texts["DGL"] = time_baseline(partial(_prepare_dgl_baseline, case, device), device)
    return texts


def _skewed_graph() -> Graph:
    """Build a seeded random graph in which a few nodes have many edges."""
    generator = torch.Generator().manual_seed(0)
    node_of_rank = torch.randperm(NODES, generator=generator)  # spreads the hubs over the ids
    ranks = (NODES * torch.rand(2, EDGES, generator=generator) ** 2).long()  # squaring favours low ranks
    src, dst = node_of_rank[ranks]
    return Graph(src, dst, NODES, NODES)


def _cases_by_family() -> dict[str, CasesByNameAndWidth]:
    g = _skewed_graph()
    cases: dict[str, CasesByNameAndWidth] = {family: {} for family in TIMED_CASES}
    for width in WIDTHS:
        for case in parity.cases(g, width):
            for family, case_names in TIMED_CASES.items():
                if family == "sampling" and width != WIDTHS[0]:  # it reads no features, so one width is enough
                    continue
                if case.name in case_names:
                    cases[family][case.name, width] = case
    return cases


def _using_variant(family: str, variant: str, device: torch.device) -> AbstractContextManager[None]:
    """Return a context in which `family` uses `variant`. Calls that a tiled variant cannot take go to the plain one."""
    return shapes.trying(device, {family: (variant, "plain")})


def _run_with_variant(family: str, variant: str, case: parity.Case, device: torch.device) -> None:
    with _using_variant(family, variant, device):
        selfcheck.run(case, device)


def _correct_variants(family: str, cases: list[parity.Case], device: torch.device, tuning: Tuning) -> list[str]:
    """Return the family's variants that agree with the reference on all `cases`, and note the others' faults."""
    correct = []
    for variant in shapes.candidates(device)[family]:
        with _using_variant(family, variant, device):
            failure = selfcheck.first_problem(cases, device)
        if failure is None:
            correct.append(variant)
        else:
            case, problem = failure
            tuning.note(f"  {variant}: WRONG in {case.name}: {problem}")
    return correct


def _fastest_first(
    family: str, variants: list[str], cases: CasesByNameAndWidth, device: torch.device, tuning: Tuning
) -> tuple[str, ...]:
    """Time `variants` on `cases`, print the times beside the baselines', and sort by their geometric mean."""
    times: dict[str, list[float]] = {variant: [] for variant in variants}
    for (name, width), case in cases.items():
        print(f"  {name}, width {width}")
        texts = {}
        for variant in variants:
            with _using_variant(family, variant, device):
                elapsed = milliseconds(case.on(device), device)
            times[variant].append(elapsed)
            texts[variant] = f"{elapsed:9.2f} ms"
        texts |= _time_baselines(case, device)
        for implementation, text in texts.items():
            print(f"    {implementation:18}{text}", flush=True)
        timed = [f"{implementation} {text.strip()}" for implementation, text in texts.items() if text.endswith(" ms")]
        tuning.summary.append(f"  {name}, width {width}: {'; '.join(timed)}")
    return tuple(sorted(variants, key=lambda variant: statistics.geometric_mean(times[variant])))


def tune(device: torch.device) -> Tuning:
    """Find the fastest correct variant (implementation) of each Triton kernel on the accelerator `device`.

    It checks each variant against plain torch, prints the times of the correct ones, and stores them on disk, fastest
    first, for later runs to use.
    """
    cases_by_family = _cases_by_family()
    calls = []
    for family, cases in cases_by_family.items():
        for variant in shapes.candidates(device)[family]:
            calls += [partial(_run_with_variant, family, variant, case, device) for case in cases.values()]
    selfcheck.build_kernels(calls, device)

    tuning = Tuning()
    for family, cases in cases_by_family.items():
        tuning.note(f"\nShapes for {family}: {NODES:,} nodes, {EDGES:,} edges; forward and backward")
        try:
            variants = _correct_variants(family, list(cases.values()), device, tuning)
        except Unavailable as error:
            tuning.problems.append(str(error))
            return tuning
        if "plain" not in variants:  # it is the one that takes every call, so no order can do without it
            tuning.problems.append(
                f"The plain shape for {family} is wrong. Train with backend=reference, and send us this report."
            )
            continue
        order = _fastest_first(family, variants, cases, device, tuning)
        shapes.keep(device, {**shapes.order_on(device), family: order})
        tuning.note(f"  Kept: {', then '.join(order)}")
    print(f"\nThe choice is stored in {shapes.record_of(device)}")
    return tuning
