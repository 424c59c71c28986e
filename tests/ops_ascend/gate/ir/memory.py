"""The buffers that compiled code addresses: strided views, checked against their bounds at each access."""

import math
import operator

import numpy as np

UNIFIED_BUFFER = 192 * 1024
# bfloat16 is held as its bits.
TYPES = {"f32": "f4", "f16": "f2", "bf16": "u2", "i64": "i8", "i32": "i4", "i16": "i2", "i8": "i1"}


class Fault(Exception):
    """The compiled code does what it must not."""


def packed_strides(sizes):
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


class View:
    """`kind` is an element type of the IR. Those of "i1" lie eight to a byte.

    In the Unified Buffer, `home` is the core's `Pipes`, which are told of each access, and the address of `memory`.
    """

    __slots__ = ("memory", "kind", "offset", "sizes", "strides", "home")

    def __init__(self, memory, kind, offset, sizes, strides=None, home=None):
        self.memory, self.kind, self.offset = memory, kind, offset
        self.sizes, self.strides = sizes, strides or packed_strides(sizes)
        self.home = home

    def like(self, offset, sizes, strides):
        return View(self.memory, self.kind, offset, sizes, strides, self.home)

    def viewed_as(self, kind):
        """The same bits as another type of the same size."""
        return View(self.memory.view(TYPES[kind]), kind, self.offset, self.sizes, self.strides, self.home)

    def place(self, index):
        return self.offset + sum(map(operator.mul, index, self.strides))

    def part(self, index, sizes, steps, rank):
        """With a lower `rank`, axes of one element are dropped."""
        if rank == len(sizes):
            return self.like(self.place(index), sizes, list(map(operator.mul, steps, self.strides)))
        axes = [(n, step * stride) for n, step, stride in zip(sizes, steps, self.strides, strict=True)]
        while len(axes) > rank:
            axes.remove(next(axis for axis in axes if axis[0] == 1))
        return self.like(self.place(index), [n for n, _ in axes], [stride for _, stride in axes])

    def merged(self, groups):
        if groups == [[0, 1]] and self.sizes[0] == 1:  # one row, as in each fetch of a gather
            return View(self.memory, self.kind, self.offset, self.sizes[1:], self.strides[1:], self.home)
        inner = [max((axis for axis in group if self.sizes[axis] != 1), default=group[-1]) for group in groups]
        sizes = [math.prod(self.sizes[axis] for axis in group) for group in groups]
        return self.like(self.offset, sizes, [self.strides[axis] for axis in inner])

    def split(self, groups, sizes):
        parts = zip(groups, self.strides, strict=True) if groups else [(range(len(sizes)), 1)]
        strides = [stride * inner for group, stride in parts for inner in packed_strides([sizes[x] for x in group])]
        return self.like(self.offset, sizes, strides)

    def _elements(self):
        return np.unpackbits(self.memory, bitorder="little").view(bool) if self.kind == "i1" else self.memory

    def _window(self, elements, writes):
        first, sizes, strides = self.offset, self.sizes, self.strides
        if 0 in sizes:
            return np.empty(sizes, elements.dtype)
        is_packed = strides == [1]
        last = first + sizes[0] - 1 if is_packed else self.place(sizes) - sum(strides)
        if not 0 <= first <= last < len(elements):
            raise Fault(f"it touches the elements {first} to {last} of a buffer of {len(elements)}")
        size = elements.itemsize
        if self.home:
            pipes, address = self.home
            bits = 1 if self.kind == "i1" else 8 * size
            pipes.touch(address + first * bits // 8, address + last * bits // 8, writes)
        if is_packed:
            return elements[first : last + 1]
        return np.ndarray(sizes, elements.dtype, elements, first * size, [x * size for x in strides])

    def read(self):
        values = self._window(self._elements(), False)
        return (values.astype("u4") << 16).view("f4") if self.kind == "bf16" else values.copy()

    def write(self, values):
        if self.kind == "bf16":
            bits = np.asarray(values, "f4").view("u4")
            values = np.where(np.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        elements = self._elements()
        self._window(elements, True)[...] = values
        if self.kind == "i1":
            self.memory[:] = np.packbits(elements, bitorder="little")

    def copy_from(self, source):
        """Write the values of `source`, with no conversion where the types are the same."""
        if self.kind == source.kind != "i1":
            values = source._window(source.memory, False)
            self._window(self.memory, True)[...] = values
        else:
            self.write(source.read())

    def integer_at(self, index):
        """Read one id, as a gather does before each fetch."""
        place = self.place(index)
        if not 0 <= place < len(self.memory):
            raise Fault(f"it touches the element {place} of a buffer of {len(self.memory)}")
        if self.home:
            pipes, address = self.home
            first_byte = address + place * self.memory.itemsize
            pipes.touch(first_byte, first_byte, False)
        return self.memory.item(place)

    def cell(self, index):
        return self.like(self.place(index), [1], [1])


class UnifiedBuffer:
    """One core's own memory. It starts as NaN and -1, so a read of what was never written shows."""

    def __init__(self, pipes):
        self.pipes = pipes
        self.views = {}
        self.bytes = np.full(UNIFIED_BUFFER, 0xFF, np.uint8)

    def view(self, address, sizes, kind):
        key = (address, kind, *sizes)
        if key not in self.views:
            self.views[key] = self._new_view(address, sizes, kind)
        return self.views[key]

    def _new_view(self, address, sizes, kind):
        dtype, count = np.dtype("u1" if kind == "i1" else TYPES[kind]), math.prod(sizes)
        length = -(-count // 8) if kind == "i1" else count * dtype.itemsize
        if address % 32 or address + length > UNIFIED_BUFFER:
            raise Fault(f"{length} bytes at {address} are not aligned, or lie outside the Unified Buffer")
        return View(self.bytes[address : address + length].view(dtype), kind, 0, sizes, home=(self.pipes, address))
