"""Compile the kernels for NVIDIA GPUs with upstream Triton, and no GPU. Its driver is process-wide, hence a script.

python -m tests.ops_ascend.gate.cubins REPORT.json

The host code runs on CPU tensors with CUDA's sizes, in a dry run that gives its launches.
"""

import functools
import gc
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from ops_ascend import parity
from ops_ascend.backends import choice, shapes

ARCHITECTURES = (80, 90)
CPU = torch.device("cpu")
VARIANTS = shapes.candidates(torch.device("cuda"))
# Cases that between them launch each of a family's kernels, in whichever variant.
CASES = {
    "rows": ("aggregate",),
    "edges": ("gsddmm dot",),
    "pdist": ("pdist p=2",),
    "sampling": ("sample_neighbors", "sample_neighbors weighted", "random_walk"),
}
# In the preferred variants, the other branches of the kernels, with the width and the type of each.
OTHER_BRANCHES = {
    "propagate half": (64, torch.float32),
    "gspmm copy_lhs max": (100, torch.float16),
    "gspmm copy_lhs mean": (1, torch.bfloat16),
    "gspmm mul sum, 2 heads": (16, torch.float64),
    "aggregate_log_softmax": (7, torch.float32),
}


class Driver:
    """The few answers that the JIT needs from a GPU. Each architecture is a device of its own."""

    def __init__(self, architecture):
        self.architecture = architecture
        self.utils = self
        self.last_launch = None  # all that the C launcher would have got

    def launcher_cls(self, source, metadata):
        return lambda *args: setattr(self, "last_launch", args)

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self.architecture, 32)

    def get_current_device(self):
        return self.architecture

    def get_current_stream(self, _):
        return 0

    def get_device_properties(self, _):
        return {"max_shared_mem": 48 * 1024}  # what every GPU gives without being asked for more

    def load_binary(self, *_):
        return None, 1, 0, 0, 1024


def launches_by_variant():
    """Return "family: variant" -> its launches, without those that an earlier variant has."""
    from ops_ascend.backends.ascend import building, sizes

    graph = parity.hub_graph(10, 130)
    cases = {case.name: case for case in parity.cases(graph, 64)}
    others = [
        next(case for case in parity.cases(graph, *arguments) if case.name == name)
        for name, arguments in OTHER_BRANCHES.items()
    ]
    choice._BACKEND_OF_DEVICE["cpu"] = "ascend"
    sizes.is_gpu = lambda _: True
    shapes._orders[CPU] = VARIANTS

    def unbuilt(chosen):
        launches = building.unbuilt([case.on(CPU) for case in chosen])
        building.built.update({launch.specialisation(): None for launch in launches})
        return launches

    launches = {}
    for family, variants in VARIANTS.items():
        for variant in variants:
            with shapes.trying(CPU, {family: (variant, "plain")}):
                launches[f"{family}: {variant}"] = unbuilt([cases[name] for name in CASES[family]])
    launches["other branches"] = unbuilt(others)
    return launches


def compiled(launch, driver, folder):
    """Compile a launch to a cubin, and say how it turned out."""
    import triton

    from ops_ascend.backends.ascend.direct_call import compile_for_direct_calls

    kernel = launch.kernel[(7,)](*launch.args, **launch.constants)
    by_the_jit, driver.last_launch = driver.last_launch, None
    compile_for_direct_calls(launch.kernel, launch.args, launch.constants)(7, launch.args)
    # The first six are the grid, the stream, the function and its metadata. Three hooks follow.
    pairs = zip(by_the_jit[:6] + by_the_jit[9:], driver.last_launch[:6] + driver.last_launch[9:], strict=True)

    cubin = Path(folder, "kernel.cubin")
    cubin.write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin]
    usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {
        "kernel": launch.kernel.fn.__name__,
        "target": re.search(r"\.target (sm_\d+)", kernel.asm["ptx"])[1],
        "spilled bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
        "direct call is the same": all(a is b or a == b for a, b in pairs),
    }


def main(report):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("TRITON_INTERPRET", None)
        os.environ |= {"TRITON_CACHE_DIR": folder, "TRITON_DISABLE_LINE_INFO": "1"}
        import triton

        launches = launches_by_variant()
        gc.freeze()
        results = {}
        for architecture in ARCHITECTURES:
            driver = Driver(architecture)
            triton.runtime.driver.set_active(driver)
            compile_one = functools.partial(compiled, driver=driver, folder=folder)
            results[f"sm_{architecture}"] = {name: list(map(compile_one, some)) for name, some in launches.items()}
    gc.unfreeze()  # or Triton would report leaks at the exit
    Path(report).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
