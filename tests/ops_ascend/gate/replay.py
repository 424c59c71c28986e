"""Take launches through triton-ascend's JIT and Huawei's compiler, for a 910B, with no device.

This runs in the compiler's own environment, which has no torch. It answers each line of JSON with one:

    python replay.py COMPILER...
"""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WORK = tempfile.TemporaryDirectory()
os.environ["TRITON_CACHE_DIR"] = WORK.name  # what it caches here is no real binary
os.environ.pop("TRITON_INTERPRET", None)

import triton  # noqa: E402
from triton.backends import backends  # noqa: E402
from triton.backends.ascend import compiler, driver  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402

CHIP = "Ascend910B3"
SWITCHES = "auto-multi-buffer", "auto-bind-sub-block", "hfusion-compile", "hivm-compile", "triton-kernel-compile"
FOLDERS = {
    "kernels": Path(__file__).parents[3] / "ops_ascend/backends/ascend/kernels",
    "gate": Path(__file__).parent,
}
WIDE_INTEGERS = r"tensor<(?:\d+x)+i(?:16|32|64)>"


class Driver:
    """The few answers that the JIT needs from a device. It writes the launcher's source, which checks signatures."""

    def __init__(self):
        self.utils = self

    def launcher_cls(self, source, metadata):
        def by_position(named):
            return {source.fn.arg_names.index(name): value for name, value in named.items()}

        driver.generate_npu_wrapper_src(by_position(source.constants), by_position(source.signature), metadata)
        return lambda *_: None

    def get_current_target(self):
        return GPUTarget("npu", CHIP, 0)

    def get_current_device(self):
        return 0

    def get_current_stream(self, _):
        return 0

    def get_aicore_num(self):
        return 20

    def get_aivector_core_num(self):
        return 40

    def get_device_properties(self, _):
        return {"max_shared_mem": 1, "num_vectorcore": 40}

    def load_binary(self, *_):
        return 1, 1, 0, 0


def keep_linalg(linalg, metadata, _):
    """Stands where the JIT would call the compiler, so that each version of it can be run on the same input."""
    return compiler._parse_linalg_metadata(linalg, metadata)[0].encode()


def lower(linalg, executable):
    """Errors, scalar-loop warnings and the final IR. hivmc ships only with CANN, so the exit code says nothing."""
    modern = "1.0.0" not in executable
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.mlir").write_bytes(linalg)
        flags = [f"--target={CHIP}", *(f"--enable-{name}=true" for name in SWITCHES), *["--save-temps=ir"] * modern]
        command = [executable, "kernel.mlir", *flags, "--mlir-disable-threading", "-o", "kernel"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        log = done.stdout + done.stderr
        final = Path(folder, "ir/module.hivm.opt.mlir")
        text = final.read_text() if final.exists() else ""
    finished = text if modern else log.count("Cannot find hivmc") > 1
    errors = [line for line in log.splitlines() if "error:" in line and "hivmc" not in line]
    if not finished and not errors:
        errors = [f"no final IR: {log[-2000:]}"]
    return errors, re.findall(r"warning: (?:Op )?'?([\w.]+)'? will execute by scalar", log), text


def hazards(kernel):
    """What the interpreter gets right and a 910B may not. docs/internals/kernels.md explains each."""
    linalg, triton_ir = kernel.asm["ttadapter"], kernel.asm["ttir"]
    found = {
        "unsigned vector": re.search(rf"arith\.(?:shr|max|min|ext)ui .*: {WIDE_INTEGERS}", linalg),
        "int32 vector division": re.search(r"arith\.divsi .*: tensor<(?:\d+x)+i32>", linalg),
        # A store whose mask is no range is lowered to a load, a blend and a store, so it shows up here too.
        "reads what it writes": 2 in kernel.metadata.tensor_kinds,
        "atomic": "tt.atomic" in triton_ir,
    }
    return [name for name, hit in found.items() if hit]


def argument(recorded):
    if isinstance(recorded, dict):
        return types.SimpleNamespace(dtype=recorded["dtype"], data_ptr=lambda: 512 + recorded["misaligned"])
    return recorded


def answer(launch, executables, known):
    function = getattr(importlib.import_module(launch["module"]), launch["kernel"])
    try:
        kernel = function[(1,)](*map(argument, launch["args"]), **launch["constants"])
    except Exception as error:
        return {"hash": repr(launch), "errors": [f"{error}\n{error.__cause__}"], "scalar": [], "hazards": [], "ir": ""}
    if kernel.hash not in known:
        with ThreadPoolExecutor() as pool:
            errors, scalar, texts = zip(
                *pool.map(lambda path: lower(kernel.asm["npubin"], path), executables), strict=True
            )
        errors = [f"{path}: {error}" for path, found in zip(executables, errors, strict=True) for error in found]
        known[kernel.hash] = {
            "errors": errors,
            "scalar": sum(scalar, []),
            "hazards": hazards(kernel),
            "ir": "".join(texts),
        }
    return {"hash": kernel.hash, **known[kernel.hash]}


def main(*executables):
    for name, folder in FOLDERS.items():
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
    backends["ascend"].compiler.add_stages.__globals__["linalg_to_bin_enable_npu_compile_A2_A3"] = keep_linalg
    driver.NPUUtils = Driver
    triton.runtime.driver.set_active(Driver())
    answers, known = os.fdopen(os.dup(1), "w"), {}
    os.dup2(2, 1)  # whatever the compilers print
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line), executables, known)), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
