import pytest
import torch

import ops_ascend as ops
from tests.ops_ascend.operators.against_dgl import assert_same_with_gradients, random_leaf
from tests.support import need_dgl


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
def test_segment_reduce_equals_dgl(each_backend, reducer):
    lengths = torch.tensor([3, 0, 1, 6, 0])
    value = random_leaf(10, 7)
    actual = ops.segment_reduce(lengths, value, reducer)
    expected = need_dgl().ops.segment_reduce(lengths, value, reducer)
    assert_same_with_gradients(actual, expected, [value])
