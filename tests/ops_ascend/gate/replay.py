"""Take launches through triton-ascend's JIT and Huawei's compiler, for an Atlas A2, with no device.

This runs in the compiler's own environment, which has no torch. It answers each line of JSON with one:

    python replay.py FOLDER COMPILER...

Processes with the same FOLDER share what they compile.
"""

import contextlib
import functools
import gc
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

import triton
from triton.backends import backends
from triton.backends.ascend import compiler, driver
from triton.backends.compiler import GPUTarget
from triton.compiler import code_generator

CHIP = "Ascend910B3"
SWITCHES = "auto-multi-buffer", "auto-bind-sub-block", "hfusion-compile", "hivm-compile", "triton-kernel-compile"
HOST_CODE = Path(__file__).parents[3] / "ops_ascend/backends/ascend"
FOLDERS = {"kernels": HOST_CODE / "kernels", "host_code": HOST_CODE, "gate": Path(__file__).parent}
WIDE_INTEGERS = r"tensor<(?:\d+x)+i(?:16|32|64)>"


class Driver:
    """The few answers that the JIT needs from a device. It writes the launcher's source, which checks signatures."""

    last_launch = None  # all that the C launcher would have got

    def __init__(self):
        self.utils = self

    def launcher_cls(self, source, metadata):
        def by_position(named):
            return {source.fn.arg_names.index(name): value for name, value in named.items()}

        def launcher(*args):
            Driver.last_launch = args

        driver.generate_npu_wrapper_src(by_position(source.constants), by_position(source.signature), metadata)
        return launcher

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


def install_driver(cache):
    """Let the JIT work with no device. What it stores in the folder `cache` is no real binary."""
    os.environ["TRITON_CACHE_DIR"] = str(cache)
    backends["ascend"].compiler.add_stages.__globals__["linalg_to_bin_enable_npu_compile_A2_A3"] = keep_linalg
    driver.NPUUtils = Driver
    triton.runtime.driver.set_active(Driver())


def lower(linalg, executable, chip=CHIP):
    """Errors, scalar-loop warnings and the final IR. hivmc ships only with CANN, so the exit code says nothing."""
    modern = "1.0.0" not in executable
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.mlir").write_bytes(linalg)
        # The 950 has a compiler of its own, beside this one. If its last stage fails, it tries again with fewer
        # optimisations. So that stage gets a stand-in which succeeds.
        Path(folder, "hivmc-a5").symlink_to("/bin/true")
        path = os.pathsep.join([folder, os.path.dirname(executable), os.environ["PATH"]])
        flags = [f"--target={chip}", *(f"--enable-{name}=true" for name in SWITCHES), *["--save-temps=ir"] * modern]
        command = [executable, "kernel.mlir", *flags, "--mlir-disable-threading", "-o", "kernel"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env={**os.environ, "PATH": path})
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


def lowered(kernel, chip, executables, folder):
    """What the compilers make of a kernel. It is read from `folder` if a process has stored it there."""
    stored = folder / f"{kernel.hash}-{chip}.json"
    if stored.exists():
        return json.loads(stored.read_text())
    if chip != CHIP:
        executables = [path for path in executables if "1.0.0" not in path]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda path: lower(kernel.asm["npubin"], path, chip), executables))
    errors, scalar, texts = zip(*results, strict=True)
    result = {
        "errors": [f"{path}: {error}" for path, found in zip(executables, errors, strict=True) for error in found],
        "scalar": sum(scalar, []),
        "hazards": hazards(kernel),
        "ir": "".join(texts),
    }
    unfinished = stored.with_suffix(f".{os.getpid()}")
    unfinished.write_text(json.dumps(result))
    unfinished.replace(stored)
    return result


def answer(launch, executables, folder):
    function = getattr(importlib.import_module(launch["module"]), launch["kernel"])
    args = list(map(argument, launch["args"]))
    try:
        kernel = function[(7,)](*args, **launch["constants"])
    except Exception as error:
        return {"hash": repr(launch), "errors": [f"{error}\n{error.__cause__}"], "scalar": [], "hazards": [], "ir": ""}
    by_the_jit, Driver.last_launch = Driver.last_launch, None
    direct_call = importlib.import_module("host_code.direct_call")
    direct_call.compile_for_direct_calls(function, args, launch["constants"])(7, args)
    result = lowered(kernel, launch["chip"] or CHIP, executables, folder)
    return {"hash": kernel.hash, "direct call is the same": Driver.last_launch == by_the_jit, **result}


def main(folder, *executables):
    for name, path in FOLDERS.items():
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(path)]
    install_driver(Path(folder, "triton"))
    # The JIT would read and tokenise a helper's source anew for each call of it.
    code_generator.get_jit_fn_file_line = functools.cache(code_generator.get_jit_fn_file_line)
    # And it would set up filters of warnings at each node of the source.
    code_generator.warnings = types.SimpleNamespace(catch_warnings=contextlib.nullcontext, simplefilter=lambda *_: None)
    gc.freeze()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the compilers print
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line), executables, Path(folder))), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
