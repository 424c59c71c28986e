import numpy as np
import pytest
import torch

import ops_ascend as ops

NUMPY_FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.floor_divide,
    "mod": np.mod,
    "le": np.less_equal,
}


@pytest.mark.parametrize("op", NUMPY_FUNCTIONS)
def test_id_arithmetic_equals_numpy(op):
    lhs = np.array([7, -7, 0, 9], np.int32)
    rhs = np.array([2, 2, -3, -1], np.int32)
    assert np.array_equal(ops.id_arithmetic(op, lhs, rhs), NUMPY_FUNCTIONS[op](lhs, rhs))
    assert np.array_equal(ops.id_arithmetic(op, lhs, 4), NUMPY_FUNCTIONS[op](lhs, 4))


def test_ids_never_wrap():
    assert ops.cast_ids([2**31 - 1], 32).dtype == torch.int32
    with pytest.raises(OverflowError):
        ops.cast_ids([2**31], 32)
    with pytest.raises(OverflowError):
        ops.id_arithmetic("add", torch.tensor([2**31 - 1]).int(), 1)
    with pytest.raises(OverflowError):
        ops.id_arithmetic("mul", [2**62], 4)
    with pytest.raises(OverflowError):
        ops.id_arithmetic("div", [-(2**63)], -1)


def test_select_ids_refuses_a_negative_index():
    assert ops.select_ids([5, 6], [1, 1]).tolist() == [6, 6]
    with pytest.raises(ValueError, match="index"):
        ops.select_ids([5], [-1])
