"""Run the last IR before the binary on NumPy arrays, by turning its text into a Python function."""

import functools
import re

import numpy as np

from tests.ops_ascend.gate.ir.core import Core
from tests.ops_ascend.gate.ir.memory import View

NAME = r"\bv_\w+"
INTEGER = {
    "addi": "{} + {}", "subi": "{} - {}", "muli": "{} * {}", "andi": "{} & {}", "ori": "{} | {}", "xori": "{} ^ {}",
    "shrsi": "{} >> {}", "shli": "{} << {}", "maxsi": "max({}, {})", "minsi": "min({}, {})",
    "divsi": "quotient({}, {})", "remsi": "{0} - {1} * quotient({0}, {1})",
    "index_cast": "{}", "index_castui": "{}", "trunci": "{}", "extsi": "{}", "extui": "{}", "fptosi": "int({})",
}  # fmt: skip
FLOAT = {
    "addf": "{} + {}", "subf": "{} - {}", "mulf": "{} * {}", "divf": "{} / {}", "sitofp": "{}", "uitofp": "{}",
    "extf": "{}", "truncf": "{}",
}  # fmt: skip
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _as(kind, value):
    """`value` in that scalar type. Integers wrap."""
    if kind[0] != "i":
        return f"np.float{16 if kind == 'f16' else 32}({value})"
    half = 2 ** (63 if kind == "index" else int(kind[1:]) - 1)
    return f"({value}) & 1" if kind == "i1" else f"((({value}) + {half}) & {2 * half - 1}) - {half}"


def _constant(text, kind):
    if text.startswith("0x") and kind[0] != "i":
        bits = {"f16": f"np.uint16({text}).view('f2')", "bf16": f"np.uint32({text} << 16).view('f4')"}
        return bits.get(kind, f"np.uint32({text}).view('f4')")
    return {"true": "1", "false": "0"}.get(text) or (text if kind[0] == "i" else _as(kind, text))


def _memref(kind):
    *sizes, element = re.findall(r"memref<([\w?]+)", kind)[-1].split("x")
    return sizes, element


def _expression(op, operands, kind, maps):
    """One operation that opens no region."""
    dialect, _, name = op.rpartition(".")
    names, result = re.findall(NAME, operands), kind.rpartition(" ")[2]
    lists = re.findall(r"\[[^\[\]]*\]", operands)
    first = operands.strip().partition("[")[0].strip()
    if op == "arith.constant":
        return _constant(operands.strip(), result or "i1")
    if op in ("arith.extsi", "arith.index_cast") and result in ("index", "i64"):
        return names[0]  # the value fits
    if dialect == "arith" and name in INTEGER | FLOAT:
        return _as(result, (INTEGER | FLOAT)[name].format(*names))
    if op in ("arith.cmpi", "arith.cmpf"):
        return f"int({names[0]} {COMPARISONS[operands.partition(',')[0][-2:]]} {names[1]})"
    if op == "arith.select":
        return "{1} if {0} else {2}".format(*names)
    if dialect == "affine":
        symbols, results = maps[re.search(r"#(map\d*)", operands)[1]]
        return f"(lambda {symbols}: {'sum' if name == 'apply' else name}([{results}]))({', '.join(names)})"
    if name == "call":
        return f"core.call({re.search('@([A-Za-z0-9_]+)', operands)[1]!r}, {', '.join(names)})"
    if name in ("set_flag", "wait_flag", "pipe_barrier"):
        events = names or re.findall(r"EVENT_ID(\d+)", operands)
        return f"core.{name}({', '.join([*map(repr, re.findall('PIPE_([A-Z0-9]+)', operands)), *events])})"
    forms = {
        "hivm.hir.get_block_idx": lambda: "core.number",
        "hivm.hir.set_mask_norm": lambda: "None",
        "hivm.hir.pointer_cast": lambda: "core.buffer.view({}, [{}], {!r})".format(
            names[0], ", ".join(_memref(kind)[0]), _memref(kind)[1]
        ),
        "hivm.hir.bitcast": lambda: f"{names[0]}.viewed_as({_memref(kind)[1]!r})",
        "memref.cast": lambda: names[0],
        "memref.reinterpret_cast": lambda: f"{names[0]}.like({lists[0]}[0], {lists[1]}, {lists[2]})",
        "memref.subview": lambda: f"{first}.part({', '.join(lists)}, {len(_memref(kind)[0])})",
        "memref.collapse_shape": lambda: f"{first}.merged([{', '.join(x for x in lists if x != '[]')}])",
        "memref.expand_shape": lambda: f"{first}.split([{', '.join(x for x in lists[:-1] if x != '[]')}], {lists[-1]})",
        "memref.load": lambda: f"core.load({first}, {lists[0]})",
        "memref.store": lambda: f"{first.split(',')[1].strip()}.cell({lists[0]}).write({first.split(',')[0]})",
    }
    if op not in forms:
        raise NotImplementedError(f"{op}{operands} : {kind}")
    return forms[op]()


class _Writer:
    """Python source, line by line. `regions` holds what each open region yields into, and what it then gives."""

    def __init__(self, maps):
        self.maps, self.lines, self.regions = maps, [], []

    def write(self, text):
        self.lines.append(" " * (len(self.regions) + 1) + text)

    def assign(self, targets, values):
        if targets:
            self.write(f"{', '.join(targets)} = {', '.join(values)}")

    def line(self, text):
        if text == "} else {":
            self.write("pass")
            self.lines.append(" " * len(self.regions) + "else:")
        elif text.startswith("^bb"):
            self.assign(re.findall(NAME, text), self.regions[-1][1])
        elif text.startswith("}") and text != "} do {":
            self.write("pass")
            self.assign(*self.regions.pop()[1:])
        elif not text.startswith("}"):
            result, count, op, rest = re.match(r"(?:(v_\w+)(?::(\d+))? = )?([\w.]+)(.*)", text).groups()
            operands, _, kind = re.sub(r" \{[^{}]*\}", "", rest).partition(" : ")
            results = [f"{result}_result{n}" for n in range(int(count))] if count else [result] * bool(result)
            if op.startswith("scf."):
                self._structure(op, results, operands)
            else:
                self.write(" = ".join([*results, _expression(op, operands, kind, self.maps)]))

    def _structure(self, op, results, operands):
        names = re.findall(NAME, operands)
        if op == "scf.yield":
            self.assign(self.regions[-1][0], names)
        elif op == "scf.condition":
            self.assign(self.regions[-1][1], names[1:])
            self.write(f"if not {names[0]}: break")
        elif op == "scf.if":
            self.write(f"if {names[0]}:")
            self.regions.append((results, [], []))
        else:
            pairs = re.findall(rf"(v_\w+) = ({NAME})", operands)[op == "scf.for" :]
            carried = [name for name, _ in pairs]
            self.assign(carried, [start for _, start in pairs])
            self.write("for {} in range({}, {}, {}):".format(*names) if op == "scf.for" else "while True:")
            self.regions.append((carried, results, carried if op == "scf.for" else results))


@functools.cache
def _function(text):
    maps = {
        name: (symbols, results.replace("floordiv", "//").replace("mod", "%"))
        for name, symbols, results in re.findall(r"^#(map\d*) = affine_map<\(\)\[(.*)\] -> \((.*)\)>$", text, re.M)
    }
    text = re.sub(r"%([\w#-]+)", lambda name: "v_" + name[1].replace("#", "_result").replace("-", "minus"), text)
    head, body = re.search(r"func\.func @\w+(\(v_arg0: i64.*)\n((?s:.*?))\n    return", text).groups()
    writer, names = _Writer(maps), {"np": np, "quotient": quotient}
    for line in body.splitlines():
        writer.line(line.strip())
    exec("\n".join([f"def kernel(core, {', '.join(re.findall(r'v_arg[0-9]+', head))}):", *writer.lines]), names)
    return names["kernel"]


def global_memory(array, kind):
    return View(array, kind, 0, [len(array)])


def execute(text, programs, args):
    """Run every program in turn, on `global_memory` and integers."""
    kernel = _function(text)
    for number in range(programs):
        core = Core(number)
        with np.errstate(all="ignore"):  # lanes that are not stored hold anything
            kernel(core, 0, None, None, *args, programs, 1, 1)
        core.finish()
