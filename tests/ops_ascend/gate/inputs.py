"""The parity cases of the gate, sized for Triton's interpreter. Real devices get the same ones."""

import re

import torch

import ops_ascend as ops
from ops_ascend import parity
from ops_ascend.backends import shapes
from ops_ascend.parity import Case
from ops_ascend.verify import selfcheck

# Each variant of a kernel takes a second to compile, so not every operator meets every setting.
MESSAGES = "gspmm|gsddmm|edge_softmax|segment_reduce|aggregate|propagate without"
COMMON = f"{MESSAGES}|pdist p=2"


def wide_ids(g):
    """The same graph with the int64 indices that one of over 2^31 edges would have."""
    return object.__new__(ops.Graph)._adopt(dict(zip(("src", "dst"), g.edges(), strict=True)), g._sizes, {})


def all_cases():
    """For the default shapes."""
    small, hub = parity.hub_graph(6, 9), parity.hub_graph(10, 1000)
    settings = {
        "a hub in three levels": (hub, 64, torch.float32, "^(?!propagate (some|half|one row$))"),
        "a block": (parity.block_graph(140, 3), 64, torch.float32, "gspmm|aggregate$"),
        "no edges": (ops.Graph([], [], 3, 3), 7, torch.float32, "^(?!pdist|propagate (all|some|half|one))"),
        "one edge": (ops.Graph([0], [1], 2, 2), 1, torch.float32, "^(?!pdist|propagate (all|some|half|one))"),
        "width 1": (parity.hub_graph(6, 300), 1, torch.float32, COMMON),
        "width 7": (small, 7, torch.float32, f"{COMMON}|propagate (some|half)"),
        "width 100": (small, 100, torch.float32, COMMON),
        "width 300": (parity.hub_graph(6, 100), 300, torch.float32, COMMON),
        "width 1100": (small, 1100, torch.float32, "aggregate_log_softmax"),
        "float16": (small, 64, torch.float16, COMMON),
        "bfloat16": (parity.hub_graph(6, 100), 64, torch.bfloat16, COMMON),
    }
    for setting, (*arguments, chosen) in settings.items():
        for case in parity.cases(*arguments):
            if re.match(chosen, case.name):
                yield f"{case.name} ({setting})", case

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
    for heads_of, width in ((3, 16), (2, 256)):
        spread, weights = (torch.rand(n, heads_of, w, generator=random) for n, w in ((10, width), (100, 1)))
        yield (
            f"{heads_of} heads of {width}",
            Case(ops.gspmm, (parity.hub_graph(10, 100), "mul", "sum", spread, weights)),
        )
        yield f"{heads_of} heads of {width} on edges", Case(ops.gsddmm, (small, "mul", spread[:6], weights[:6]))
    yield "dots of heads", Case(ops.gsddmm, (small, "dot", wide[:6], wide[9:]))
    yield "sums of heads", Case(ops.gsddmm, (small, "add", heads[:6], heads[9:]))
    ends = torch.randint(300, (2, 700), generator=random)
    yield (
        "short and empty rows",
        Case(ops.gspmm, (ops.Graph(*ends, 300, 900), "copy_lhs", "sum", torch.rand(300, 64, generator=random))),
    )
    for kind, g in {"plan": hub, "block": parity.block_graph(30, 4)}.items():
        for reduce, spoiler in (("sum", torch.inf), ("mean", torch.nan), ("max", torch.inf)):
            first_source = g._adjacency("dst").columns[:1].long()  # which is what an empty row's padding fetches
            spoilt = torch.rand(g.num_src, 7, generator=random).index_fill(0, first_source, spoiler)
            yield f"{spoiler} stays in its rows ({reduce}, {kind})", Case(ops.gspmm, (g, "copy_lhs", reduce, spoilt))
    long_tail, few = parity.hub_graph(40, 400, 4), torch.tensor([1])
    yield "a last hop for one hub", Case(ops.propagate, (long_tail, torch.rand(40, 7, generator=random), 2, few))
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
    common = "gspmm mul sum (bfloat16)", "gspmm div max", "gspmm with scalar nodes", "ties and NaN across programs"
    fewer = {name: cases[name] for name in (*common, "gsddmm sub e v", "fan-out -1", "fan-out 16")}
    fewer |= {case.name: case for case in parity.cases(parity.hub_graph(10, 130), 64) if "propagate" not in case.name}
    fewer["propagate"] = cases["propagate without the input (width 7)"]
    fewer["width 1100"] = next(x for x in parity.cases(parity.hub_graph(6, 9), 1100) if x.name == "gspmm mul sum")
    for name, case in fewer.items():
        yield f"{name}, plain", dict.fromkeys(shapes.BY_MODEL, ("plain",)), case


def cases_with_several_tasks():
    """For two cores. A program's stores overlap its fetches only from its second task on."""
    reductions = ("propagate half", "propagate all rows", "gspmm copy_lhs mean", "gspmm copy_lhs max", "gspmm mul sum")
    others = ("gsddmm dot", "pdist p=2", "sample_neighbors", "random_walk")
    for case in parity.cases(parity.hub_graph(520, 600, 8), 64):
        if case.name in reductions + others:
            yield f"{case.name} (several tasks)", {}, case
    for case in parity.cases(parity.block_graph(520, 2), 64):
        if case.name == "gspmm copy_lhs mean":
            yield f"{case.name} (several tasks, a block)", {}, case


def problems(device, cases):
    """Return each case's name -> what is wrong with its results on `device`, or None."""
    found = {}
    for name, order, case in cases:
        with shapes.trying(device, order):
            problem = selfcheck.first_problem([case], device)
        found[name] = problem and problem[1]
    return found


def interpreted_cases():
    """What `npu_sim` itself could get wrong: one small case of each operator, and its half types."""
    chosen = r"\((one edge|width 7)\)|^(gspmm mul|gsddmm|pdist).*\(b?float16\)"
    return [x for x in cases_in_every_shape() if not x[1] and re.search(chosen, x[0])]
