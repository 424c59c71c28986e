"""The price of a launch in modelled cycles: those of its slowest program. A model, not a timing."""

import ctypes
import tempfile
from pathlib import Path

import numpy as np

from tests.ops_ascend.gate.cycles import linking
from tests.ops_ascend.gate.ir.memory import UNIFIED_BUFFER

# What nobody publishes: the least cycles that a DMA takes,
GUESSES = {"middle": 10, "slow": 60}
# and the scalar instructions of DGL-Ascend's sum for each row, each fetch and each addition. Ours are counted.
PEER_GUESSES = {"lean": (30, 6, 4), "middle": (60, 10, 12), "heavy": (100, 20, 16)}


def _address(array):
    return ctypes.c_void_p(array.ctypes.data)


class CycleModel:
    def __init__(self, library):
        """`library` is the bitcode of the 910B's vector core."""
        self.library, self.folder, self.kernels = library, tempfile.TemporaryDirectory(), {}
        self.clocks_file = Path(self.folder.name, "clocks.so")
        linking.compile_clocks(Path(__file__).with_name("clocks.c"), self.clocks_file)
        self.clocks, self.guesses = ctypes.CDLL(str(self.clocks_file)), np.array(list(GUESSES.values()), float)
        self.buffer = np.zeros(2 * UNIFIED_BUFFER, np.uint8)
        self.buffer_address = -(-self.buffer.ctypes.data // 2**16) * 2**16

    def _kernel(self, ir):
        if ir not in self.kernels:
            target = Path(self.folder.name, f"kernel{len(self.kernels)}.so")
            linking.link(linking.optimised(ir, self.library, self.buffer_address), self.clocks_file, target)
            self.kernels[ir] = ctypes.CDLL(str(target)).kernel
        return self.kernels[ir]

    def _slowest(self, programs, run):
        cycles = np.zeros((programs, len(GUESSES)))
        for program in range(programs):
            self.buffer.fill(0)
            self.clocks.start_program(ctypes.c_int64(program), _address(self.guesses))
            run(program)
            self.clocks.end_program(_address(cycles[program]))
        return cycles.max(0)

    def price(self, ir, programs, args):
        """The cycles under each guess. `args` are integers and flat arrays."""
        kernel, words, arrays = self._kernel(ir), [0] * 11, []  # the compiler puts an address and two arrays first
        for x in args:
            if isinstance(x, np.ndarray):
                words += [x.ctypes.data, x.ctypes.data, 0, len(x), 1]
                arrays.append((x.ctypes.data, x.ctypes.data + x.nbytes, x.dtype.kind == "i"))
            else:
                words.append(x)
        bounds = np.array(arrays, np.int64)
        self.clocks.set_arrays(_address(bounds), ctypes.c_int64(len(bounds)))
        words = [ctypes.c_int64(word) for word in (*words, programs, 1, 1)]
        return self._slowest(programs, lambda _: kernel(*words))

    def dgl_ascend_sum(self, degrees, width, programs, instructions):
        """The same for the peer, which gives each core a run of whole rows with an equal share of the edges."""
        indptr = np.append(0, np.cumsum(degrees, dtype=np.int64))
        cuts = np.append(np.searchsorted(indptr, np.arange(programs) * indptr[-1] / programs), len(degrees))

        def run(program):
            rest = (ctypes.c_int64(int(x)) for x in (cuts[program], cuts[program + 1], width, *instructions))
            self.clocks.dgl_ascend_sum(_address(indptr), *rest)

        return self._slowest(programs, run)
