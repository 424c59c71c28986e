"""PyG programs. Each gives the same with the bridge on any device as without it on the CPU."""

import copy
import itertools

import torch
from torch.testing import assert_close
from torch_geometric import nn
from torch_geometric.utils import add_self_loops, degree

from ops_ascend import pyg_bridge

N, E, D = 9, 30, 4


class OwnCopy(nn.MessagePassing):
    def forward(self, x, edge_index, w):
        edge_index, w = add_self_loops(edge_index, w, num_nodes=len(x))
        return self.propagate(edge_index, x=x, w=w / degree(edge_index[1], dtype=x.dtype)[edge_index[1]])

    def message(self, x_j, w):
        return 0.5 * x_j * w.view(-1, 1)

    def update(self, summed, x):
        return summed + x


class OwnDifference(nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return (x_j - x_i).tanh()


class OwnSquare(OwnDifference):
    def message(self, x_j):
        return x_j * x_j


class OwnPropagate(nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def propagate(self, edge_index, **kwargs):
        return 2 * super().propagate(edge_index, **kwargs)

    def message(self, x_j):
        return x_j


class Pooled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.aggr.AttentionalAggregation(torch.nn.Linear(D, 1))

    def forward(self, x, batch):
        pools = nn.global_add_pool, nn.global_mean_pool, nn.global_max_pool
        return torch.cat([*(pool(x, batch, 4) for pool in pools), self.attention(x, batch, dim_size=4)])


BACK = {"flow": "target_to_source"}
# Inputs: x features, s a stack of them, p a pair with more destinations, e edges, w weights, a attributes, t types.
COPIES = {
    "gcn": (lambda: nn.GCNConv(D, D), "xe"),
    "gcn weighted": (lambda: nn.GCNConv(D, D, improved=True), "xew"),
    "gcn backwards": (lambda: nn.GCNConv(D, D, **BACK), "xew"),
    "gcn stacked": (lambda: nn.GCNConv(D, D), "sew"),
    "sage": (lambda: nn.SAGEConv(D, D), "xe"),
    "sage bipartite max": (lambda: nn.SAGEConv(D, D, "max"), "pe"),
    "gin": (lambda: nn.GINConv(torch.nn.Linear(D, D), train_eps=True), "xe"),
    "gin backwards": (lambda: nn.GINConv(torch.nn.Linear(D, D), **BACK), "xe"),
    "gat": (lambda: nn.GATConv(D, D, 2), "xe"),
    "gat bipartite": (lambda: nn.GATConv((D, D), D, 2, edge_dim=2), "pea"),
    "gat backwards, no loops": (lambda: nn.GATConv(D, D, add_self_loops=False, **BACK), "xe"),
    "lightgcn": (lambda: nn.LGConv(), "xe"),
    "lightgcn weighted": (lambda: nn.LGConv(), "xew"),
    "rgcn": (lambda: nn.RGCNConv(D, D, 3), "xet"),
    "rgcn bipartite bases": (lambda: nn.RGCNConv((D, D), D, 3, 2, aggr="add"), "pet"),
    "rgcn blocks": (lambda: nn.RGCNConv(D, 6, 3, num_blocks=2), "xet"),
    "rgcn max": (lambda: nn.RGCNConv(D, D, 2, aggr="max"), "xet"),
    "rgcn featureless": (lambda: nn.RGCNConv(N, D, 2), "0et"),
    "appnp": (lambda: nn.APPNP(2, 0.1), "xe"),
    "own copy": (lambda: OwnCopy("min"), "xew"),
}
OTHERS = {
    "gatv2": (lambda: nn.GATv2Conv(D, D, 2), "xe"),
    "transformer": (lambda: nn.TransformerConv(D, D, 2), "xe"),
    "several aggregations": (lambda: nn.SAGEConv(D, D, ["mean", "std", "min"]), "xe"),
    "decomposed": (lambda: nn.GCNConv(D, D, decomposed_layers=2), "xe"),
    "own difference": (lambda: OwnDifference("max"), "xe"),
    "own square": (lambda: OwnSquare("mean"), "xe"),
    "own propagate": (lambda: OwnPropagate(), "xe"),
    "pooling": (Pooled, "xb"),
}
CASES = COPIES | OTHERS


def inputs_of(kinds, device):
    """Node 8 has no edge. There are self-loops and repeats, and graph 2 of the batch is empty."""
    torch.manual_seed(1)
    edges = torch.randint(N - 1, (2, E))
    edges[:, :3] = torch.tensor([[0, 1, 1], [0, 2, 2]])
    floats = {"x": (N, D), "y": (N + 2, D), "s": (2, N, D), "w": (E,), "a": (E, 2)}
    made = {
        kind: (torch.rand(shape) - 0.5 * (kind != "w")).to(device).requires_grad_() for kind, shape in floats.items()
    }
    ids = {"e": edges, "t": torch.randint(2, (E,)), "b": torch.tensor([0, 0, 0, 1, 1, 3, 3, 3, 3])}
    given = {kind: x.to(device) for kind, x in ids.items()} | made | {"p": (made["x"], made["y"]), "0": None}
    return [given[kind] for kind in kinds], list(made.values())


def results(layer, kinds, device):
    layer, (inputs, leaves) = copy.deepcopy(layer).to(device), inputs_of(kinds, device)
    outs = [layer(*inputs) for _ in range(2)]  # the second call finds what the first built
    grads = torch.autograd.grad(sum(outs).sin().sum(), [*leaves, *layer.parameters()], allow_unused=True)
    return [x if x is None else x.cpu() for x in itertools.chain(outs, grads)]


def compare(name, device, within):
    make, kinds = CASES[name]
    torch.manual_seed(0)
    wanted = results(layer := make(), kinds, "cpu")
    pyg_bridge.enable()
    try:
        with within:
            assert_close(results(layer, kinds, device), wanted, rtol=1e-3, atol=1e-4)
    finally:
        pyg_bridge.disable()
