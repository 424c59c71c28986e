import numpy as np
import pytest
import scipy.sparse

import ops_ascend as ops
from tests.support import same_edges

SHAPE = (9, 12)


def dense_with_edge_ids(g, edge_ids):
    """Return the graph's dense matrix, with each edge's entry of `edge_ids` plus one as its value."""
    matrix = g.to_scipy()
    matrix.data = edge_ids.numpy() + 1
    return matrix.toarray()


@pytest.mark.parametrize("seed", range(5))
def test_queries_equal_scipy(seed):
    rng = np.random.default_rng(seed)
    num_rows, num_columns = SHAPE
    cells = rng.permutation(num_rows * num_columns)[: 10 * seed]
    # An entry's value is its edge id plus one, so 0 means that there is no edge.
    matrix = scipy.sparse.coo_array((np.arange(len(cells)) + 1, divmod(cells, num_columns)), SHAPE)
    csr = matrix.tocsr()
    dense = matrix.toarray()
    g = ops.Graph.from_scipy(matrix)
    rows = rng.integers(num_rows, size=20)
    columns = rng.integers(num_columns, size=20)

    indptr, indices, ids = ops.to_csr(g)
    assert np.array_equal(indptr, csr.indptr)
    assert np.array_equal(scipy.sparse.csr_array((ids + 1, indices, indptr), SHAPE).toarray(), dense)
    assert same_edges(ops.from_csr(indptr, indices, ids, num_columns), g)
    assert np.array_equal(g.to_scipy().toarray(), dense > 0)

    assert np.array_equal(ops.row_nnz(g, rows), np.diff(csr.indptr)[rows])
    neighbors, ids = ops.row_neighbors(g, 4)
    assert sorted(neighbors.tolist()) == np.flatnonzero(dense[4]).tolist()
    assert np.array_equal(dense[4, neighbors.numpy()], ids + 1)
    assert np.array_equal(ops.edge_ids(g, rows, columns), dense[rows, columns] - 1)

    assert np.array_equal(dense_with_edge_ids(*ops.slice_rows(g, rows)), csr[rows].toarray())
    assert np.array_equal(dense_with_edge_ids(*ops.slice_matrix(g, rows, columns)), csr[rows][:, columns].toarray())


def test_duplicates_answer_with_the_lowest_id():
    g = ops.Graph.from_edges([1, 0, 0], [0, 1, 1])
    assert ops.edge_ids(g, [0], [1]).tolist() == [1]
