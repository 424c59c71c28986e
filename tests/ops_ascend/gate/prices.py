"""What the compiled kernels cost in modelled cycles, beside DGL-Ascend's sum. These are a model, not times.

python -m tests.ops_ascend.gate.prices stores them as the gate's limits, and prints the tables of
docs/internals/cycle-model.md. Gowalla comes from GNN_ASCEND_DATA.
"""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
import torch

import ops_ascend as ops
from ops_ascend import simulator
from ops_ascend.backends import shapes
from ops_ascend.npu import SIMULATED_CORES
from tests.ops_ascend.gate.chip import Chip
from tests.ops_ascend.gate.cycles.model import GUESSES, PEER_GUESSES
from tests.support import need_data

LIMITS = Path(__file__).with_name("prices.json")
WIDTHS = (16, 48, 64, 128, 256)
PEER = "DGL-Ascend's sum"
MIDDLE, MIDDLE_PEER = list(GUESSES).index("middle"), list(PEER_GUESSES).index("middle")
IN_THE_PLAIN_SHAPE = ("Sum", "Dot on edges", "`pdist`, both ways, a pair", "Sampling 10, a pick", "Walks, a step")


def gowalla():
    lines = [np.array(line.split(), int) for line in (need_data("gowalla") / "train.txt").read_text().splitlines()]
    users = np.concatenate([np.full(len(line) - 1, line[0]) for line in lines])
    items = np.concatenate([line[1:] for line in lines]) + len(lines)
    return ops.Graph(np.r_[items, users], np.r_[users, items])


def heavy_hubs():
    """50,000 nodes and a million edges, 7% of them into one node."""
    random = np.random.default_rng(0)
    src, dst = random.permutation(50_000)[(50_000 * random.random((2, 1_000_000)) ** 4).astype(int)]
    return ops.Graph(src, dst, 50_000, 50_000)


def _x(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="npu")


def sums(g):
    """The work that has a target beside DGL-Ascend's plain sum: its name -> its call at a width."""
    n, e = g.num_src, g.num_edges
    return {
        "Sum": lambda w: ops.gspmm(g, "copy_lhs", "sum", _x(n, w)),
        "Mean": lambda w: ops.gspmm(g, "copy_lhs", "mean", _x(n, w)),
        "Weighted sum": lambda w: ops.gspmm(g, "mul", "sum", _x(n, w), _x(e, 1)),
        "A hop": lambda w: ops.propagate(g, _x(n, w), 1),
    }


def others(host):
    """The rest: its name -> its widths, the number of its units, and its call."""
    g, n, e = host.to("npu"), host.num_src, host.num_edges
    random = torch.Generator().manual_seed(0)
    seeds, batch = (
        torch.randperm(n, generator=random)[:8192],
        host.edges()[1][torch.randint(e, (1024,), generator=random)],
    )
    block = ops.sample_blocks(host, seeds, [10])[0][0].to("npu")
    backward = ops.backends.load("ascend").spmm
    lengths = host.in_degrees()[:8192]
    elements = int(lengths.sum())

    def pdist_both_ways(width):
        ops.pdist(_x(512, width).requires_grad_()).sum().backward()

    return {
        "Sum of bf16": ((64, 256), e, lambda w: ops.gspmm(g, "copy_lhs", "sum", _x(n, w, dtype=torch.bfloat16))),
        "Weighted sum, 4 heads": ((48, 64), e, lambda w: ops.gspmm(g, "mul", "sum", _x(n, 4, w // 4), _x(e, 4, 1))),
        "Weighted sum of scalars": ((1,), e, lambda w: ops.gspmm(g, "mul", "sum", _x(n, w), _x(e, w))),
        "Max": ((64, 256), e, lambda w: ops.gspmm(g, "copy_lhs", "max", _x(n, w))),
        "Sum with log-softmax": ((7, 48), e, lambda w: ops.aggregate_log_softmax(g, _x(n, w), _x(w))),
        "A last hop for 1,024 rows": ((64,), e, lambda w: ops.propagate(g, _x(n, w), 1, batch.to("npu"))),
        "Mean on a block, fan-out 10": (
            (64, 256), block.num_edges, lambda w: ops.gspmm(block, "copy_lhs", "mean", _x(block.num_src, w)),
        ),
        "Its gradient": (
            (64,), block.num_edges,
            lambda w: backward(block._adjacency("src"), "copy_lhs", _x(block.num_dst, 1, w), None, False),
        ),
        "Sum of segments": ((64,), elements, lambda w: ops.segment_reduce(lengths, _x(elements, w))),
        "Dot on edges": ((48, 64, 256), e, lambda w: ops.gsddmm(g, "dot", _x(n, w), _x(n, w))),
        "Sum of the ends' scalars": ((1, 8), e, lambda w: ops.gsddmm(g, "add", _x(n, w), _x(n, w))),
        "Edge softmax": ((1, 8), e, lambda w: ops.edge_softmax(g, _x(e, w))),
        "`pdist`, both ways, a pair": ((64,), 512 * 511 // 2, pdist_both_ways),
        "Sampling 10, a pick": ((1,), block.num_edges, lambda _: ops.sample_neighbors(g, seeds.to("npu"), 10)),
        "By weight": ((1,), block.num_edges, lambda _: ops.sample_neighbors(g, seeds.to("npu"), 10, 0, torch.ones(e))),
        "Walks, a step": ((1,), len(seeds), lambda _: ops.random_walk(g, seeds.to("npu"), 1)),
    }  # fmt: skip


def price(chip, call, width, units):
    """The cycles for each unit under each guess, summed over the cores as if all were as slow as the slowest."""
    with chip.pricing() as cycles:
        call(width)
    return (np.sum(cycles, 0) * SIMULATED_CORES / units).round(1).tolist()


def price_of_peer(chip, degrees, width):
    """The same for each edge of DGL-Ascend's sum: a list like ours for each guess at its scalar work."""
    cycles = [chip.model.dgl_ascend_sum(degrees, width, SIMULATED_CORES, guess) for guess in PEER_GUESSES.values()]
    return (np.array(cycles) * SIMULATED_CORES / degrees.sum()).round(1).tolist()


def measure(chip):
    """A graph's name, or "Other work" or "The plain shape" -> work -> width -> its price."""
    graphs, found = {"Gowalla": gowalla(), "Heavy hubs": heavy_hubs()}, {}
    for title, host in graphs.items():
        edges, degrees = host.num_edges, host.in_degrees().numpy()
        found[title] = {PEER: {str(width): price_of_peer(chip, degrees, width) for width in WIDTHS}}
        for name, call in sums(host.to("npu")).items():
            found[title][name] = {str(width): price(chip, call, width, edges) for width in WIDTHS}
    host = graphs["Gowalla"]
    work = others(host)
    found["Other work"] = {
        name: {str(width): price(chip, call, width, units) for width in widths}
        for name, (widths, units, call) in work.items()
    }
    work["Sum"] = WIDTHS, host.num_edges, sums(host.to("npu"))["Sum"]
    found["The plain shape"] = {}
    with shapes.trying(simulator.enable(), dict.fromkeys(shapes.BY_MODEL, ("plain",))):
        for name in IN_THE_PLAIN_SHAPE:
            widths, units, call = work[name]
            width = 64 if 64 in widths else widths[0]
            found["The plain shape"][name] = {str(width): price(chip, call, width, units)}
    return found


def _row(*cells):
    return f"| {' | '.join(cells)} |"


def _with_range(values, form):
    """The value under the middle guesses, and the lowest and the highest under any."""
    values = np.array(values)
    middle = values[MIDDLE] if values.ndim == 1 else values[MIDDLE_PEER, MIDDLE]
    return f"{middle:{form}} ({values.min():{form}} to {values.max():{form}})"


def tables(prices):
    """The manual's two: the sums beside the peer, and the other work."""
    first = [_row("Graph", "Work", *(f"Width {width}" for width in WIDTHS)), "|---" * (2 + len(WIDTHS)) + "|"]
    for title in ("Gowalla", "Heavy hubs"):
        peer = prices[title][PEER]
        first.append(_row(title, f"{PEER}, cycles an edge", *(_with_range(x, ".0f") for x in peer.values())))
        for name, by_width in list(prices[title].items())[1:]:
            first.append(_row("", name, *(_with_range(np.divide(peer[w], x), ".2f") for w, x in by_width.items())))
    second = [_row("Work", "Width: cycles", "In the plain shape"), "|---|---|---|"]
    for name, by_width in {"Sum": {"64": prices["Gowalla"]["Sum"]["64"]}, **prices["Other work"]}.items():
        both = by_width, prices["The plain shape"].get(name, {})
        second.append(_row(name, *("; ".join(f"{w}: {_with_range(x, '.0f')}" for w, x in y.items()) for y in both)))
    return "\n".join(first), "\n".join(second)


def main():
    simulator.enable()
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Chip(folder)) as chip:
        store(measure(chip))


def store(found):
    groups = (
        f' "{title}": {{\n' + ",\n".join(f'  "{name}": {json.dumps(x)}' for name, x in group.items()) + "\n }"
        for title, group in found.items()
    )
    LIMITS.write_text("{\n" + ",\n".join(groups) + "\n}\n")
    print(*tables(found), sep="\n\n")


if __name__ == "__main__":
    main()
