import numpy as np
import pytest

from ops_ascend.backends.cpu.search import Panels


@pytest.mark.parametrize(
    ("queries", "rows", "width", "k"),
    [(1, 1, 1, 1), (7, 50, 3, 50), (250, 3000, 40, 9), (5, 40, 0, 3), (1, 30_000, 40, 9)],
)
@pytest.mark.parametrize("some", [False, True])
def test_equals_a_stable_sort_with_ties_and_hidden_rows(queries, rows, width, k, some):
    random = np.random.default_rng(rows)
    left, right, bias = (
        random.integers(-2, 3, shape).astype(np.float32) for shape in ((queries, width), (rows, width), rows)
    )
    hidden, among = random.random((queries, rows)) < 0.3, np.flatnonzero(random.random(rows) < 0.2) if some else None
    scores = np.where(hidden | (some and ~np.isin(np.arange(rows), among)), -np.inf, left @ right.T + bias)
    wanted = np.argsort(-scores, 1, kind="stable")[:, :k]
    got_scores, got = Panels(right, bias).best(
        left, k, np.append(0, hidden.sum(1).cumsum()), hidden.nonzero()[1].copy(), among
    )
    assert np.array_equal(got_scores, np.take_along_axis(scores, wanted, 1))
    assert np.array_equal(got[got_scores > -np.inf], wanted[got_scores > -np.inf])
