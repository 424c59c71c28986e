import pytest
import torch

import ops_ascend as ops
from tests.ops_ascend.operators.against_dgl import NUM_EDGES, assert_same_with_gradients, graph_pair
from tests.support import need_dgl


@pytest.mark.parametrize("norm_by", ["dst", "src"])
@pytest.mark.parametrize("shape", [(), (7, 1), (40,)])
def test_edge_softmax_equals_dgl(each_backend, shape, norm_by):
    g, dgl_graph = graph_pair(1)
    logits = (50 * torch.randn(NUM_EDGES, *shape)).requires_grad_()  # large enough for a naive exp to overflow
    actual = ops.edge_softmax(g, logits, norm_by)
    expected = need_dgl().ops.edge_softmax(dgl_graph, logits, norm_by=norm_by)
    assert_same_with_gradients(actual, expected, [logits])
