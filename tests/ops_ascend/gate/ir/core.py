"""One vector core: its memory and pipes, and the library calls of the final IR as we read their names."""

import functools
import re

import numpy as np

from tests.ops_ascend.gate.ir.memory import Fault, UnifiedBuffer, View
from tests.ops_ascend.gate.ir.pipes import Pipes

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
        return lambda source, target, *_: target.copy_from(source)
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


@functools.cache
def pipe_of(name):
    """The pipe that runs a library function."""
    if name.startswith("load_gm_to_ubuf"):
        return "MTE2"
    return "MTE3" if name.startswith("store_ubuf_to_gm") else "V"


class Core:
    """Every instruction is done when it returns. `pipes` says whether the chip would keep that order."""

    def __init__(self, number):
        self.number = number
        self.pipes = Pipes()
        self.buffer = UnifiedBuffer(self.pipes)
        self.set_flag = self.pipes.set_flag
        self.wait_flag = self.pipes.wait_flag
        self.pipe_barrier = self.pipes.barrier
        self.finish = self.pipes.finish

    def call(self, name, *args):
        pipes = self.pipes
        pipes.current, pipes.instruction = pipe_of(name), name
        meaning(name)(*args)
        pipes.current, pipes.instruction = "S", "a scalar access"

    def load(self, view, index):
        if view.kind in ("i32", "i64"):
            return view.integer_at(index)
        value = view.cell(index).read()[0]
        return value.item() if view.kind[0] == "i" else value
