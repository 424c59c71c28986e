"""DGL's layers that take a graph, each with inputs."""

import torch

from ops_ascend.runtime.dgl_import import import_dgl

NUM_NODES = 12
NUM_EDGES = 72
WIDTH = 4
Linear = torch.nn.Linear
# For each layer: its constructor's arguments, or a function that makes them; and a character for each input after the
# graph, as `prepared` lists them. None marks a layer that cannot be tested.
LAYERS = {
    "AGNNConv": ((), "x"),
    "APPNPConv": ((2, 0.1), "x"),
    "AtomicConv": (lambda: (torch.tensor([9.0]), torch.tensor([0.5]), torch.tensor([1.0])), "12"),
    "CFConv": ((WIDTH, WIDTH, WIDTH, WIDTH), "xe"),
    "ChebConv": ((WIDTH, WIDTH, 3), "xl"),
    "CuGraphGATConv": None,  # these three run on cuGraph, and not on DGL's kernels
    "CuGraphRelGraphConv": None,
    "CuGraphSAGEConv": None,
    "DGNConv": ((WIDTH, WIDTH, ["mean", "max", "dir1-av"], ["identity"], 2.0), "x0c"),
    "DenseChebConv": ((WIDTH, WIDTH, 2), "xL"),
    "DenseGraphConv": ((WIDTH, WIDTH), "x"),
    "DenseSAGEConv": ((WIDTH, WIDTH), "x"),
    "DotGatConv": ((WIDTH, WIDTH, 2), "x"),
    "EGATConv": ((WIDTH, WIDTH, WIDTH, WIDTH, 2), "xe"),
    "EGNNConv": ((WIDTH, WIDTH, WIDTH), "xc"),
    "EdgeConv": ((WIDTH, WIDTH), "x"),
    "EdgeGATConv": ((WIDTH, WIDTH, WIDTH, 2), "xe"),
    "GATConv": ((WIDTH, WIDTH, 2), "x"),
    "GATv2Conv": ((WIDTH, WIDTH, 2), "x"),
    "GCN2Conv": ((WIDTH, 1), "xx"),
    "GINConv": (lambda: (Linear(WIDTH, WIDTH), "max"), "x"),
    "GINEConv": (lambda: (Linear(WIDTH, WIDTH),), "xe"),
    "GMMConv": ((WIDTH, WIDTH, WIDTH, 2), "xe"),
    "GatedGCNConv": ((WIDTH, WIDTH, WIDTH), "xe"),
    "GatedGraphConv": ((WIDTH, WIDTH, 2, 2), "xt"),
    "GraphConv": ((WIDTH, WIDTH), "x"),
    "GroupRevRes": (lambda: (import_dgl().nn.GraphConv(2, 2),), "x"),
    "HGTConv": ((WIDTH, WIDTH, 2, 2, 2, 0.0), "xnt"),
    "NNConv": (lambda: (WIDTH, WIDTH, Linear(WIDTH, WIDTH * WIDTH)), "xe"),
    "PNAConv": ((WIDTH, WIDTH, ["mean", "min"], ["identity"], 2.0), "x"),
    "RelGraphConv": ((WIDTH, WIDTH, 2), "xt"),
    "SAGEConv": ((WIDTH, WIDTH, "pool"), "x"),
    "SGConv": ((WIDTH, WIDTH, 2), "x"),
    "TAGConv": ((WIDTH, WIDTH), "x"),
    "TWIRLSConv": ((WIDTH, WIDTH, WIDTH, 2), "x"),
    "TWIRLSUnfoldingAndAttention": ((WIDTH, 0.1, 1.0, 2), "x"),
    "SumPooling": ((), "x"),
    "AvgPooling": ((), "x"),
    "MaxPooling": ((), "x"),
    "GlobalAttentionPooling": (lambda: (Linear(WIDTH, 1),), "x"),
    "Set2Set": ((WIDTH, 2, 1), "x"),
    "WeightAndSum": ((WIDTH,), "x"),
    "EdgeWeightNorm": ((), "w"),
    "LabelPropagation": ((2, 0.5), "n"),
    "SortPooling": ((2,), "x"),
    "SetTransformerEncoder": ((WIDTH, 2, 2, WIDTH), "x"),
    "SetTransformerDecoder": ((WIDTH, 2, 2, WIDTH, 1, 2), "x"),
    "Sequential": (lambda: [import_dgl().nn.GraphConv(WIDTH, WIDTH)], "x"),
}


def batch_of_two(dgl):
    """Seed torch and DGL, and return a batch of two random graphs with self-loops."""
    torch.manual_seed(0)
    dgl.seed(0)
    return dgl.batch([dgl.add_self_loop(dgl.rand_graph(NUM_NODES // 2, 30)) for _ in range(2)])


def prepared(name, device="cpu"):
    """Build a layer and its inputs. Return a function that calls it, and the tensors to take gradients for."""
    dgl = import_dgl()
    arguments, input_codes = LAYERS[name]
    g = batch_of_two(dgl)
    if name.startswith("Dense"):  # these take an adjacency matrix
        g = torch.zeros(NUM_NODES, NUM_NODES).index_put_(g.edges(), torch.ones(NUM_EDGES))
    if callable(arguments):
        arguments = arguments()
    layer = getattr(dgl.nn, name)(*arguments).eval().to(device)

    float_shapes = {
        "x": (NUM_NODES, WIDTH),  # node features
        "e": (NUM_EDGES, WIDTH),  # edge features
        "c": (NUM_NODES, 3),  # coordinates
        "w": (NUM_EDGES,),  # edge weights
        "1": (NUM_NODES, 1),  # a number for each node
        "2": (NUM_EDGES, 1),  # a number for each edge
    }
    floats = {code: (torch.rand(shape) + 0.1).to(device).requires_grad_() for code, shape in float_shapes.items()}
    constants = {
        "t": torch.randint(2, (NUM_EDGES,)).to(device),  # edge types
        "n": torch.randint(2, (NUM_NODES,)).to(device),  # node types
        "l": [2.0, 2.0],  # the Laplacian's largest eigenvalue, for each graph of the batch
        "L": 2.0,  # the same for one graph
        "0": None,
    }

    def run():
        # The layer gets copies of the floats, since GroupRevRes frees its input.
        inputs = [floats[code] * 1 if code in floats else constants[code] for code in input_codes]
        return layer(g.to(device), *inputs)

    leaves = [*floats.values(), *layer.parameters()]
    if name == "GroupRevRes":  # its backward pass does not allow `torch.autograd.grad`
        return torch.no_grad()(run), leaves
    return run, leaves


def results(run, leaves):
    """Call `run`, and return its outputs followed by the gradients of `leaves`, all on the CPU."""
    outputs = run()
    if isinstance(outputs, dict):
        outputs = tuple(outputs.values())
    elif not isinstance(outputs, tuple):
        outputs = (outputs,)
    loss = sum(output.sin().sum() for output in outputs)
    grads = torch.autograd.grad(loss, leaves, allow_unused=True) if loss.requires_grad else ()
    return [None if tensor is None else tensor.cpu() for tensor in (*outputs, *grads)]
