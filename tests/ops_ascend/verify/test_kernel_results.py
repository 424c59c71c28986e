"""The comparison of a reduction with the CPU's, on results that SciPy computes in float64."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import torch

from ops_ascend import parity
from ops_ascend.verify import kernel_results


def sum_by_scipy(g, x):
    src, dst = (ids.numpy() for ids in g.edges())
    matrix = scipy.sparse.csr_array((np.ones(len(src)), (dst, src)), (g.num_dst, g.num_src))
    return torch.from_numpy(matrix @ x.double().numpy()).to(x.dtype)


def difference(g, x, out, is_wanted=None):
    # These stand in for the Ascend back end's `Messages` and `Reduction`, whose import would load Triton.
    messages = SimpleNamespace(op="copy_lhs", nodes=x.unsqueeze(1), edges=None, matrix=None)
    reduction = SimpleNamespace(reduce="sum", out=out, winners=None, addend=None, divisor=1)
    return kernel_results.reduce_messages(out, g._adjacency("dst"), messages, reduction, is_wanted)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rounding_raises_no_alarm_and_one_wrong_value_does_at_any_scale(seed, dtype):
    generator = torch.Generator().manual_seed(seed)
    g = parity.hub_graph(200, 600)
    scales = 10 ** torch.randint(-8, 8, (200, 1), generator=generator).float()
    x = (torch.randn(200, 5, generator=generator) * scales).to(dtype)
    out = sum_by_scipy(g, x)
    assert difference(g, x, out) is None
    row_sizes = out.abs().amax(1)
    smallest_row = row_sizes.masked_fill(row_sizes == 0, torch.inf).argmin()
    out[smallest_row, out[smallest_row].abs().argmax()] *= 1.05
    assert difference(g, x, out).startswith("1 of 1,000 values differ")


def test_a_long_sum_of_equal_terms_raises_no_alarm():
    """Adding them one by one in float32 is off by far more than the usual tolerance."""
    g = parity.hub_graph(4, 200_000, 1)
    x = torch.full((4, 1), 0.1)
    assert difference(g, x, sum_by_scipy(g, x)) is None


def test_a_part_of_a_large_graph_has_the_hub_and_rows_from_everywhere(monkeypatch):
    monkeypatch.setattr(kernel_results, "MAX_MESSAGE_VALUES", 4000)
    g = parity.hub_graph(20_000, 80_000, 100)
    x = torch.randn(20_000, 2, generator=torch.Generator().manual_seed(0))
    out = sum_by_scipy(g, x)
    assert "of 2,0" in difference(g, x, out + 1)  # 1,024 rows and the hub
    assert difference(g, x, out) is None
    for rows in (slice(1, 2), *(slice(start, start + 400) for start in range(0, 20_000, 4000))):  # a core's share
        spoilt = out.clone()
        spoilt[rows] += 1
        assert difference(g, x, spoilt), rows


def test_rows_that_were_not_asked_for_may_hold_anything():
    g, x = parity.hub_graph(10, 40), torch.ones(10, 3)
    is_wanted = torch.tensor([0, 1] * 5, dtype=torch.int32)
    out = sum_by_scipy(g, x).masked_fill(is_wanted.view(-1, 1) == 0, torch.nan)
    assert difference(g, x, out, is_wanted) is None
    assert difference(g, x, out, 1 - is_wanted)
