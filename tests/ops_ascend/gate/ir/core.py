"""One vector core: its flags, and the library calls of the final IR as we read their names. It shows no race."""

import collections
import functools
import re

import numpy as np

from tests.ops_ascend.gate.ir.memory import Fault, UnifiedBuffer, View

UNARY = {
    "vabs": np.abs,
    "vexp": np.exp,
    "vln": np.log,
    "vnot": np.invert,
    "vrec": np.reciprocal,
    "vrelu": lambda x: np.maximum(x, 0),
}
BINARY = {
    "vadd": np.add, "vsub": np.subtract, "vmul": np.multiply, "vdiv": np.divide, "vmax": np.maximum,
    "vmin": np.minimum, "vand": np.bitwise_and, "vor": np.bitwise_or,
}  # fmt: skip
TESTS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _value(x):
    return x.read() if isinstance(x, View) else x


def _elementwise(function, inputs):
    return lambda *args: args[inputs].write(function(*map(_value, args[:inputs])))


def _cast(source, target, *_):
    values = source.read()
    target.write(np.nan_to_num(values) if target.kind[0] == "i" else values)


def _store(source, target, atomic):
    if atomic:
        raise Fault("an atomic store")
    target.write(source.read())


def _reduce(function, axes):
    return lambda source, target, *_: target.write(function(source.read(), axes.index("r"), keepdims=True))


@functools.cache
def meaning(name):
    """What a library function does to its arguments."""
    word = name.partition("_")[0]
    stem = word if word in UNARY | BINARY else word.removesuffix("s")  # the form that takes a scalar
    if name.startswith("load_gm_to_ubuf"):
        return _elementwise(lambda x: x, 1)
    if name.startswith("store_ubuf_to_gm"):
        return _store
    if word in ("copy", "broadcast"):
        return _elementwise(lambda x: x, 1)
    if word == "vcast":
        return _cast
    if word == "arange":
        return lambda out, start, *steps: out.write(start + np.tensordot(steps, np.indices(out.sizes), 1))
    if stem in UNARY | BINARY:
        return _elementwise((UNARY | BINARY)[stem], 1 if stem in UNARY else 2)
    if stem == "vcmp":
        return _elementwise(TESTS[name.split("_")[1]], 2)
    if word == "vsel":
        return _elementwise(np.where, 3)
    if found := re.search(r"reduce_(sum|max|min)_(r|ra|ar)_", name):
        return _reduce(getattr(np, found[1]), found[2])
    raise NotImplementedError(f"the library function {name}")


class Core:
    def __init__(self, number):
        self.number, self.buffer, self.flags = number, UnifiedBuffer(), collections.Counter()

    def call(self, name, *args):
        meaning(name)(*args)

    def load(self, view, index):
        value = view.cell(index).read()[0]
        return value.item() if view.kind[0] == "i" else value

    def set_flag(self, source, target, event):
        self.flags[source, target, event] += 1

    def wait_flag(self, source, target, event):
        if not self.flags[source, target, event]:
            raise Fault(f"{target} waits for a flag that {source} never sets")
        self.flags[source, target, event] -= 1

    def pipe_barrier(self, pipe):
        """Here every instruction is done when it returns."""

    def finish(self):
        if any(self.flags.values()):
            raise Fault("it leaves a flag set")
