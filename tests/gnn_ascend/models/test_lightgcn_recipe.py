"""The parts of the default recipe, on examples small enough to work by hand."""

import math

import pytest
import torch
from scipy.special import lambertw
from torch.testing import assert_close

from gnn_ascend.models.lightgcn import LightGCN


def two_users(**settings):
    """User 0 has the items 0 and 1, user 1 has item 0, and nobody has item 2. With no layers, h is the table."""
    model = LightGCN(2, 3, torch.tensor([0, 0, 1]), torch.tensor([0, 1, 0]), dim=2, layers=0, **settings)
    model.embedding.data = torch.tensor([[3.0, 0], [0, 2], [5, 0], [0, 1], [1, 1]])
    return model


@pytest.mark.parametrize(("size", "wanted"), [(2000, 0.9 / math.log(1000)), (200, 0.9 / math.log(100)), (4, 0.3909)])
def test_the_temperature_falls_as_the_data_gets_sparser(size, wanted):
    ids = torch.arange(size)  # one pair for each user and item, so users * items / (2 * pairs) is size / 2
    assert LightGCN(size, size, ids, ids).temperature == pytest.approx(wanted, abs=1e-4)
    assert LightGCN(size, size, ids, ids, temperature=0.2).temperature == 0.2


def test_the_popularity_term_is_added_to_cosines():
    users, items, bias = two_users(temperature=0.5, popularity=0.8).factors()
    assert_close(users @ items.T, torch.tensor([[1, 0, 0.5**0.5], [0, 1, 0.5**0.5]]))
    assert bias.tolist() == pytest.approx([0.8 * 0.5 * math.log(2), 0, 0])
    assert not two_users(loss="bpr").factors()[2].any()


def test_sharpness_follows_each_user_s_gap():
    # The mean item by count is (2/3, 1/3). Users' own means are (1/2, 1/2) and (1, 0). The gaps are 1/6 and 1/3.
    model = two_users(adaptive=3, temperature=0.5)
    model.start_epoch(0)
    assert model.logit_scale.tolist() == [1, 1]
    model.start_epoch(1)
    logit_scale = [math.exp(-lambertw(3 * centred).real) for centred in (-1 / 12, 1 / 12)]
    assert model.logit_scale.tolist() == pytest.approx(logit_scale)
    assert logit_scale == pytest.approx([1.4296, 0.8156], abs=1e-4)
    # In the batch (0, 1), (1, 0) each positive cosine is 0 and each negative is 1.
    loss = model.loss(torch.tensor([0, 1]), torch.tensor([1, 0]), None)
    assert loss.item() == pytest.approx(sum(logit_scale) / 0.5 / 2)


def test_smoothing_turns_the_table_toward_the_leading_eigenvectors():
    # A path user 0 - item 0 - user 1 - item 1. Eigenvector j has sqrt(degree) cos(jkπ/3) at its k-th node.
    model = LightGCN(2, 2, torch.tensor([0, 1, 1]), torch.tensor([0, 0, 1]), dim=2, smoothing=30, init_std=0.5)
    model.initialise()
    leading = torch.tensor([[1, 2**0.5, 2**0.5, 1], [2**0.5, -1, 1, -(2**0.5)]]) / 6**0.5
    table = model.embedding.detach()
    assert_close(table @ table.T, leading.T @ leading)  # orthogonal columns, of length 0.5 * sqrt(4)
