import copy

import pytest
import torch
from torch.testing import assert_close

import ops_ascend as ops
from gnn_ascend.models.gine import GINEConv
from gnn_ascend.models.layers.inputs import Attributed
from tests.support import need_pyg


@pytest.mark.slow
@pytest.mark.parametrize("edge_width", [0, 3])
def test_the_layer_and_its_gradients_equal_pyg_s(edge_width):
    pyg = need_pyg()
    torch.manual_seed(0)
    edges = torch.randint(12, (2, 40))
    x = torch.randn(12, 8, requires_grad=True)
    edge_features = torch.randn(40, edge_width)
    ours = GINEConv(8, 5, 4, edge_width)
    graph = ops.Graph(*edges, 12, 12)
    if edge_width:
        theirs = pyg.nn.GINEConv(copy.deepcopy(ours.nn), edge_dim=edge_width)
    else:
        theirs = pyg.nn.GINConv(copy.deepcopy(ours.nn))
    assert theirs.load_state_dict(ours.state_dict(), strict=False).missing_keys == ["eps"]

    actual = ours(Attributed(graph, edge_features) if edge_width else graph, x)
    expected = theirs(x, edges, edge_features) if edge_width else theirs(x, edges)
    assert_close(actual, expected)
    gradients = torch.autograd.grad(actual.square().sum(), [x, *ours.parameters()])
    assert_close(gradients, torch.autograd.grad(expected.square().sum(), [x, *theirs.parameters()]))
