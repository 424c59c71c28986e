"""Kernels with one known fault each, which the gate must catch."""

import triton
import triton.language as tl


@triton.jit
def clean(x, out, LANES: tl.constexpr):
    lane = tl.arange(0, LANES)
    tl.store(out + lane, tl.load(x + lane) * 2)


@triton.jit
def unsigned_shift(x, out, LANES: tl.constexpr):
    lane = tl.arange(0, LANES)
    tl.store(out + lane, (tl.load(x + lane).to(tl.uint32) >> 3).to(tl.int32))


@triton.jit
def vector_division(x, out, LANES: tl.constexpr):
    lane = tl.arange(0, LANES)
    tl.store(out + lane, tl.load(x + lane) // 7)


@triton.jit
def scattered_mask(x, out, LANES: tl.constexpr):
    lane = tl.arange(0, LANES)
    value = tl.load(x + lane)
    tl.store(out + lane, value, mask=value > 0)


@triton.jit
def reload(x, out, LANES: tl.constexpr):
    lane = tl.arange(0, LANES)
    tl.store(out + lane, tl.load(x + lane))
    tl.store(out + LANES + lane, tl.load(out + lane) + 1)


@triton.jit
def atomic(x, out, LANES: tl.constexpr):
    lane = tl.arange(0, LANES)
    tl.atomic_add(out + lane, tl.load(x + lane))


@triton.jit
def scalar_loop(x, out, LANES: tl.constexpr):
    lane = tl.arange(0, LANES)
    tl.store(out + lane, (tl.load(x + lane).to(tl.int64) + 2**40 > 2**40 + 5).to(tl.int32))


@triton.jit
def masked_gather(ids, x, out, WIDTH: tl.constexpr, LANES: tl.constexpr):
    slot, lane = tl.arange(0, 8), tl.arange(0, LANES)[None, :]
    rows = tl.load(x + tl.load(ids + slot)[:, None] * WIDTH + lane, mask=lane < WIDTH)
    tl.store(out + slot[:, None] * LANES + lane, rows)


@triton.jit
def together(x, out, LANES: tl.constexpr):
    lane = tl.arange(0, LANES)
    total = (
        tl.load(x + lane) + tl.load(x + LANES + lane) + tl.load(x + 2 * LANES + lane) + tl.load(x + 3 * LANES + lane)
    )
    tl.store(out + lane, total)


@triton.jit
def in_a_chain(x, out, LANES: tl.constexpr):
    """Each fetch needs the one before for its address."""
    lane = tl.arange(0, LANES)
    values = tl.load(x + lane)
    for _ in tl.static_range(3):
        values = tl.load(x + tl.max(values.to(tl.float32), 0).to(tl.int32) + lane)
    tl.store(out + lane, values)


@triton.jit(do_not_specialize=["tasks"])
def tasks_in_turn(x, out, tasks: tl.int64, LANES: tl.constexpr):
    """It is right as it is compiled. The test takes flags out of its IR."""
    for task in range(tasks):
        lane = task * LANES + tl.arange(0, LANES)
        tl.store(out + lane, tl.load(x + lane) * 2)
