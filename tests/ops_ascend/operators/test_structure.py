import numpy as np
import pytest
import scipy.sparse
import torch

import ops_ascend as ops
from tests.support import same_edges


@pytest.mark.parametrize("seed", range(5))
def test_queries_equal_scipy(seed):
    random = np.random.default_rng(seed)
    cells = random.permutation(9 * 12)[: 10 * seed]
    matrix = scipy.sparse.coo_array((np.arange(len(cells)) + 1, divmod(cells, 12)), (9, 12))  # value = edge id + 1
    g, csr, table = ops.Graph.from_scipy(matrix), matrix.tocsr(), matrix.toarray()
    rows, columns = random.integers(9, size=20), random.integers(12, size=20)

    indptr, indices, ids = ops.to_csr(g)
    assert np.array_equal(indptr, csr.indptr)
    assert np.array_equal(scipy.sparse.csr_array((ids + 1, indices, indptr), (9, 12)).toarray(), table)
    assert same_edges(ops.from_csr(indptr, indices, ids, 12), g)
    assert np.array_equal(g.to_scipy().toarray(), table > 0)
    assert np.array_equal(ops.row_nnz(g, rows), np.diff(csr.indptr)[rows])
    neighbours, ids = ops.row_neighbors(g, 4)
    assert sorted(neighbours.tolist()) == np.flatnonzero(table[4]).tolist()
    assert np.array_equal(table[4, neighbours.numpy()], ids + 1)
    assert np.array_equal(ops.edge_ids(g, rows, columns), table[rows, columns] - 1)
    for (part, ids), wanted in (
        (ops.slice_rows(g, rows), csr[rows]),
        (ops.slice_matrix(g, rows, columns), csr[rows][:, columns]),
    ):
        found = part.to_scipy()
        found.data = ids.numpy() + 1
        assert np.array_equal(found.toarray(), wanted.toarray())


def test_duplicates_answer_with_the_lowest_id():
    assert ops.edge_ids(ops.Graph.from_edges([1, 0, 0], [0, 1, 1]), [0], [1]).tolist() == [1]


@pytest.mark.parametrize(
    ("op", "oracle"),
    {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.floor_divide,
        "mod": np.mod,
        "le": np.less_equal,
    }.items(),
)
def test_id_arithmetic_equals_numpy(op, oracle):
    a, b = np.array([7, -7, 0, 9], np.int32), np.array([2, 2, -3, -1], np.int32)
    assert np.array_equal(ops.id_arithmetic(op, a, b), oracle(a, b))
    assert np.array_equal(ops.id_arithmetic(op, a, 4), oracle(a, 4))


def test_ids_never_wrap():
    assert ops.cast_ids([2**31 - 1], 32).dtype == torch.int32 and ops.select_ids([5, 6], [1, 1]).tolist() == [6, 6]
    for call in (
        lambda: ops.cast_ids([2**31], 32),
        lambda: ops.id_arithmetic("add", torch.tensor([2**31 - 1]).int(), 1),
        lambda: ops.id_arithmetic("mul", [2**62], 4),
        lambda: ops.id_arithmetic("div", [-(2**63)], -1),
    ):
        with pytest.raises(OverflowError):
            call()
    with pytest.raises(ValueError, match="index"):
        ops.select_ids([5], [-1])
