"""PyG layers with inputs. Each must give the same with the bridge, on any device, as without it on the CPU."""

import copy

import torch
from torch.testing import assert_close
from torch_geometric import nn
from torch_geometric.utils import add_self_loops, degree

from ops_ascend import pyg_bridge

NUM_NODES = 9
NUM_EDGES = 30
WIDTH = 4


class CustomScaledCopy(nn.MessagePassing):
    def forward(self, x, edge_index, w):
        edge_index, w = add_self_loops(edge_index, w, num_nodes=len(x))
        return self.propagate(edge_index, x=x, w=w / degree(edge_index[1], dtype=x.dtype)[edge_index[1]])

    def message(self, x_j, w):
        return 0.5 * x_j * w.view(-1, 1)

    def update(self, summed, x):
        return summed + x


class CustomDifference(nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return (x_j - x_i).tanh()


class CustomSquare(CustomDifference):
    def message(self, x_j):
        return x_j * x_j


class CustomPropagate(nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def propagate(self, edge_index, **kwargs):
        return 2 * super().propagate(edge_index, **kwargs)

    def message(self, x_j):
        return x_j


class AllPoolings(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.aggr.AttentionalAggregation(torch.nn.Linear(WIDTH, 1))

    def forward(self, x, batch):
        pools = nn.global_add_pool, nn.global_mean_pool, nn.global_max_pool
        return torch.cat([*(pool(x, batch, 4) for pool in pools), self.attention(x, batch, dim_size=4)])


REVERSED_FLOW = {"flow": "target_to_source"}
# A case is a function that builds the layer, and a letter for each of its inputs, as `make_inputs` lists them.
# The layers that the bridge runs without gathering features for each edge.
FUSED_CASES = {
    "gcn": (lambda: nn.GCNConv(WIDTH, WIDTH), "xe"),
    "gcn weighted": (lambda: nn.GCNConv(WIDTH, WIDTH, improved=True), "xew"),
    "gcn backwards": (lambda: nn.GCNConv(WIDTH, WIDTH, **REVERSED_FLOW), "xew"),
    "gcn stacked": (lambda: nn.GCNConv(WIDTH, WIDTH), "sew"),
    "sage": (lambda: nn.SAGEConv(WIDTH, WIDTH), "xe"),
    "sage bipartite max": (lambda: nn.SAGEConv(WIDTH, WIDTH, "max"), "pe"),
    "gin": (lambda: nn.GINConv(torch.nn.Linear(WIDTH, WIDTH), train_eps=True), "xe"),
    "gin backwards": (lambda: nn.GINConv(torch.nn.Linear(WIDTH, WIDTH), **REVERSED_FLOW), "xe"),
    "gat": (lambda: nn.GATConv(WIDTH, WIDTH, 2), "xe"),
    "gat bipartite": (lambda: nn.GATConv((WIDTH, WIDTH), WIDTH, 2, edge_dim=2), "pea"),
    "gat backwards, no loops": (lambda: nn.GATConv(WIDTH, WIDTH, add_self_loops=False, **REVERSED_FLOW), "xe"),
    "lightgcn": (lambda: nn.LGConv(), "xe"),
    "lightgcn weighted": (lambda: nn.LGConv(), "xew"),
    "rgcn": (lambda: nn.RGCNConv(WIDTH, WIDTH, 3), "xet"),
    "rgcn bipartite bases": (lambda: nn.RGCNConv((WIDTH, WIDTH), WIDTH, 3, 2, aggr="add"), "pet"),
    "rgcn blocks": (lambda: nn.RGCNConv(WIDTH, 6, 3, num_blocks=2), "xet"),
    "rgcn many types": (lambda: nn.RGCNConv(WIDTH, WIDTH, 12), "qet"),
    "rgcn many types, blocks": (lambda: nn.RGCNConv(WIDTH, 6, 12, num_blocks=2, aggr="add"), "qet"),
    "rgcn max": (lambda: nn.RGCNConv(WIDTH, WIDTH, 2, aggr="max"), "xet"),
    "rgcn featureless": (lambda: nn.RGCNConv(NUM_NODES, WIDTH, 2), "0et"),
    "appnp": (lambda: nn.APPNP(2, 0.1), "xe"),
    "custom copy": (lambda: CustomScaledCopy("min"), "xew"),
}
# The layers that only get our `scatter` and `softmax`.
UNFUSED_CASES = {
    "gatv2": (lambda: nn.GATv2Conv(WIDTH, WIDTH, 2), "xe"),
    "transformer": (lambda: nn.TransformerConv(WIDTH, WIDTH, 2), "xe"),
    "several aggregations": (lambda: nn.SAGEConv(WIDTH, WIDTH, ["mean", "std", "min"]), "xe"),
    "sage bipartite backwards": (lambda: nn.SAGEConv(WIDTH, WIDTH, project=True, **REVERSED_FLOW), "xe"),
    "decomposed": (lambda: nn.GCNConv(WIDTH, WIDTH, decomposed_layers=2), "xe"),
    "custom difference": (lambda: CustomDifference("max"), "xe"),
    "custom square": (lambda: CustomSquare("mean"), "xe"),
    "custom propagate": (lambda: CustomPropagate(), "xe"),
    "pooling": (AllPoolings, "xb"),
}
CASES = FUSED_CASES | UNFUSED_CASES
# The layers whose products the bridge takes in another order than PyG, so that their last bits may differ.
REORDERED_CASES = ("rgcn many types", "rgcn many types, blocks")


def make_inputs(codes, device):
    """Return a seeded input for each letter in `codes`, and the float tensors to take gradients for.

    Node 8 has no edge. There are self-loops and duplicate edges, and graph 2 of the batch is empty.
    """
    torch.manual_seed(1)
    edge_index = torch.randint(NUM_NODES - 1, (2, NUM_EDGES))
    edge_index[:, :3] = torch.tensor([[0, 1, 1], [0, 2, 2]])

    def leaf(*shape, lowest=-0.5):
        return (torch.rand(shape) + lowest).to(device).requires_grad_()

    features = leaf(NUM_NODES, WIDTH)
    dst_features = leaf(NUM_NODES + 2, WIDTH)
    stacked_features = leaf(2, NUM_NODES, WIDTH)
    edge_weights = leaf(NUM_EDGES, lowest=0)
    edge_attributes = leaf(NUM_EDGES, 2)
    inputs = {
        "x": features,
        "p": (features, dst_features),  # a pair, for a bipartite graph with more destinations
        "q": (features, dst_features.repeat(5, 1)),  # likewise, and most destinations have no edge
        "s": stacked_features,
        "e": edge_index.to(device),
        "w": edge_weights,
        "a": edge_attributes,
        "t": torch.randint(2, (NUM_EDGES,)).to(device),  # edge types
        "b": torch.tensor([0, 0, 0, 1, 1, 3, 3, 3, 3]).to(device),  # each node's graph in a batch
        "0": None,
    }
    leaves = [features, dst_features, stacked_features, edge_weights, edge_attributes]
    return [inputs[code] for code in codes], leaves


def outputs_and_gradients(layer, input_codes, device):
    """Run a copy of `layer` twice on `device`, and return its outputs and all gradients on the CPU."""
    layer = copy.deepcopy(layer).to(device)
    inputs, leaves = make_inputs(input_codes, device)
    outputs = [layer(*inputs) for _ in range(2)]  # the second call uses what the first cached
    grads = torch.autograd.grad(sum(outputs).sin().sum(), [*leaves, *layer.parameters()], allow_unused=True)
    return [None if tensor is None else tensor.cpu() for tensor in (*outputs, *grads)]


def compare(name, device, context):
    """Assert that a case gives the same with the bridge, on `device` and inside `context`, as stock PyG on the CPU."""
    make_layer, input_codes = CASES[name]
    torch.manual_seed(0)
    layer = make_layer()
    expected = outputs_and_gradients(layer, input_codes, "cpu")
    pyg_bridge.enable()
    try:
        with context:
            assert_close(outputs_and_gradients(layer, input_codes, device), expected, rtol=1e-3, atol=1e-4)
    finally:
        pyg_bridge.disable()
