"""What the compiled kernels do for each edge, on a graph with Gowalla's degrees. These are counts, not times.

python -m tests.ops_ascend.gate.counts prints the table of docs/ascend.md. With `write`, it also sets the gate's limits.
"""

import contextlib
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import ops_ascend as ops
from ops_ascend import simulator
from ops_ascend.backends import shapes
from tests.ops_ascend.gate.chip import Chip

LIMITS = Path(__file__).with_name("counts.json")
WIDTHS = (16, 64, 100, 256)
COUNTED = ("round trips", "fetches", "stores", "scalar loads")
# The middles of 128 equal shares of Gowalla's users and items, by their training pairs: degree -> shares.
SHARES = {
    5: 1, 6: 2, 7: 4, 8: 13, 9: 11, 10: 11, 11: 8, 12: 9, 13: 6, 14: 5, 15: 5, 16: 5, 17: 3, 18: 3, 19: 2, 20: 3,
    21: 2, 22: 2, 23: 2, 24: 2, 25: 1, 26: 2, 27: 1, 28: 2, 29: 1, 30: 1, 32: 2, 34: 1, 35: 1, 36: 1, 38: 1, 40: 1,
    41: 1, 44: 1, 46: 1, 48: 1, 52: 1, 56: 1, 60: 1, 65: 1, 72: 1, 82: 1, 94: 1, 114: 1, 148: 1, 245: 1,
}  # fmt: skip
DEGREES = np.repeat(list(SHARES), list(SHARES.values()))
PROGRAMS = 2  # a real program has thousands of edges, so its first and last wait must not dominate here


def sample_graph():
    random, nodes = np.random.default_rng(0), len(DEGREES)
    dst = random.permutation(np.repeat(random.permutation(nodes), DEGREES))
    return ops.Graph(random.permutation(dst), dst, nodes, nodes)


def works(g):
    """Each row of the table: its family, its widths, and for a width the call and the number of its units."""
    n, e, nodes = g.num_src, g.num_edges, torch.arange(g.num_src).to(g.device)

    def x(*shape, dtype=torch.float32):
        return torch.rand(shape).to(g.device, dtype)

    def skip_gram(width):
        return ops.skip_gram(nodes.view(-1, 16), n, width, window=2, negatives=2)

    def pdist_both_ways(width):
        ops.pdist(x(n, width).requires_grad_()).sum().backward()

    return {
        "Sum": ("rows", WIDTHS, e, lambda w: ops.gspmm(g, "copy_lhs", "sum", x(n, w))),
        "Mean": ("rows", WIDTHS, e, lambda w: ops.gspmm(g, "copy_lhs", "mean", x(n, w))),
        "Sum of bf16": ("rows", (64,), e, lambda w: ops.gspmm(g, "copy_lhs", "sum", x(n, w, dtype=torch.bfloat16))),
        "Weighted sum": ("rows", WIDTHS, e, lambda w: ops.gspmm(g, "mul", "sum", x(n, w), x(e, 1))),
        "Weighted sum, 4 heads": ("rows", WIDTHS, e, lambda w: ops.gspmm(g, "mul", "sum", x(n, 4, w // 4), x(e, 4, 1))),
        "A hop of `propagate`": ("rows", WIDTHS, e, lambda w: ops.propagate(g, x(n, w), 1)),
        "Max": ("rows", WIDTHS, e, lambda w: ops.gspmm(g, "copy_lhs", "max", x(n, w))),
        "Weighted sum at width 1": ("rows", (1,), e, lambda w: ops.gspmm(g, "mul", "sum", x(n, w), x(e, w))),
        "Dot on edges": ("edges", WIDTHS, e, lambda w: ops.gsddmm(g, "dot", x(n, w), x(n, w))),
        "Sum of the ends at width 1": ("edges", (1,), e, lambda w: ops.gsddmm(g, "add", x(n, w), x(n, w))),
        "Edge softmax": ("edges", (1,), e, lambda w: ops.edge_softmax(g, x(e, w))),
        "`pdist`, both ways, per pair": ("pdist", (64,), n * (n - 1) // 2, pdist_both_ways),
        "Skip-gram, per token": ("edges", (64,), n, skip_gram),
        "Sampling 10, per pick": (
            "sampling",
            (1,),
            np.minimum(DEGREES, 10).sum(),
            lambda _: ops.sample_neighbors(g, nodes, 10),
        ),
        "Walks, per step": ("sampling", (1,), 2 * n, lambda _: ops.random_walk(g, nodes, 2)),
    }


def measure(chip, device, others=False):
    """Work -> shape -> width -> its counts. With `others`, also for the shapes that are not the default."""
    found = {}
    for name, (family, widths, units, call) in works(sample_graph().to(device)).items():
        for shape in shapes.BY_COUNT[family][: None if others else 1]:
            chosen = {kind: (shape, "plain") for kind, names in shapes.BY_COUNT.items() if shape in names}
            for width in widths:
                chip.counts.clear()
                with shapes.trying(device, chosen), few_programs():
                    call(width)
                counts = [round(chip.counts[kind] / units, 3) for kind in COUNTED]
                found.setdefault(name, {}).setdefault(shape, {})[str(width)] = counts
    return found


def few_programs():
    from ops_ascend.backends.ascend import launch

    return mock.patch.object(launch, "_most_programs", lambda _: PROGRAMS)


def main():
    device = simulator.enable()
    with contextlib.closing(Chip()) as chip:
        torch.npu.interpret = chip.launch
        found = measure(chip, device, others=True)
    if sys.argv[1:] == ["write"]:
        LIMITS.write_text(
            "{\n" + ",\n".join(f' "{name}": {json.dumps(x["tiles"])}' for name, x in found.items()) + "\n}\n"
        )
    print(
        "| Work | Round trips | DMAs in | DMAs out | Scalar loads | Round trips: `unrolled` | `plain` |\n"
        + "|---" * 7
        + "|"
    )
    for name, by_shape in found.items():
        worst = {shape: np.max(list(by_width.values()), 0) for shape, by_width in by_shape.items()}
        others = [f"{worst[shape][0]:.2f}" if shape in worst else "" for shape in ("unrolled", "plain")]
        print(
            f"| {name} | {worst['tiles'][0]:.3f} | {' | '.join([*(f'{x:.2f}' for x in worst['tiles'][1:]), *others])} |"
        )


if __name__ == "__main__":
    main()
