"""Let the device choose among the shapes of each kernel: check them all, time the right ones, and keep their order."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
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

NODES, EDGES, WIDTHS = 70_000, 1_600_000, (16, 64, 256)  # Gowalla's size
# A family of kernels -> the cases that are timed in each of its shapes. The check before a run covers its other cases.
FAMILIES = {
    "rows": ("gspmm copy_lhs sum", "gspmm mul sum", "propagate without the input"),
    "edges": ("gsddmm dot",),
    "pdist": ("pdist p=2",),
    "sampling": ("sample_neighbors", "random_walk"),
}


def milliseconds(run: Callable[[], Any], device: torch.device) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        run()
        devices.synchronize(device)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def peer_time(prepare: Callable[[], Callable[[], Any]], device: torch.device) -> str:
    """A peer's failure is its own, and no fault of ours."""
    try:
        return f"{milliseconds(prepare(), device):9.2f} ms"
    except Exception as error:
        return f"cannot run here ({type(error).__name__}: {str(error).strip().partition(chr(10))[0][:80]})"


def _skewed_graph() -> Graph:
    random = torch.Generator().manual_seed(0)
    src, dst = torch.randperm(NODES, generator=random)[(NODES * torch.rand(2, EDGES, generator=random) ** 2).long()]
    return Graph(src, dst, NODES, NODES)


def _on_dgl(case: parity.Case, device: torch.device) -> Callable[[], Any]:
    function, graph = getattr(import_dgl().ops, case.function.__name__), case.args[0].to_dgl().int().to(device)
    absent = [None] * (case.function.__name__ == "gspmm" and len(case.args) == 4)
    return replace(case, function=partial(function, graph), args=(*case.args[1:], *absent)).on(device)


def _on_torch(case: parity.Case, device: torch.device) -> Callable[[], Any]:
    """A sum as torch's sparse product, or `pdist` as its own."""
    if case.function.__name__ == "pdist":
        return replace(case, function=torch.pdist).on(device)
    src, dst = case.args[0].edges()
    matrix = torch.sparse_coo_tensor(
        torch.stack([dst, src]), torch.ones(len(src)), (NODES, NODES), check_invariants=True
    )
    return parity.Case(partial(torch.mm, matrix.to_sparse_csr().to(device)), case.args[3:]).on(device)


def _print_peers(case: parity.Case, device: torch.device) -> None:
    with use_backend("reference"):
        print(f"    {'plain torch':18}{peer_time(partial(case.on, device), device)}")
    if case.name in ("gspmm copy_lhs sum", "pdist p=2"):
        print(f"    {'torch, its own':18}{peer_time(partial(_on_torch, case, device), device)}")
    if case.function.__name__ in ("gspmm", "gsddmm", "edge_softmax"):
        print(f"    {'DGL':18}{peer_time(partial(_on_dgl, case, device), device)}", flush=True)


def _in_shape(family: str, name: str, device: torch.device) -> AbstractContextManager[None]:
    """A tiled shape leaves some calls to the plain one."""
    return shapes.trying(device, {family: (name, "plain")})


def _run_in_shape(family: str, name: str, case: parity.Case, device: torch.device) -> None:
    with _in_shape(family, name, device):
        selfcheck.run(case, device)


def _right_shapes(family: str, cases: list[parity.Case], device: torch.device) -> list[str]:
    right = []
    for name in shapes.candidates(device)[family]:
        with _in_shape(family, name, device):
            if found := selfcheck.first_problem(cases, device):
                print(f"  {name}: WRONG in {found[0].name}: {found[1]}")
            else:
                right.append(name)
    return right


def tune(device: torch.device) -> list[str]:
    """Print the timings, store each family's order by their geometric mean, and return what is amiss."""
    g, problems = _skewed_graph(), list[str]()
    work: dict[str, dict[tuple[str, int], parity.Case]] = {family: {} for family in FAMILIES}
    for width in WIDTHS:
        for case in parity.cases(g, width):
            for family, timed in FAMILIES.items():
                if case.name in timed and (family != "sampling" or width == WIDTHS[0]):
                    work[family][case.name, width] = case
    shaped = ((family, name) for family in FAMILIES for name in shapes.candidates(device)[family])
    selfcheck.build_kernels(
        [partial(_run_in_shape, *x, case, device) for x in shaped for case in work[x[0]].values()], device
    )
    for family, cases in work.items():
        print(f"\nShapes for {family}: {NODES:,} nodes, {EDGES:,} edges; forward and backward", flush=True)
        try:
            right = _right_shapes(family, list(cases.values()), device)
        except Unavailable as error:
            return [*problems, str(error)]
        if "plain" not in right:
            problems.append(
                f"The plain shape for {family} is wrong. Train with backend=reference, and send us this report."
            )
            continue
        times: dict[str, list[float]] = {name: [] for name in right}
        for (_, width), case in cases.items():
            print(f"  {case.name}, width {width}")
            for name in right:
                with _in_shape(family, name, device):
                    times[name].append(milliseconds(case.on(device), device))
                print(f"    {name:18}{times[name][-1]:9.2f} ms")
            _print_peers(case, device)
        order = tuple(sorted(right, key=lambda name: statistics.geometric_mean(times[name])))
        shapes.keep(device, {**shapes.order_on(device), family: order})
        print(f"  Kept: {', then '.join(order)}")
    print(f"\nThe choice is stored in {shapes.record_of(device)}")
    return problems
