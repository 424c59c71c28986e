"""Measure Python's time for a kernel launch on an NPU, beside that of an earlier commit, with the C launcher stubbed.

    python scripts/launch_cost.py [--baseline COMMIT]

The work is three hops of `propagate` on a graph of Gowalla's size, which is six launches. It takes our host code and
the real Python of triton-ascend, from the environment that `make compilers` sets up. The tensors are on the CPU, and
no kernel runs, so this is no timing of an NPU.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Callable
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
COMPILER_ENVIRONMENT = Path(os.environ.get("GNN_ASCEND_COMPILER", ROOT / ".venv-ascend"))
NODES, EDGES, WIDTH = 70_000, 1_600_000, 64
LAUNCHES = 6
TARGET = 0.25  # of the baseline's time
ROUNDS = 3  # in which the two trees take turns


def _load_triton_ascend(scratch: Path) -> None:
    """Import triton-ascend in the place of upstream Triton, with the driver that the compiler tests give it."""
    (packages,) = COMPILER_ENVIRONMENT.glob("lib/*/site-packages")
    (scratch / "triton").symlink_to(packages / "triton")
    sys.path[:0] = [str(scratch), str(ROOT / "tests/ops_ascend/gate")]
    sys.path.append(str(packages))  # for what it imports
    importlib.import_module("replay").install_driver(scratch / "cache")


def _best_microseconds(call: Callable[[], object]) -> float:
    """Return the least CPU time of a call, over several batches of calls."""
    batch_seconds = []
    for _ in range(20):
        start = time.thread_time()
        for _ in range(50):
            call()
        batch_seconds.append(time.thread_time() - start)
    return 1e6 * min(batch_seconds) / 50


def measure(scratch: Path) -> float:
    """Return the microseconds for each launch, in whichever tree `ops_ascend` is imported from."""
    import torch

    _load_triton_ascend(scratch)
    import ops_ascend as ops
    from ops_ascend import npu
    from ops_ascend.backends import choice, shapes

    cpu = torch.device("cpu")
    device_module = types.SimpleNamespace(device=contextlib.nullcontext, current_device=lambda: cpu.index)
    ranks = (NODES * torch.rand(2, EDGES, generator=torch.Generator().manual_seed(0)) ** 2).long()
    g = ops.Graph(ranks[0], ranks[1], NODES, NODES)
    x = torch.zeros(NODES, WIDTH, dtype=torch.bfloat16)  # so that no hop converts it, which would take the CPU's time
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(torch, "get_device_module", lambda _: device_module))
        stack.enter_context(mock.patch.object(npu, "vector_cores", lambda _: npu.SIMULATED_CORES))
        stack.enter_context(mock.patch.dict(sys.modules, torch_npu=types.SimpleNamespace(get_npu_format=lambda _: 2)))
        stack.enter_context(shapes.trying(cpu, shapes.BY_MODEL))
        if (Path(ops.__file__).parent / "verify/kernel_check.py").exists():  # a run has it on from start to end
            from ops_ascend.backends.interception import intercepting
            from ops_ascend.verify import kernel_check

            stack.enter_context(mock.patch.dict(kernel_check.COMPARISONS, reduce_messages=("rows", lambda *_: None)))
            stack.enter_context(intercepting(kernel_check.KernelCheck(cpu, print)))

        backend = choice.load("ascend")
        matrix = importlib.import_module("ops_ascend.operators.convolution")._matrix(g)
        hops = ops.backends.Hops(3, False, torch.bfloat16)
        backend.propagate(matrix, x, hops, None, None)  # which plans and compiles
        if len(matrix.adjacency.derived("plan", list)) * hops.layers != LAUNCHES:
            raise SystemExit(f"the graph's plan no longer gives {LAUNCHES} launches")
        return _best_microseconds(lambda: backend.propagate(matrix, x, hops, None, None)) / LAUNCHES


def _measure_in(tree: Path) -> float:
    """Run `measure` in a new process, on the package in the folder `tree`."""
    environment = {**os.environ, "PYTHONPATH": str(tree)}
    command = [sys.executable, __file__, "--measure"]
    output = subprocess.run(command, cwd=tree, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return float(output.split()[-1])


def main() -> int:
    """Print both times and their ratio. Return 1 if the ratio misses the target, and else 0."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", default="b6e1768", help="the commit to compare with")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.measure:
            print(measure(Path(scratch)))
            return 0
        archive = subprocess.check_output(["git", "archive", options.baseline, "ops_ascend"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        rounds = [(_measure_in(Path(scratch)), _measure_in(ROOT)) for _ in range(ROUNDS)]
    before, now = (min(times) for times in zip(*rounds, strict=True))
    print(f"Python's time for a launch: {now:.1f} µs, and {before:.1f} µs at {options.baseline}")
    print(f"Ratio {now / before:.2f}; the target is at most {TARGET}")
    return int(now / before > TARGET)


if __name__ == "__main__":
    sys.exit(main())
