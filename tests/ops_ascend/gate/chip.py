"""Launches as a chip of Atlas A2 would get them: compiled by Huawei's compilers, and run from the final IR."""

import ast
import contextlib
import functools
import json
import os
import re
import subprocess
from pathlib import Path
from unittest import mock

import torch

from tests.ops_ascend.gate.cycles.model import CycleModel
from tests.ops_ascend.gate.ir.executor import execute, global_memory
from tests.ops_ascend.gate.ir.memory import TYPES, Fault
from tests.support import ROOT

ENVIRONMENT = Path(os.environ.get("GNN_ASCEND_COMPILER", ROOT / ".venv-ascend"))
OTHER_CHIPS = ("Ascend910_9382", "Ascend950PR_9579")  # of Atlas A3, and a 950
KINDS = {
    torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.int32: "i32", torch.int64: "i64",
}  # fmt: skip


def compilers():
    return sorted(ENVIRONMENT.glob("**/ascendnpuir/bin/bishengir-compile"))


def unreached(launched):
    """The functions in kernels/ that are not among those, and that none of them reaches."""
    sources = [ast.parse(path.read_text()) for path in (ROOT / "ops_ascend/backends/ascend/kernels").glob("*.py")]
    functions = {node.name: node for source in sources for node in source.body if isinstance(node, ast.FunctionDef)}
    reached = [name for name in functions if name in launched]
    for name in reached:
        called = {node.id for node in ast.walk(functions[name]) if isinstance(node, ast.Name)}
        reached += sorted(called & set(functions) - set(reached))
    return set(functions) - set(reached)


def _described(x):
    if not isinstance(x, torch.Tensor):
        return x
    return {"dtype": str(x.dtype).removeprefix("torch."), "misaligned": x.data_ptr() % 16}


def _array(x):
    """From its first element to the end of its allocation."""
    if not isinstance(x, torch.Tensor):
        return x
    raw = torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()).numpy()
    return raw.view(TYPES[KINDS[x.dtype]])[x.storage_offset() :]


def _memory(x):
    return global_memory(_array(x), KINDS[x.dtype]) if isinstance(x, torch.Tensor) else x


def _on_the_host(kernel, args):
    return (
        "kernels." + kernel.fn.__module__.rpartition(".")[2],
        kernel.fn.__name__,
        [getattr(x, "host", x) for x in args],
    )


class Chip:
    def __init__(self, folder):
        """Chips with the same `folder` share what they compile."""
        command = [ENVIRONMENT / "bin/python", Path(__file__).with_name("replay.py"), folder, *compilers()]
        environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
        # The compilers make many small allocations, and are a tenth faster if glibc keeps more memory at hand.
        environment["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=2000:glibc.malloc.top_pad=16777216"
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        self.variants = {}

    def _ask(self, module, name, args, constants, chip=None):
        launch = {"module": module, "kernel": name, "args": list(map(_described, args)), "constants": constants}
        print(json.dumps(launch | {"chip": chip}), file=self.process.stdin, flush=True)
        return launch, json.loads(self.process.stdout.readline())

    def lower_for(self, chip, launch):
        """Compile a recorded launch for another chip. Return its errors, and the cores that its final IR names."""
        _, variant = self._ask(*_on_the_host(launch.kernel, launch.args), launch.constants, chip)
        return {"errors": variant["errors"], "cores": re.findall(r'"VECTOR_CORE_COUNT", (\d+)', variant["ir"])}

    def compile(self, module, name, args, constants):
        launch, variant = self._ask(module, name, args, constants)
        pointers = [x for x in launch["args"] if not isinstance(x, int)]
        self.variants[variant["hash"]] = variant | {"kernel": name, "constants": constants, "pointers": pointers}
        return variant

    def _final_ir(self, module, name, args, constants):
        variant = self.compile(module, name, args, constants)
        if not variant["ir"]:
            raise Fault(f"{name} does not compile with {constants}: {variant['errors'][0][-600:]}")
        return variant["ir"]

    def run(self, module, name, programs, args, constants):
        execute(self._final_ir(module, name, args, constants), programs, [_memory(x) for x in args if x is not None])

    def price(self, module, name, programs, args, constants):
        arrays = [_array(x) for x in args if x is not None]
        return self.model.price(self._final_ir(module, name, args, constants), programs, arrays)

    def launch(self, kernel, programs, args, constants):
        """In the place of the simulated device's interpreter."""
        module, name, hosts = _on_the_host(kernel, args)
        self.run(module, name, programs, hosts, constants)

    @functools.cached_property
    def model(self):
        (library,) = ENVIRONMENT.glob("lib/*/site-packages/ascendnpuir/lib/meta_op.aiv.c220.bc")
        return CycleModel(library)

    @contextlib.contextmanager
    def pricing(self):
        """Gives a list of the cycles of each launch on the simulated device. Their results are constants."""
        from ops_ascend.backends.ascend.launch import Launch

        def launch(kernel, programs, args, constants):
            module, name, hosts = _on_the_host(kernel, args)
            cycles.append(self.price(module, name, programs, hosts, constants))
            Launch(kernel, None, hosts, constants).fill_results()

        cycles = []
        with mock.patch.object(torch.npu, "interpret", launch):
            yield cycles

    def close(self):
        self.process.communicate()
