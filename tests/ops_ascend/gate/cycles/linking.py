"""From a kernel's final IR to machine code for this host, which runs its control flow against `clocks.c`.

The IR calls the 910B's library, which `ascendnpu-ir` ships as bitcode. Stock LLVM inlines and optimises the two.
Then each instruction of the chip becomes a call that charges for it, and so does each run of scalar instructions.
"""

import itertools
import re
import subprocess

from tests.ops_ascend.gate.ir.memory import UNIFIED_BUFFER

TOOLS = "mlir-opt-19", "mlir-translate-19", "llvm-link-19", "opt-19", "llc-19", "gcc"
PIPES = {"S": 0, "V": 1, "MTE2": 4, "MTE3": 5, "ALL": 6}
LOWERING = (
    "expand-strided-metadata,lower-affine,convert-scf-to-cf,convert-math-to-llvm,convert-arith-to-llvm,"
    "finalize-memref-to-llvm,convert-func-to-llvm,convert-cf-to-llvm,reconcile-unrealized-casts"
)
# A vector instruction's cycles to start, for each repeat, and to drain: figures of pto-isa's cost model for the A2.
VECTOR_CYCLES = {
    "MOVEV|VCOPY": (11, 1, 13),
    "VMULS|VADDS": (11, 1, 15),
    "VBRCB": (0, 0, 18),
    "VSEL": (13, 2, 14),
    "VCMPVS": (6, 2, 0),
    "VCMPV": (14, 2, 22),
    "VDIV": (11, 4, 19),
    "VCADD|VCMAX|VCMIN": (14, 7, 32),
    "V": (10, 2, 14),
}
# The chip's other instructions -> the function of clocks.c, and the arguments that it takes.
HOOKS = {
    r"MOV\.OUT\.TO\.UB\.ALIGN": ("fetch", slice(3)),
    r"MOV\.UB\.TO\.OUT\.ALIGN": ("store", slice(2, 3)),
    r"MOV\.UB\.TO\.UB": ("copy_within", slice(2, 3)),
    r"SET\.FLAG|set_flag": ("set_flag", slice(3)),
    r"WAIT\.FLAG|wait_flag": ("wait_flag", slice(3)),
    r"BARRIER|pipe_barrier": ("barrier", slice(1)),
    r"get_block_idx": ("program_number", slice(0)),
    r"GET\.CTRL": ("get_control", slice(0)),
    r"SET\.CTRL": ("set_control", slice(1)),
    r"SBITSET0": ("clear_bit", slice(2)),
    r"SBITSET1": ("set_bit", slice(2)),
    r"GET\.MAX\.MIN\.CNT": ("no_value", slice(0)),
    r"MOVEMASK": ("set_mask", slice(2)),
}
SCALAR_ONLY = r"SET\.MOV\.PAD|SET\.CMPMASK|MOVEVA|DCCI|TRAP"
COSTS_NOTHING = re.compile(
    r"= (phi|[sz]ext|trunc|bitcast|inttoptr|ptrtoint|alloca|freeze) |^  br label|@llvm\.(lifetime|assume)"
)


def _plain_mlir(ir, buffer_address):
    """The same in MLIR's own dialects. Buffers are views of one memory, and pipes are steered by calls."""
    numbers = itertools.count()

    def steer(found):
        values = [str(PIPES[pipe]) for pipe in re.findall(r"PIPE_(\w+)", found[2])]
        values += re.findall(r"(?<=EVENT_ID)\d|%\w+", found[2])
        names = [x if x[0] == "%" else f"%event{next(numbers)}" for x in values]
        lines = [f"{name} = arith.constant {x} : i64" for name, x in zip(names, values, strict=True) if name != x]
        kinds = ", ".join(["i64"] * len(names))
        return "\n".join([*lines, f"func.call @chip.{found[1]}({', '.join(names)}) : ({kinds}) -> ()"])

    def view(result, place, kind):
        whole = f"memref<{UNIFIED_BUFFER}xi8, 6>"
        return (
            f"{place}_in = func.call @unified_buffer() : () -> {whole}\n"
            f"{result} = memref.view {place}_in[{place}][] : {whole} to {kind}"
        )

    def at_an_address(found):
        (result, address, kind), place = found.groups(), f"%place{next(numbers)}"
        return f"{place} = arith.index_cast {address} : i64 to index\n" + view(result, place, kind)

    def as_another_type(found):
        (result, source, source_kind, kind), place = found.groups(), f"%place{next(numbers)}"
        return (
            f"{place}_at = memref.extract_aligned_pointer_as_index {source} : {source_kind} -> index\n"
            f"{place}_of = arith.constant {buffer_address} : index\n"
            f"{place} = arith.subi {place}_at, {place}_of : index\n" + view(result, place, kind)
        )

    def one_row(found):
        """ItemFilter MLIR will not drop an axis of one element from rows of unknown length."""
        (result, source, kind, element, space, target), name = found.groups(), f"%parts{next(numbers)}"
        base, offset = f"memref<{element}, {space}>", f"{name}#1" if "offset" in target else 0
        return (
            f"{name}:6 = memref.extract_strided_metadata {source} : {kind} -> {base}{', index' * 5}\n{result} = "
            f"memref.reinterpret_cast {name}#0 to offset: [{offset}], sizes: [{name}#3], strides: [1]"
            f" : {base} to {target}"
        )

    ir = ir.replace("#hivm.address_space<gm>", "1").replace("#hivm.address_space<ub>", "6")
    maps, library = re.findall(r"^#map.*", ir, re.M), re.findall(r"^  (func\.func private .*?) attributes", ir, re.M)
    head, body = re.search(r"func\.func @\w+(\(%arg0: i64.*\)) attributes .*\n((?s:.*?\n    return))", ir).groups()
    body = re.sub(r"(?<=[^)]) \{[\w.]+[^{}\n]*\}|(?<=\)) \{[\w.]+[^{}\n]*\}|hivm\.hir\.set_mask_norm", "", body)
    body = re.sub(r"hivm\.hir\.(set_flag|wait_flag|pipe_barrier)\[(.*)\]", steer, body)
    body = re.sub(r"(%\w+) = hivm\.hir\.pointer_cast\((%\w+)\) : (.*)", at_an_address, body)
    body = re.sub(r"(%\w+) = hivm\.hir\.bitcast (\S+) : (.*) -> (.*)", as_another_type, body)
    row = r"(memref<1x\?x(\w+), .*, (\d)>)"
    body = re.sub(rf"(%\w+) = memref\.collapse_shape (\S+) \[\[0, 1\]\] : {row} into (.*)", one_row, body)
    body = body.replace("hivm.hir.get_block_idx -> i64", "func.call @chip.get_block_idx() : () -> i64")
    ours = "set_flag(i64, i64, i64)", "wait_flag(i64, i64, i64)", "pipe_barrier(i64)", "get_block_idx() -> i64"
    return "\n".join(
        [
            *maps,
            *(f"{declaration} attributes {{llvm.emit_c_interface}}" for declaration in library),
            *(f"func.func private @chip.{signature}" for signature in ours),
            f"func.func private @unified_buffer() -> memref<{UNIFIED_BUFFER}xi8, 6>",
            f"func.func @kernel{re.sub(r' [{][^{}]*[}]', '', head)} {{\n{body}\n}}",
        ]
    )


def _ready_to_optimise(llvm, buffer_address):
    """With every function inlined as on the chip, and the buffer at a constant address, so that its checks fold."""
    base = f"ptr addrspace(6) inttoptr (i64 {buffer_address} to ptr addrspace(6))"
    sizes = f"[1 x i64] [i64 {UNIFIED_BUFFER}], [1 x i64] [i64 1]"
    llvm = re.sub(
        r"^declare (.*) @unified_buffer\(\)",
        rf"define private \1 @unified_buffer() {{\n  ret \1 {{ {base}, {base}, i64 0, {sizes} }}\n}}",
        llvm,
        flags=re.M,
    )
    llvm = re.sub(r"^(define private .*\)) \{$", r"\1 alwaysinline {", llvm, flags=re.M)
    return re.sub(r'^target triple.*|"target-(cpu|features)"="[^"]*"', "", llvm, flags=re.M).replace(
        "@llvm.hivm.", "@chip."
    )


def _hook_for(instruction, arguments):
    """The function that charges for an instruction of the chip, with its arguments; None if it is only issued."""
    for pattern, (function, taken) in HOOKS.items():
        if re.match(pattern, instruction):
            return function, arguments[taken]
    if re.match(SCALAR_ONLY, instruction):
        return None
    for pattern, cycles in VECTOR_CYCLES.items():
        if re.match(pattern, instruction):
            lanes, minds_ragged = 128 if "16" in instruction else 64, instruction.startswith(("VADD.", "VAND"))
            config = arguments[-2 if "order" in instruction or instruction.startswith("VSHR") else -1]
            return "vector", [*(f"i64 {int(x)}" for x in (*cycles, lanes, minds_ragged)), config]
    raise NotImplementedError(f"the model has no price for the instruction {instruction}")


def _charging(llvm):
    """The optimised code, with its calls into the model."""
    lines, unpaid, in_function = [], 0, False
    declared = {"scalar": "void @scalar(i64)", "within_bounds": "ptr addrspace(1) @within_bounds(ptr addrspace(1))"}
    for number, line in enumerate(
        re.sub(r"^target datalayout.*|^declare .*@chip\..*", "", llvm, flags=re.M).split("\n")
    ):
        in_function = line.startswith("define") or (in_function and line != "}")
        if line.startswith("attributes"):  # some are the chip's own
            line = line.partition("{")[0] + "{ nounwind }"
        if not (in_function and re.match(r"  [%a-z]", line)):
            lines.append(line)
            continue
        unpaid += not COSTS_NOTHING.search(line)
        call = re.match(r"  (%\S+ = )?(?:tail )?call .*?(\w+) @chip\.([\w.]+)\((.*)\)", line)
        if unpaid and (call or re.match(r"  (br|switch|ret|unreachable)\b", line)):
            lines.append(f"  call void @scalar(i64 {unpaid})")
            unpaid = 0
        if call:
            target, result, instruction, arguments = call.groups("")
            if hook := _hook_for(instruction, arguments.split(", ")):
                function, arguments = hook
                kinds = ", ".join("i64" if x.startswith("i64") else re.match(r"ptr \w+\(\d\)", x)[0] for x in arguments)
                declared[function] = f"{result} @{function}({kinds})"
                lines.append(f"  {target}call {result} @{function}({', '.join(arguments)})")
        elif access := re.match(r"(  (?:%\S+ = load|store) .*, ptr addrspace\(1\) )(%[\w.]+)(,.*)", line):
            lines.append(f"  %safe{number} = call ptr addrspace(1) @within_bounds(ptr addrspace(1) {access[2]})")
            lines.append(f"{access[1]}%safe{number}{access[3]}")
        else:
            lines.append(line)
    return "\n".join([*lines, *(f"declare {signature}" for signature in declared.values())])


def _run(*command, text=None):
    done = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr[:2000]}")
    return done.stdout


def compile_clocks(source, target):
    _run("gcc", "-O2", "-ffinite-math-only", "-fno-signed-zeros", "-shared", "-fPIC", source, "-o", target)


def optimised(ir, library, buffer_address):
    """The LLVM of a kernel with the chip's `library` inlined."""
    mlir = _run("mlir-opt-19", f"--pass-pipeline=builtin.module({LOWERING})", text=_plain_mlir(ir, buffer_address))
    llvm = _run("mlir-translate-19", "--mlir-to-llvmir", text=mlir)
    llvm = _run("llvm-link-19", "-S", "--only-needed", "--internalize", "--suppress-warnings", "-", library, text=llvm)
    flags = "-O2", "-inline-threshold=100000", "-vectorize-loops=false", "-vectorize-slp=false"
    return _run("opt-19", "-S", *flags, text=_ready_to_optimise(llvm, buffer_address))


def link(llvm, clocks, target):
    """Write a shared library whose function `kernel` calls into the library `clocks`."""
    triple = _run("gcc", "-dumpmachine").strip()
    flags = "-O0", f"-mtriple={triple}", "-relocation-model=pic", "-filetype=obj"
    _run("llc-19", *flags, "-o", target.with_suffix(".o"), text=_charging(llvm))
    _run("gcc", "-shared", target.with_suffix(".o"), clocks, "-o", target)
