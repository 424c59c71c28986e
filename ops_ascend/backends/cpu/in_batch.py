"""The in-batch softmax loss and both of its gradients, without a matrix of logits beyond a few rows.

`Backend.cosine_softmax` defines the loss. Within one group of pairs, let U be the users' unit vectors times their
scales, V the items' unit vectors, E = exp(U Vᵀ) with zeros on the diagonal, and s the sums of E's rows. Then the term
Σ log s has the gradient (E V) / s for U, and Eᵀ (U / s) for V. Three kernels run in turn:

1. `_normalise_kernel` lays out U and V.
2. `_products_kernel` computes E for a few users at a time, and from it s and the two matrix products.
3. `_finish_kernel` adds the term of each pair's own cosine, and takes the gradients back through the normalisation.

Between the kernels, each group has `group_stride` rows of `width` elements. Both are padded, so that a matrix product
can always work on whole blocks. U and V have zeros in the padding.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numba import literally, njit
from numba.extending import register_jitable
from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import ceil_div
from ops_ascend.backends.cpu.processor import registers
from ops_ascend.backends.cpu.vector import at, full, load, store, unpack
from ops_ascend.backends.cpu.vector_math import apply, exp, reduce_lanes, where
from ops_ascend.runtime.host_memory import empty

BLOCK_ROWS = 6  # rows of a matrix product whose sums are in registers together; `_multiply_block` spells them out
STRIPE_USERS = 8 * BLOCK_ROWS  # users whose logits are held at a time
TASK_USERS = 6 * STRIPE_USERS  # users that a thread takes at a time
SUM_LANES = 16  # lanes in which a row is summed. It is the same on every processor, and so is the order of the sum
ROW_PADDING = 16  # after each row of logits, which keeps the rows out of each other's cache sets
MASKED_LOGIT = -1e4  # its exponential is exactly 0
MIN_NORM = 1e-12  # as in `F.normalize`


def _normalise_kernel(signature: str, dim: int, lanes: int, width: int) -> Body:
    """Build the kernel that lays out U and V. Threads take ranges of groups.

    It writes:
        scaled_users, unit_items: U and V, each (groups, group_stride, width).
        item_panels: V again, with each `lanes` items transposed to (width, lanes), for the product U Vᵀ.
        inverse_norms: (pairs, 2), of each pair's user and item.
    """
    step = math.gcd(dim, SUM_LANES)  # the inputs are not padded, so their vectors must divide `dim`

    def body(packed: int, start: int, stop: int) -> None:
        (
            group_starts, users, user_stride, items, item_stride, scales,
            scaled_users, unit_items, item_panels, inverse_norms, group_stride,
        ) = unpack(packed, signature)  # fmt: skip
        for group in range(start, stop):
            for member in range(group_stride):
                pair = at(group_starts, group) + member
                offset = (group * group_stride + member) * width
                for k in range(0, width, SUM_LANES):
                    store(scaled_users, offset + k, full(scaled_users, 0, SUM_LANES))
                    store(unit_items, offset + k, full(unit_items, 0, SUM_LANES))
                if pair < at(group_starts, group + 1):
                    user_squares = item_squares = full(scaled_users, 0, step)
                    for k in range(0, dim, step):
                        user = load(users, pair * user_stride + k, step)
                        item = load(items, pair * item_stride + k, step)
                        user_squares = user_squares + user * user
                        item_squares = item_squares + item * item
                    user_inverse_norm = _inverse_norm(user_squares, scaled_users)
                    item_inverse_norm = _inverse_norm(item_squares, scaled_users)
                    store(inverse_norms, 2 * pair, user_inverse_norm)
                    store(inverse_norms, 2 * pair + 1, item_inverse_norm)
                    for k in range(0, dim, step):
                        unit_user = load(users, pair * user_stride + k, step) * user_inverse_norm
                        store(scaled_users, offset + k, unit_user * load(scales, pair, 1))
                        store(unit_items, offset + k, load(items, pair * item_stride + k, step) * item_inverse_norm)
                # The item's panel starts `lane` rows before its own row, and the item is that lane of the panel.
                lane = member % lanes
                panel_offset = offset - lane * (width - 1)
                for k in range(width):
                    store(item_panels, panel_offset + k * lanes, load(unit_items, offset + k, 1))

    return body


@register_jitable
def _inverse_norm(squares: Any, like: Any) -> Any:
    """Return 1 / sqrt of the sum of a vector's lanes, as one lane of the type of the tensor `like`."""
    norm = apply("sqrt", reduce_lanes("sum", squares))
    return full(like, 1, 1) / where(norm, "<", MIN_NORM, MIN_NORM, norm)


# This must not be nested in the kernel. Numba's cache key holds a body's closure, and a compiled function in it differs
# from process to process.
@njit(inline="never", no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[call-overload]
def _multiply_block(
    a: Any, a_start: int, a_row_stride: int, a_inner_stride: int,
    b: Any, b_start: int, b_row_stride: int,
    inner_size: int,
    out: Any, out_start: int, out_row_stride: int, accumulate: bool, lanes: int,
) -> None:  # fmt: skip
    """Store a (6, inner_size) matrix `a` times an (inner_size, lanes) matrix `b`, or add it if `accumulate`."""
    literally(lanes)  # a vector's lanes are part of its type
    sum_0 = sum_1 = sum_2 = sum_3 = sum_4 = sum_5 = full(out, 0, lanes)
    for k in range(inner_size):
        b_row = load(b, b_start + k * b_row_stride, lanes)
        a_offset = a_start + k * a_inner_stride
        sum_0 = sum_0 + b_row * load(a, a_offset, 1)
        sum_1 = sum_1 + b_row * load(a, a_offset + a_row_stride, 1)
        sum_2 = sum_2 + b_row * load(a, a_offset + 2 * a_row_stride, 1)
        sum_3 = sum_3 + b_row * load(a, a_offset + 3 * a_row_stride, 1)
        sum_4 = sum_4 + b_row * load(a, a_offset + 4 * a_row_stride, 1)
        sum_5 = sum_5 + b_row * load(a, a_offset + 5 * a_row_stride, 1)
    for row_sum in (sum_0, sum_1, sum_2, sum_3, sum_4, sum_5):
        store(out, out_start, row_sum + load(out, out_start, lanes) if accumulate else row_sum)
        out_start += out_row_stride


def _products_kernel(signature: str, lanes: int, width: int) -> Body:
    """Build the kernel for s, E V and Eᵀ (U / s).

    Threads take tasks, each of which is up to `TASK_USERS` users of one group. A task holds E for one stripe of users
    at a time, in its part of `scratch`. In each product, six rows of `lanes` sums stay in registers.

    It writes:
        exp_sums: s, as (groups, group_stride).
        user_products: E V, as (groups, group_stride, width).
        item_products: Eᵀ (U / s) over each task's users, as (tasks, group_stride, width). No two tasks share a row.
    """

    def body(packed: int, start: int, stop: int) -> None:
        (
            tasks, scaled_users, unit_items, item_panels,
            user_products, item_products, exp_sums, scratch, group_stride,
        ) = unpack(packed, signature)  # fmt: skip
        logits_stride = group_stride + ROW_PADDING
        for task in range(start, stop):
            group = at(tasks, 3 * task)
            task_start = at(tasks, 3 * task + 1)
            group_size = at(tasks, 3 * task + 2)
            # A task's scratch space holds a stripe's logits, which become E in place, and then its rows of U / s.
            logits_start = task * STRIPE_USERS * (logits_stride + width)
            group_start = group * group_stride
            divided_start = logits_start + STRIPE_USERS * logits_stride
            for stripe_start in range(task_start, min(task_start + TASK_USERS, group_size), STRIPE_USERS):
                stripe_size = min(STRIPE_USERS, group_size - stripe_start)

                # The logits U Vᵀ. Here and below, i is a user of the stripe, j an item of the group, and k a feature.
                for j in range(0, group_size, lanes):
                    for i in range(0, stripe_size, BLOCK_ROWS):
                        _multiply_block(
                            scaled_users, (group_start + stripe_start + i) * width, width, 1,
                            item_panels, (group_start + j) * width, lanes,
                            width,
                            scratch, logits_start + i * logits_stride + j, logits_stride, False, lanes,
                        )  # fmt: skip

                # E, s and U / s. A user's own item and the padding after the group are masked.
                for i in range(stripe_size):
                    user = group_start + stripe_start + i
                    user_logits = logits_start + i * logits_stride
                    exp_sum = full(exp_sums, 0, SUM_LANES)
                    store(scratch, user_logits + stripe_start + i, full(exp_sums, MASKED_LOGIT, 1))
                    store(scratch, user_logits + group_size, full(exp_sums, MASKED_LOGIT, SUM_LANES))
                    for offset in range(user_logits, user_logits + group_size, SUM_LANES):
                        exponentials = exp(load(scratch, offset, SUM_LANES))
                        store(scratch, offset, exponentials)
                        exp_sum = exp_sum + exponentials
                    store(exp_sums, user, reduce_lanes("sum", exp_sum))
                    for k in range(0, width, SUM_LANES):
                        divided = load(scaled_users, user * width + k, SUM_LANES) / load(exp_sums, user, 1)
                        store(scratch, divided_start + i * width + k, divided)

                for k in range(0, width, lanes):
                    # E V
                    for i in range(0, stripe_size, BLOCK_ROWS):
                        out_start = (group_start + stripe_start + i) * width + k
                        _multiply_block(
                            scratch, logits_start + i * logits_stride, logits_stride, 1,
                            unit_items, group_start * width + k, width,
                            group_size,
                            user_products, out_start, width, False, lanes,
                        )  # fmt: skip
                    # Eᵀ (U / s), where swapped strides transpose E. Later stripes add to the first one's result.
                    for j in range(0, group_size, BLOCK_ROWS):
                        out_start = (task * group_stride + j) * width + k
                        _multiply_block(
                            scratch, logits_start + j, 1, logits_stride,
                            scratch, divided_start + k, width,
                            stripe_size,
                            item_products, out_start, width, stripe_start > task_start, lanes,
                        )  # fmt: skip

    return body


def _finish_kernel(signature: str, dim: int, width: int) -> Body:
    """Build the kernel that writes the (pairs,) `losses`, and the (pairs, dim) `user_grads` and `item_grads`.

    Threads take ranges of groups. A pair's three dot products stay in registers while its features pass.
    """
    step = math.gcd(dim, SUM_LANES)

    def body(packed: int, start: int, stop: int) -> None:
        (
            group_starts, users, user_stride, scales, unit_items, inverse_norms,
            user_products, item_products, exp_sums, pull, group_stride, tasks_per_group,
            losses, user_grads, item_grads,
        ) = unpack(packed, signature)  # fmt: skip
        for group in range(start, stop):
            group_size = at(group_starts, group + 1) - at(group_starts, group)
            for member in range(group_size):
                pair = at(group_starts, group) + member
                offset = (group * group_stride + member) * width
                exp_sum = load(exp_sums, group * group_stride + member, 1)
                user_inverse_norm = load(inverse_norms, 2 * pair, 1)

                # The gradients for the two unit vectors. That of the pair's own cosine is the other unit vector.
                cosine = along_user = along_item = full(unit_items, 0, step)
                for k in range(0, dim, step):
                    unit_user = load(users, pair * user_stride + k, step) * user_inverse_norm
                    unit_item = load(unit_items, offset + k, step)
                    user_grad = load(user_products, offset + k, step) * (load(scales, pair, 1) / exp_sum)
                    user_grad = user_grad - unit_item * pull
                    item_grad = unit_user * -pull
                    # A smaller group may have tasks without users, which have written nothing.
                    first_task = group * tasks_per_group
                    tasks_with_users = -(-group_size // TASK_USERS)
                    for task in range(first_task, first_task + tasks_with_users):
                        item_grad = item_grad + load(item_products, (task * group_stride + member) * width + k, step)
                    store(user_grads, pair * dim + k, user_grad)
                    store(item_grads, pair * dim + k, item_grad)
                    cosine = cosine + unit_user * unit_item
                    along_user = along_user + unit_user * user_grad
                    along_item = along_item + unit_item * item_grad
                store(losses, pair, apply("log", exp_sum) - reduce_lanes("sum", cosine) * pull)

                # Back through the normalisation: drop the component along each unit vector, and divide by the norm.
                # The user's factor has the inverse norm in it, because it multiplies the user's raw vector.
                user_factor = reduce_lanes("sum", along_user) * user_inverse_norm
                item_factor = reduce_lanes("sum", along_item)
                for k in range(0, dim, step):
                    user_grad = load(user_grads, pair * dim + k, step)
                    user_grad = user_grad - load(users, pair * user_stride + k, step) * user_factor
                    item_grad = load(item_grads, pair * dim + k, step)
                    item_grad = item_grad - load(unit_items, offset + k, step) * item_factor
                    store(user_grads, pair * dim + k, user_grad * user_inverse_norm)
                    store(item_grads, pair * dim + k, item_grad * load(inverse_norms, 2 * pair + 1, 1))

    return body


def _product_lanes(dim: int) -> int:
    """Return the lanes in each row of `_multiply_block`: as many as registers allow, halved until they divide `dim`."""
    register_bytes, num_registers = registers()
    registers_per_row = 4 if num_registers == 32 else 2  # six rows then take 24 of 32 registers, or 12 of 16
    lanes = max(SUM_LANES, registers_per_row * register_bytes // 4)
    while lanes > SUM_LANES and dim % lanes:
        lanes //= 2
    return lanes


def cosine_softmax(
    users: Tensor, items: Tensor, scales: Tensor, pull: float, sizes: list[int]
) -> tuple[Tensor, Tensor]:
    """Compute a softmax loss on user-item cosines with in-batch negatives, and its gradients, in fused kernels.

    Pair k is `users[k]` and `items[k]`. Its negatives are the items j ≠ k of its group, and its loss is

        log Σ_j exp(scales[k] * cos(users[k], items[j])) - pull * cos(users[k], items[k])

    Args:
        users, items: (n, dim) float32 vectors of the n pairs.
        scales: (n,) inverse temperatures. They must be too small to overflow `exp`: no maximum is subtracted.
        pull: the weight of a pair's own cosine.
        sizes: the sizes of the groups, which are consecutive pairs. They add up to n.

    Returns:
        The sum of the pairs' losses, and the (2, n, dim) gradients for `users` and `items`.
    """
    # The kernels take a stride from row to row, since a batch's users and items are often views of one tensor.
    if users.stride(1) != 1:
        users = users.contiguous()
    if items.stride(1) != 1:
        items = items.contiguous()
    scales = scales.float().contiguous()

    num_pairs, dim = users.shape
    num_groups = len(sizes)
    lanes = _product_lanes(dim)
    width = ceil_div(dim, lanes) * lanes
    group_stride = ceil_div(max(sizes) + BLOCK_ROWS, lanes) * lanes  # a group's last block may reach past its end
    group_starts = torch.from_numpy(np.cumsum([0, *sizes]))
    range_per_group = np.arange(num_groups + 1)

    scaled_users, unit_items, item_panels, user_products = empty((4, num_groups, group_stride, width), users.dtype)
    inverse_norms = users.new_empty(num_pairs, 2)
    launch(
        _normalise_kernel, (dim, lanes, width), range_per_group,
        group_starts, users, users.stride(0), items, items.stride(0), scales,
        scaled_users, unit_items, item_panels, inverse_norms, group_stride,
    )  # fmt: skip

    # A task is its group, its first user within the group, and the group's size.
    tasks_per_group = ceil_div(max(sizes), TASK_USERS)
    tasks = torch.tensor(
        [(group, task * TASK_USERS, size) for group, size in enumerate(sizes) for task in range(tasks_per_group)]
    )
    item_products = empty((len(tasks), group_stride, width), users.dtype)
    exp_sums = users.new_empty(num_groups, group_stride)
    scratch = empty((len(tasks), STRIPE_USERS, group_stride + ROW_PADDING + width), users.dtype)
    launch(
        _products_kernel, (lanes, width), np.arange(len(tasks) + 1),
        tasks, scaled_users, unit_items, item_panels,
        user_products, item_products, exp_sums, scratch, group_stride,
    )  # fmt: skip

    losses = users.new_empty(num_pairs)
    grads = empty((2, num_pairs, dim), users.dtype)
    user_grads, item_grads = grads
    launch(
        _finish_kernel, (dim, width), range_per_group,
        group_starts, users, users.stride(0), scales, unit_items, inverse_norms,
        user_products, item_products, exp_sums, pull, group_stride, tasks_per_group,
        losses, user_grads, item_grads,
    )  # fmt: skip
    return losses.sum(), grads
