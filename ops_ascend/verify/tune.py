"""Let the device choose among the shapes of each kernel: check them all, time the right ones, and keep their order."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ops_ascend.backends import shapes
from ops_ascend.backends.choice import use_backend
from ops_ascend.graph.graph import Graph
from ops_ascend.install import Unavailable
from ops_ascend.runtime import devices
from ops_ascend.runtime.dgl_import import import_dgl
from ops_ascend.verify import parity, selfcheck

NODES, EDGES, WIDTHS = 70_000, 1_600_000, (16, 64, 256)  # Gowalla's size
# A family of kernels -> the operators that must be right in a shape, and the cases that are timed.
FAMILIES = {
    "rows": (
        ("gspmm", "propagate", "aggregate_log_softmax"),
        ("gspmm copy_lhs sum", "gspmm mul sum", "gspmm copy_lhs max", "propagate some rows"),
    ),
    "edges": (("gsddmm", "edge_softmax"), ("gsddmm dot", "edge_softmax")),
    "pdist": (("pdist",), ("pdist p=2",)),
    "sampling": (("sample_neighbors", "random_walk"), ("sample_neighbors", "random_walk")),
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


def _right_shapes(family: str, device: torch.device) -> list[str]:
    """A tiled shape leaves some calls to one that is not, so those are checked first."""
    cases = [case for width in WIDTHS for case in selfcheck.cases_for(FAMILIES[family][0], width)]
    right: list[str] = []
    for name in sorted(shapes.candidates(device)[family], key=lambda name: shapes.SHAPES[name].tiled):
        if shapes.SHAPES[name].tiled and not right:
            break
        with shapes.trying(device, {family: (name, *right)}):
            found = selfcheck.first_problem(cases, device)
        if found:
            print(f"  {name}: WRONG in {found[0].name}: {found[1]}")
        else:
            right.append(name)
    return right


def tune(device: torch.device) -> list[str]:
    """Print the timings, store each family's order by their geometric mean, and return what is amiss."""
    g, problems = _skewed_graph(), list[str]()
    for family, (_, timed) in FAMILIES.items():
        print(f"\nShapes for {family}: {NODES:,} nodes, {EDGES:,} edges; forward and backward", flush=True)
        try:
            right = _right_shapes(family, device)
        except Unavailable as error:
            return [*problems, str(error)]
        if not right:
            problems.append(f"No shape for {family} is right. Train with backend=reference, and send us this report.")
            continue
        times: dict[str, list[float]] = {name: [] for name in right}
        for width in WIDTHS[: 1 if family == "sampling" else None]:
            for case in (case for case in parity.cases(g, width) if case.name in timed):
                print(f"  {case.name}, width {width}")
                for name in right:
                    with shapes.trying(device, {family: (name, *right)}):
                        times[name].append(milliseconds(case.on(device), device))
                    print(f"    {name:18}{times[name][-1]:9.2f} ms")
                _print_peers(case, device)
        order = tuple(sorted(right, key=lambda name: statistics.geometric_mean(times[name])))
        shapes.keep(device, {**shapes.order_on(device), family: order})
        print(f"  Kept: {', then '.join(order)}")
    print(f"\nThe choice is stored in {shapes.record_of(device)}")
    return problems
