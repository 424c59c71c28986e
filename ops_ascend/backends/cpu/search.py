"""The highest inner products of each query with a table's rows, exactly, with no matrix of scores.

A score is its bias plus its products, added in the order of the columns. So it has the same bits whichever other
queries are asked with it. A score and its row are one int64 key, which sorts by score and then by the lower row.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import even_ranges
from ops_ascend.backends.cpu.processor import cache_bytes, registers
from ops_ascend.backends.cpu.vector import at, full, load, put, store, unpack
from ops_ascend.backends.cpu.vector_math import exceeds, fold
from ops_ascend.backends.top_k import ItemLists

LANES = 64 if registers()[0] == 64 else 16  # rows in a panel: with a block's sums, it fills the registers
BLOCK = 6  # queries whose sums are in registers together
CACHED = cache_bytes(2) // 16  # floats of panels that stay in L2 while a thread's queries pass
SHARE = 2**21  # values of panels that are worth a thread to a lone query
FIRST_PANELS = 64  # at most, that a lone query takes in the order of their ceilings
LARGEST = 1e15  # length of a query or a row, up to which no ceiling can overflow
LAST_ROW = 2**32 - 1


@register_jitable
def _sortable(bits: Any) -> Any:
    """A float32's bits as an integer that sorts as the float does, and back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


NOTHING = _sortable(int(np.float32(-np.inf).view(np.int32))) << 32 | LAST_ROW


@register_jitable
def _replace_least(heaps: Any, first: int, k: int, key: int) -> None:
    place = 0
    while 2 * place + 1 < k:
        child = 2 * place + 1
        if child + 1 < k and at(heaps, first + child + 1) < at(heaps, first + child):
            child += 1
        if at(heaps, first + child) >= key:
            break
        put(heaps, first + place, at(heaps, first + child))
        place = child
    put(heaps, first + place, key)


@register_jitable
def _offer(
    bits: Any, at_bits: int, row: int, lanes: int, query: int, starts: Any, hidden: Any, heaps: Any, k: int
) -> None:
    """Those of a panel's scores that beat the query's k-th best, and are not hidden from it, enter its heap."""
    for lane in range(lanes):
        key = _sortable(at(bits, at_bits + lane)) << 32 | LAST_ROW - row - lane
        if key > at(heaps, query * k):
            low, high = at(starts, query), at(starts, query + 1)
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if at(hidden, middle) < row + lane else (low, middle)
            if low == at(starts, query + 1) or at(hidden, low) != row + lane:
                _replace_least(heaps, query * k, k, key)


def _search(signature: str, lanes: int, lone: bool, cached: int) -> Body:
    """Threads take ranges of blocks of six queries. Their sums for one panel stay in registers.

    A `lone` query comes as `count` copies instead, each of which takes a share of the panels. It would spend its time
    reading them, so it reads their `Coarse` copy, which gives each a ceiling that none of its scores can pass. It then
    takes the panels with the highest ceilings, and any other whose ceiling reaches its k-th best.

    Each query has a row of `floats`, which `bits` also shows: room for a panel's scores, then its k-th best.
    """

    def body(packed: int, start: int, stop: int) -> None:
        (queries, count, panels, bias, chosen, total, width, starts, hidden, floats, bits, heaps, k,
         steps, codes, errors, length, margin, ceilings, ceiling_bits) = unpack(packed, signature)  # fmt: skip

        def consider(scores: Any, query: int, panel: int) -> None:
            if query < count and exceeds(scores, load(floats, query * 2 * lanes + lanes, 1)):
                store(floats, query * 2 * lanes, scores)
                _offer(bits, query * 2 * lanes, panel * lanes, lanes, query, starts, hidden, heaps, k)
                # Out of order, a score that only ties with the k-th best may have the lower row.
                least = max((at(heaps, query * k) >> 32) - 2 * lone, NOTHING >> 32)
                put(bits, query * 2 * lanes + lanes, _sortable(least))

        def visit(query: int, place: int) -> None:
            if exceeds(load(ceilings, place, 1), load(floats, query * 2 * lanes + lanes, 1)):
                panel = at(chosen, place)
                a = load(bias, panel * lanes, lanes)
                for column in range(width):
                    a = a + load(panels, (panel * width + column) * lanes, lanes) * load(queries, column, 1)
                consider(a, query, panel)
            put(ceiling_bits, place, _sortable(NOTHING >> 32))

        if lone:
            for query in range(start, stop):
                places = range(total * query // count, total * (query + 1) // count)
                for place in places:
                    panel, a = at(chosen, place), full(steps, 0.0, lanes)
                    for column in range(width):
                        a = a + load(codes, (panel * width + column) * lanes, lanes) * load(queries, column, 1)
                    a = a * load(steps, panel * lanes, lanes) + load(errors, panel * lanes, lanes) * length
                    store(ceilings, place, fold("max", a + load(bias, panel * lanes, lanes)) + margin)
                for _ in range(min(k, FIRST_PANELS, len(places))):
                    highest = NOTHING
                    for place in places:
                        highest = max(highest, _sortable(at(ceiling_bits, place)) << 32 | place)
                    if highest > NOTHING:
                        visit(query, highest & LAST_ROW)
                for place in places:
                    visit(query, place)
            return
        group = max(1, cached // (lanes * max(width, 1)))
        for first in range(0, total, group):
            for query in range(start * BLOCK, stop * BLOCK, BLOCK):
                for place in range(first, min(first + group, total)):
                    panel = at(chosen, place)
                    a = b = c = d = e = f = load(bias, panel * lanes, lanes)
                    for column in range(width):
                        rows, cell = load(panels, (panel * width + column) * lanes, lanes), query * width + column
                        a = a + rows * load(queries, cell, 1)
                        b = b + rows * load(queries, cell + width, 1)
                        c = c + rows * load(queries, cell + 2 * width, 1)
                        d = d + rows * load(queries, cell + 3 * width, 1)
                        e = e + rows * load(queries, cell + 4 * width, 1)
                        f = f + rows * load(queries, cell + 5 * width, 1)
                    consider(a, query, panel)
                    consider(b, query + 1, panel)
                    consider(c, query + 2, panel)
                    consider(d, query + 3, panel)
                    consider(e, query + 4, panel)
                    consider(f, query + 5, panel)

    return body


class Coarse:
    """Panels in 8 bits: a row x is about step * codes, and a query q scores at most step * q·codes + |q| * error.

    By Cauchy and Schwarz the error is |x - step * codes|, plus what float32 can lose in either sum.
    """

    def __init__(self, panels: Tensor, bias: np.ndarray) -> None:
        rounding, self.steps = (panels.shape[1] + 8) * 2.0**-21, panels.abs().amax(1).div_(127).clamp_(min=1e-30)
        self.codes, self.errors = torch.empty_like(panels, dtype=torch.int8), torch.empty_like(self.steps)
        for x, steps, codes, errors in zip(*(x.split(256) for x in (panels, *self.tensors())), strict=True):
            codes.copy_((x / steps.unsqueeze(1)).round_())
            x = x.double()
            errors.copy_((x - codes * steps.double().unsqueeze(1)).norm(dim=1) + rounding * x.norm(dim=1))
        self.margin = rounding * float(np.abs(bias[bias > -np.inf]).max(initial=0)) + 1e-30
        self.bounded = float(self.steps.max()) < LARGEST

    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.steps, self.codes, self.errors


class Panels:
    """Finite float32 rows with a bias each, laid out for `best`. Threads may share it."""

    def __init__(self, items: Tensor, bias: Tensor) -> None:
        padding, self.width = -len(items) % LANES, items.shape[1]
        panels = np.pad(items.numpy(), ((0, padding), (0, 0))).reshape(
            (len(items) + padding) // LANES, LANES, self.width
        )
        self.panels = torch.from_numpy(panels.transpose(0, 2, 1)).clone(memory_format=torch.contiguous_format)
        self.bias = np.pad((bias + 0).numpy(), (0, padding), constant_values=-np.inf)  # adding 0 turns -0 into 0

    @cached_property
    def _coarse(self) -> Coarse:
        return Coarse(self.panels, self.bias)

    def best(
        self, queries: Tensor, k: int, exclude: ItemLists, among: np.ndarray | None, batch_size: int
    ) -> tuple[Tensor, Tensor]:
        """It holds no scores but each query's k best, so `batch_size` does not matter."""
        (starts, hidden), rows = exclude, queries.numpy()
        bias, chosen, length = self.bias, None, math.hypot(*rows[0].tolist())
        lone = len(rows) == 1 and 0 < length < LARGEST and self._coarse.bounded
        if among is not None:
            bias, used = np.full_like(bias, -np.inf), np.zeros(len(self.panels), bool)
            bias[among], used[among // LANES] = self.bias[among], True
            chosen = torch.from_numpy(np.flatnonzero(used))
        total = (self.panels if chosen is None else chosen).shape[0]
        work, blocks = total * LANES * self.width, -(-len(rows) // BLOCK)
        if lone:
            count = max(1, min(torch.get_num_threads(), work // SHARE))
            ranges = np.arange(count + 1)
            starts, hidden = ranges * len(hidden), np.concatenate([hidden] * count)
            ceilings = torch.empty(total, dtype=torch.float32, device="cpu")
            screen: tuple = *self._coarse.tensors(), length, self._coarse.margin, ceilings, ceilings.view(torch.int32)
        else:
            count, ranges = len(rows), even_ranges(blocks, blocks * work, most=max(1, blocks // 16))
            screen = None, None, None, 0.0, 0.0, None, None
        padded = np.zeros((blocks * BLOCK, self.width), np.float32)
        padded[: len(rows)] = rows
        floats, heaps = np.full((count, 2 * LANES), -np.inf, np.float32), np.full((count, k), NOTHING)
        table = self.panels, torch.from_numpy(bias), chosen, total, self.width
        state = map(torch.from_numpy, (starts, hidden, floats, floats.view(np.int32), heaps))
        launch(_search, (LANES, lone, CACHED), ranges, torch.from_numpy(padded), count, *table, *state, k, *screen)
        heaps = heaps.reshape(len(rows), -1)
        heaps.sort(1)
        keys = heaps[:, : -k - 1 : -1]
        scores = _sortable(keys >> 32).astype(np.int32).view(np.float32)
        return torch.from_numpy(scores), torch.from_numpy(np.where(keys == NOTHING, -1, LAST_ROW - (keys & LAST_ROW)))
