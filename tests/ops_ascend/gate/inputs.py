"""The parity cases of the gate, sized for Triton's interpreter. Real devices get the same ones."""

import torch

import ops_ascend as ops
from ops_ascend.verify import parity
from ops_ascend.verify.parity import Case


def wide_ids(g):
    """The same graph with the int64 indices that one of over 2^31 edges would have."""
    return object.__new__(ops.Graph)._adopt(dict(zip(("src", "dst"), g.edges(), strict=True)), g._sizes, {})


def all_cases():
    small, hub = parity.hub_graph(6, 9), parity.hub_graph(10, 200)
    settings = {
        "a hub over three programs": (hub, 64, torch.float32),
        "no edges": (ops.Graph([], [], 3, 3), 7, torch.float32),
        "one edge": (ops.Graph([0], [1], 2, 2), 1, torch.float32),
        **{f"width {width}": (small, width, torch.float32) for width in (1, 7, 100, 1100)},
        **{str(dtype): (small, 64, dtype) for dtype in (torch.float16, torch.bfloat16)},
    }
    for setting, arguments in settings.items():
        for case in parity.cases(*arguments):
            yield f"{case.name} ({setting})", case

    random = torch.Generator().manual_seed(0)
    x, w, scalars = (torch.rand(shape, generator=random) + 0.5 for shape in ((6, 7), (9, 7), (6, 1)))
    for op in ("add", "sub", "mul", "div"):
        for reduce in ("sum", "max"):
            yield f"gspmm {op} {reduce}", Case(ops.gspmm, (small, op, reduce, x, w))
        yield f"gsddmm {op} e v", Case(ops.gsddmm, (small, op, w, scalars, "e", "v"))
    yield "gspmm with scalar nodes", Case(ops.gspmm, (small, "div", "mean", scalars, w))
    yield "gspmm with int64 indices", Case(ops.gspmm, (wide_ids(small), "mul", "min", x, w))
    tied = torch.randint(2, (10, 7), generator=random).float().index_fill(0, torch.tensor(3), torch.nan)
    yield "ties and NaN across programs", Case(ops.gspmm, (hub, "copy_lhs", "max", tied))
    yield "pdist of 40,000 columns", Case(ops.pdist, (torch.rand(3, 40_000, generator=random), 2))
    yield "pdist over three programs", Case(ops.pdist, (torch.rand(21, 3, generator=random), 1))
    star = ops.Graph(torch.arange(600), torch.zeros(600, dtype=torch.int64))
    for fanout, seed in ((-1, 0), (1, 1), (16, 2**40), (100, -5), (513, 16)):
        yield f"fan-out {fanout}", Case(ops.sample_neighbors, (star, torch.tensor([0]), fanout, seed))
    for case in parity.structure_cases(small):
        yield case.name, case
