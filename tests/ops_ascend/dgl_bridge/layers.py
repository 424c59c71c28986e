"""DGL's layers that take a graph, each with inputs."""

import torch

from ops_ascend.runtime.dgl_import import import_dgl

N, E, D = 12, 72, 4
Linear = torch.nn.Linear
# Layer -> its arguments, and its inputs after the graph: x nodes, e edges, t edge types, n node types, c coordinates.
LAYERS = {
    "AGNNConv": ((), "x"),
    "APPNPConv": ((2, 0.1), "x"),
    "AtomicConv": (lambda: (torch.tensor([9.0]), torch.tensor([0.5]), torch.tensor([1.0])), "12"),
    "CFConv": ((D, D, D, D), "xe"),
    "ChebConv": ((D, D, 3), "xl"),
    "CuGraphGATConv": None,  # these three run on cuGraph, and not on DGL's kernels
    "CuGraphRelGraphConv": None,
    "CuGraphSAGEConv": None,
    "DGNConv": ((D, D, ["mean", "max", "dir1-av"], ["identity"], 2.0), "x0c"),
    "DenseChebConv": ((D, D, 2), "xL"),
    "DenseGraphConv": ((D, D), "x"),
    "DenseSAGEConv": ((D, D), "x"),
    "DotGatConv": ((D, D, 2), "x"),
    "EGATConv": ((D, D, D, D, 2), "xe"),
    "EGNNConv": ((D, D, D), "xc"),
    "EdgeConv": ((D, D), "x"),
    "EdgeGATConv": ((D, D, D, 2), "xe"),
    "GATConv": ((D, D, 2), "x"),
    "GATv2Conv": ((D, D, 2), "x"),
    "GCN2Conv": ((D, 1), "xx"),
    "GINConv": (lambda: (Linear(D, D), "max"), "x"),
    "GINEConv": (lambda: (Linear(D, D),), "xe"),
    "GMMConv": ((D, D, D, 2), "xe"),
    "GatedGCNConv": ((D, D, D), "xe"),
    "GatedGraphConv": ((D, D, 2, 2), "xt"),
    "GraphConv": ((D, D), "x"),
    "GroupRevRes": (lambda: (import_dgl().nn.GraphConv(2, 2),), "x"),
    "HGTConv": ((D, D, 2, 2, 2, 0.0), "xnt"),
    "NNConv": (lambda: (D, D, Linear(D, D * D)), "xe"),
    "PNAConv": ((D, D, ["mean", "min"], ["identity"], 2.0), "x"),
    "RelGraphConv": ((D, D, 2), "xt"),
    "SAGEConv": ((D, D, "pool"), "x"),
    "SGConv": ((D, D, 2), "x"),
    "TAGConv": ((D, D), "x"),
    "TWIRLSConv": ((D, D, D, 2), "x"),
    "TWIRLSUnfoldingAndAttention": ((D, 0.1, 1.0, 2), "x"),
    "SumPooling": ((), "x"),
    "AvgPooling": ((), "x"),
    "MaxPooling": ((), "x"),
    "GlobalAttentionPooling": (lambda: (Linear(D, 1),), "x"),
    "Set2Set": ((D, 2, 1), "x"),
    "WeightAndSum": ((D,), "x"),
    "EdgeWeightNorm": ((), "w"),
    "LabelPropagation": ((2, 0.5), "n"),
    "SortPooling": ((2,), "x"),
    "SetTransformerEncoder": ((D, 2, 2, D), "x"),
    "SetTransformerDecoder": ((D, 2, 2, D, 1, 2), "x"),
    "Sequential": (lambda: [import_dgl().nn.GraphConv(D, D)], "x"),
}


def batch_of_two(dgl):
    torch.manual_seed(0), dgl.seed(0)
    return dgl.batch([dgl.add_self_loop(dgl.rand_graph(N // 2, 30)) for _ in range(2)])


def prepared(name, device="cpu"):
    """A call of the layer, and the leaves of its gradient."""
    dgl, (arguments, kinds) = import_dgl(), LAYERS[name]
    g = batch_of_two(dgl)
    g = torch.zeros(N, N).index_put_(g.edges(), torch.ones(E)) if name.startswith("Dense") else g
    layer = getattr(dgl.nn, name)(*(arguments() if callable(arguments) else arguments)).eval().to(device)
    shapes = {"x": (N, D), "e": (E, D), "c": (N, 3), "w": (E,), "1": (N, 1), "2": (E, 1)}
    inputs = {kind: (torch.rand(shape) + 0.1).to(device).requires_grad_() for kind, shape in shapes.items()}
    others = {"t": torch.randint(2, (E,)).to(device), "n": torch.randint(2, (N,)).to(device)}
    others |= {"l": [2.0, 2.0], "L": 2.0, "0": None}

    def run():  # GroupRevRes frees its input
        return layer(g.to(device), *(inputs[kind] * 1 if kind in inputs else others[kind] for kind in kinds))

    # Its backward pass does not allow `grad`.
    return torch.no_grad()(run) if name == "GroupRevRes" else run, [*inputs.values(), *layer.parameters()]


def results(run, leaves):
    outs = run()
    outs = list(outs.values()) if isinstance(outs, dict) else list(outs) if isinstance(outs, tuple) else [outs]
    total = sum(out.sin().sum() for out in outs)
    grads = torch.autograd.grad(total, leaves, allow_unused=True) if total.requires_grad else ()
    return [x if x is None else x.cpu() for x in (*outs, *grads)]
