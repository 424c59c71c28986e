"""A scatter-add with a target row for each element, which the gradient of max and min needs."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import ceil_div
from ops_ascend.backends.cpu.vector import at, load, store, unpack
from ops_ascend.checks import computed_type
from ops_ascend.runtime.host_memory import CACHE_LINE, empty

FLOATS_PER_LINE = CACHE_LINE // 4


def _scatter_kernel(signature: str) -> Body:
    """Build the kernel of `scatter`. Threads take ranges of features, so no two of them add to one element."""

    def body(packed: int, start: int, stop: int) -> None:
        values, rows, out, count, width = unpack(packed, signature)
        for n in range(count):
            for feature in range(start, stop):
                row = at(rows, n * width + feature)
                if row >= 0:
                    target = row * width + feature
                    store(out, target, load(out, target, 1) + load(values, n * width + feature, 1))

    return body


def scatter(values: Tensor, rows: Tensor, num_rows: int) -> Tensor:
    """Add each `values[n, c]` to `out[rows[n, c], c]`, where `out` starts as zeros, and return `out`.

    Args:
        values: (count, width) floats.
        rows: (count, width) the integer target row of each value. A value whose row is -1 is skipped.
        num_rows: the number of rows of `out`, which is (num_rows, width) in the dtype of `values`.
    """
    count, width = values.shape
    out = empty((num_rows, width), computed_type(values)).zero_()
    # A range is a whole number of cache lines wide, since threads should not write to the same line.
    num_lines = ceil_div(width, FLOATS_PER_LINE)
    num_ranges = max(1, min(num_lines, torch.get_num_threads()))
    line_bounds = np.arange(num_ranges + 1) * num_lines // num_ranges
    bounds = np.minimum(line_bounds * FLOATS_PER_LINE, width)
    launch(_scatter_kernel, (), bounds, values, rows, out, count, width)
    return out.to(values.dtype)
