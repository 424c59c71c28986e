import math

import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from ops_ascend.backends.cpu.pdist import pair_index, row_of_pair


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, math.inf])
@pytest.mark.parametrize("shape", [(1, 37), (2, 37), (3, 0), (131, 37)])
def test_pdist_equals_torch(backend, p, shape):
    # Rounding makes some differences zero or tied, and the repeated row makes one distance zero.
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).round(decimals=1)
    x[-1] = x[0]
    x.requires_grad_()
    with ops.use_backend(backend):
        actual = ops.pdist(x, p)
    expected = torch.pdist(x, p)
    assert_close(actual, expected)
    if len(expected) > 0 and shape[1] > 0:
        grad = torch.randn_like(actual)
        assert_close(torch.autograd.grad(actual, x, grad), torch.autograd.grad(expected, x, grad))


def test_near_equal_rows_keep_their_precision():
    x = torch.full((2, 40_000), 1000.0)
    x[1, -1] += 2**-10
    assert ops.pdist(x).tolist() == [2**-10]


def test_half_accumulates_in_float32():
    x = torch.tensor([[0.0], [8.0]]).expand(2, 40_000).half()  # the sum of squares would overflow in float16
    assert ops.pdist(x).tolist() == [1600]


@pytest.mark.parametrize("n", [70_000, 2**31 - 1])
def test_pairs_are_located_exactly_past_2_to_the_31(n):
    for row in (0, 1, n // 2, n - 3, n - 2):
        assert row_of_pair(pair_index(row, row + 1, n), n) == row
        assert row_of_pair(pair_index(row, n - 1, n), n) == row
    last_pair = n * (n - 1) // 2 - 1
    assert last_pair > 2**31
    assert pair_index(n - 2, n - 1, n) == last_pair
