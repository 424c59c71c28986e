import numpy as np
import pytest
import torch
from numpy.polynomial import chebyshev
from torch.testing import assert_close

import ops_ascend as ops
from gnn_ascend.models.chebycf import ChebyCF, plateau_coefficients
from gnn_ascend.models.layers.item_gram import ItemGram
from gnn_ascend.models.layers.relatives import mean_of_relatives


def clicks(seed, users, items):
    random = np.random.default_rng(seed)
    matrix = random.random((users, items)) < np.where(np.arange(users)[:, None] % 5 == np.arange(items) % 5, 0.5, 0.03)
    matrix[:, -1] = False
    degrees = [np.maximum(matrix.sum(axis, keepdims=True), 1) for axis in (0, 1)]
    return matrix, matrix / np.sqrt(degrees[0] * degrees[1]), (users, items, *map(torch.tensor, matrix.nonzero()))


@pytest.mark.parametrize("shape", [(90, 70), (40, 120), (6, 9)])
def test_the_singular_values_are_numpy_s(shape):
    torch.manual_seed(0)
    _, normalised, arguments = clicks(0, *shape)
    vectors = ItemGram(*arguments).leading_eigenvectors(8, torch.device("cpu")).double().numpy()
    wanted = np.linalg.svd(normalised, compute_uv=False)[: min(8, np.linalg.matrix_rank(normalised))]
    assert np.linalg.norm(normalised @ vectors, axis=0) == pytest.approx(wanted, abs=1e-3)
    assert vectors.T @ vectors == pytest.approx(np.eye(len(wanted)), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("order", "alpha", "beta"), [(1, 0, 0), (8, 0.2, 0.4), (3, 0.5, -0.2)])
def test_chebycf_equals_its_dense_form(seed, order, alpha, beta):
    matrix, normalised, arguments = clicks(seed, 60, 50)
    model = ChebyCF(*arguments, order=order, rank=5, alpha=alpha, beta=beta)
    model.fit()
    values, vectors = np.linalg.eigh(normalised.T @ normalised)
    response = chebyshev.chebval(1 - 2 * values, plateau_coefficients(order, 1.5)) + alpha * (np.arange(50) >= 45)
    lean = np.maximum(matrix.sum(0), 1.0) ** beta
    wanted = (matrix[:7] / lean) @ (vectors * response) @ vectors.T * lean
    users, items = matrix[:7].nonzero()
    assert model.history_scores(ops.Graph(items, users, 50, 7)).numpy() == pytest.approx(wanted, abs=2e-3)


def test_the_plateau_on_a_worked_example():
    # 1, 1/2 and 0 at the roots -√3/2, 0 and √3/2 lie on the line 1/2 - x/√3.
    assert plateau_coefficients(2, 1.5) == pytest.approx([0.5, -(3**-0.5), 0])


def test_relatives_on_a_worked_example():
    # Items 0 to 3. Genre 4 has 0, 1 and 2; genre 5 has 1 and 2. Items 2 and 3 are new.
    pairs = torch.tensor([[0, 4], [1, 4], [2, 4], [1, 5], [2, 5]])
    g = ops.Graph(*torch.cat([pairs, pairs.flip(1)]).T)
    values, known = torch.tensor([[2.0, 6, 9, 9, 9, 9], [1, 1, 0, 0, 0, 0]]).unsqueeze(2)
    assert_close(mean_of_relatives(g, values, known)[:4, 0], torch.tensor([4.0, 5, 5, 0]))
