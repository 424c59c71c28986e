"""The parity cases of the gate, sized for Triton's interpreter. Real devices get the same ones."""

import re

import torch

import ops_ascend as ops
from ops_ascend.backends import shapes
from ops_ascend.verify import parity
from ops_ascend.verify.parity import Case

# Each variant of a kernel takes a second to compile, so not every norm and every kind of hop meets every setting.
LEFT_OUT = {"a hub over three programs": "propagate (some|half)", "width 7": "propagate all"}


def wide_ids(g):
    """The same graph with the int64 indices that one of over 2^31 edges would have."""
    return object.__new__(ops.Graph)._adopt(dict(zip(("src", "dst"), g.edges(), strict=True)), g._sizes, {})


def all_cases():
    """For the default shapes."""
    small, hub = parity.hub_graph(6, 9), parity.hub_graph(10, 800)
    settings = {
        "a hub over three programs": (hub, 64, torch.float32),
        "no edges": (ops.Graph([], [], 3, 3), 7, torch.float32),
        "one edge": (ops.Graph([0], [1], 2, 2), 1, torch.float32),
        **{f"width {width}": (small, width, torch.float32) for width in (1, 7, 100, 300)},
        **{str(dtype): (small, 64, dtype) for dtype in (torch.float16, torch.bfloat16)},
    }
    for setting, arguments in settings.items():
        for case in parity.cases(*arguments):
            if not re.search(LEFT_OUT.get(setting, "p=[^2]|propagate (all|some|half)"), case.name):
                yield f"{case.name} ({setting})", case
    for case in parity.cases(small, 1100):
        if case.name in ("gspmm mul sum", "propagate without the input", "aggregate_log_softmax"):
            yield f"{case.name} (width 1100)", case

    random = torch.Generator().manual_seed(0)
    x, w, scalars = (torch.rand(shape, generator=random) + 0.5 for shape in ((6, 7), (9, 7), (6, 1)))
    for op in ("add", "sub", "mul", "div"):
        for reduce in ("sum", "max"):
            yield f"gspmm {op} {reduce}", Case(ops.gspmm, (small, op, reduce, x, w))
        yield f"gsddmm {op} e v", Case(ops.gsddmm, (small, op, w, scalars, "e", "v"))
    yield "gspmm with scalar nodes", Case(ops.gspmm, (small, "div", "mean", scalars, w))
    yield "gspmm with int64 indices", Case(ops.gspmm, (wide_ids(small), "mul", "min", x, w))
    wide, heads = (torch.rand(shape, generator=random) + 0.5 for shape in ((15, 3, 100), (15, 3, 1)))
    yield "two wide operands", Case(ops.gspmm, (small, "div", "max", wide[:6], wide[6:]))
    yield "heads across two tiles", Case(ops.gspmm, (small, "mul", "sum", wide[:6], heads[6:]))
    yield "heads that share a row", Case(ops.gspmm, (small, "mul", "sum", wide[:6, :1], heads[6:]))
    yield "dots of heads", Case(ops.gsddmm, (small, "dot", wide[:6], wide[9:]))
    yield "sums of heads", Case(ops.gsddmm, (small, "add", heads[:6], heads[9:]))
    ends = torch.randint(300, (2, 700), generator=random)
    yield (
        "short and empty rows",
        Case(ops.gspmm, (ops.Graph(*ends, 300, 900), "copy_lhs", "sum", torch.rand(300, 64, generator=random))),
    )
    spoilt = x.index_fill(0, torch.tensor(2), torch.inf)
    yield "infinity stays in its rows", Case(ops.gspmm, (small, "copy_lhs", "sum", spoilt))
    tied = torch.randint(2, (10, 7), generator=random).float().index_fill(0, torch.tensor(3), torch.nan)
    yield "ties and NaN across programs", Case(ops.gspmm, (hub, "copy_lhs", "max", tied))
    yield "pdist of 40,000 columns", Case(ops.pdist, (torch.rand(2, 40_000, generator=random), 2))
    yield "pdist with a power, at the widest tile", Case(ops.pdist, (torch.rand(3, 300, generator=random), 3))
    yield "pdist over several programs and tiles", Case(ops.pdist, (torch.rand(70, 3, generator=random), 1))
    star = ops.Graph(torch.arange(600), torch.zeros(600, dtype=torch.int64))
    for fanout, seed in ((-1, 0), (1, 1), (16, 2**40), (100, -5), (513, 16)):
        yield f"fan-out {fanout}", Case(ops.sample_neighbors, (star, torch.tensor([0]), fanout, seed))
    uneven = torch.arange(600) ** 3 + 1
    yield "weighted fan-out 70", Case(ops.sample_neighbors, (star, torch.tensor([0]), 70, -3, uneven))
    for case in parity.structure_cases(small):
        yield case.name, case


def cases_in_every_shape():
    """(name, changes to the order of shapes, case). The other shapes share most of their code, so they get fewer."""
    cases = dict(all_cases())
    yield from ((name, {}, case) for name, case in cases.items())
    common = "gspmm mul sum (width 1100)", "gspmm mul sum (torch.bfloat16)", "gspmm div max", "gspmm with scalar nodes"
    fewer = {name: cases[name] for name in (*common, "gsddmm sub e v", "fan-out -1", "fan-out 16")}
    fewer |= {case.name: case for case in parity.cases(parity.hub_graph(10, 130), 64) if "propagate" not in case.name}
    fewer["propagate"] = cases["propagate without the input (width 7)"]
    for shape in ("unrolled", "plain"):
        order = {family: (shape,) for family, names in shapes.BY_COUNT.items() if shape in names}
        for name, case in fewer.items():
            if shape == "plain" or case.function.__name__ in ("gspmm", "aggregate_log_softmax"):
                yield f"{name}, {shape}", order, case
