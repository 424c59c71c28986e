"""One vector core: its pipes, and the library calls of the final IR as we read their names.

Its clock runs only while a fetch from global memory is on its way, for one tick. Fetches that are issued back to back
share that tick, so the clock's end counts round trips. It shows no time and no race.
"""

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
    """The pipe that a library function runs on, and what it does to its arguments."""
    word = name.partition("_")[0]
    stem = word if word in UNARY | BINARY else word.removesuffix("s")  # the form that takes a scalar
    if name.startswith("load_gm_to_ubuf"):
        return "MTE2", _elementwise(lambda x: x, 1)
    if name.startswith("store_ubuf_to_gm"):
        return "MTE3", _store
    if word in ("copy", "broadcast"):
        return "V", _elementwise(lambda x: x, 1)
    if word == "vcast":
        return "V", _cast
    if word == "arange":
        return "V", lambda out, start, *steps: out.write(start + np.tensordot(steps, np.indices(out.sizes), 1))
    if stem in UNARY | BINARY:
        return "V", _elementwise((UNARY | BINARY)[stem], 1 if stem in UNARY else 2)
    if stem == "vcmp":
        return "V", _elementwise(TESTS[name.split("_")[1]], 2)
    if word == "vsel":
        return "V", _elementwise(np.where, 3)
    if found := re.search(r"reduce_(sum|max|min)_(r|ra|ar)_", name):
        return "V", _reduce(getattr(np, found[1]), found[2])
    raise NotImplementedError(f"the library function {name}")


class Core:
    def __init__(self, number, counts):
        self.number, self.counts, self.buffer = number, counts, UnifiedBuffer()
        self.free = collections.Counter()  # pipe -> when it may start on its next instruction
        self.idle = collections.Counter()  # pipe -> when all that it was given is done
        self.flags = collections.defaultdict(list)

    def _ready(self, pipe):
        """The scalar unit issues every instruction, so no pipe is ahead of it."""
        return max(self.free[pipe], self.free["S"])

    def _drained(self, pipe):
        return max(self._ready(pipe), self.idle[pipe])

    def call(self, name, *args):
        pipe, function = meaning(name)
        self.counts[{"MTE2": "fetches", "MTE3": "stores", "V": "vector operations"}[pipe]] += 1
        self.idle[pipe] = max(self.idle[pipe], self._ready(pipe) + (pipe == "MTE2"))
        function(*args)

    def load(self, view, index):
        self.counts["scalar loads"] += view.in_global
        value = view.cell(index).read()[0]
        return value.item() if view.kind[0] == "i" else value

    def set_flag(self, source, target, event):
        self.flags[source, target, event].append(self._drained(source))

    def wait_flag(self, source, target, event):
        if not self.flags[source, target, event]:
            raise Fault(f"{target} waits for a flag that {source} never sets")
        self.free[target] = max(self.free[target], self.flags[source, target, event].pop(0))

    def pipe_barrier(self, pipe):
        if pipe == "ALL":
            self.free["S"] = max([0, *self.free.values(), *self.idle.values()])
        else:
            self.free[pipe] = self._drained(pipe)

    def finish(self):
        if any(self.flags.values()):
            raise Fault("it leaves a flag set")
        self.pipe_barrier("ALL")
        self.counts["round trips"] += self.free["S"]
