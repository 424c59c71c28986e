"""Programs in the shape of DGL's examples. Each takes a device, and returns its losses and gradients."""

import numpy as np
import torch
import torch.nn.functional as F

from ops_ascend.runtime.dgl_import import import_dgl

NUM_NODES = 10
WIDTH = 4


def _seeded_graph():
    """Seed every generator, and return `dgl` and a random graph with features, labels and a training mask."""
    dgl = import_dgl()
    torch.manual_seed(0)
    np.random.seed(0)
    dgl.seed(0)
    g = dgl.graph((torch.randint(NUM_NODES, (16,)), torch.randint(NUM_NODES, (16,))), num_nodes=NUM_NODES)
    g.ndata["feat"] = torch.randn(NUM_NODES, WIDTH)
    g.ndata["label"] = torch.randint(WIDTH, (NUM_NODES,))
    g.ndata["train_mask"] = torch.arange(NUM_NODES) < 6
    return dgl, g


def _loss_and_gradients(loss, model):
    loss.backward()
    return [loss.cpu(), *(parameter.grad.cpu() for parameter in model.parameters())]


def whole_graph(device, layer_name="GraphConv", *layer_arguments):
    dgl, g = _seeded_graph()
    g = dgl.AddSelfLoop()(g).int().to(device)
    model = getattr(dgl.nn, layer_name)(WIDTH, WIDTH, *layer_arguments).to(device)
    logits = model(g, g.ndata["feat"]).flatten(1)
    mask = g.ndata["train_mask"]
    return _loss_and_gradients(F.cross_entropy(logits[mask], g.ndata["label"][mask]), model)


def sampled(device, graph_on_cpu):
    """Train on sampled blocks, then infer layer-wise. All neighbours are taken, so that devices agree."""
    dgl, g = _seeded_graph()
    g = g.to("cpu" if graph_on_cpu else device)
    model = dgl.nn.SAGEConv(WIDTH, WIDTH, "mean").to(device)
    sampler = dgl.dataloading.NeighborSampler([NUM_NODES], prefetch_node_feats=["feat"], prefetch_labels=["label"])
    use_uva = graph_on_cpu and device != "cpu"
    train_nodes = torch.arange(6).to(device)
    loader = dgl.dataloading.DataLoader(
        g, train_nodes, sampler, device=device, batch_size=4, shuffle=True, use_uva=use_uva
    )
    loss = 0
    for _, _, (block,) in loader:
        loss = loss + F.cross_entropy(model(block, block.srcdata["feat"]), block.dstdata["label"])

    sampler = dgl.dataloading.MultiLayerFullNeighborSampler(1, prefetch_node_feats=["feat"])
    loader = dgl.dataloading.DataLoader(g, torch.arange(NUM_NODES).to(g.device), sampler, device=device, batch_size=6)
    logits = torch.empty(NUM_NODES, WIDTH, device="cpu")
    for input_nodes, output_nodes, (block,) in loader:
        features = g.ndata["feat"].to(device)[input_nodes]
        logits[output_nodes[0] : output_nodes[-1] + 1] = model(block, features).detach().to("cpu")
    return [logits, *_loss_and_gradients(loss, model)]


def link_prediction(device, graph_on_cpu):
    dgl, g = _seeded_graph()
    g = dgl.add_reverse_edges(g).to("cpu" if graph_on_cpu else device)
    model = dgl.nn.SAGEConv(WIDTH, WIDTH, "mean").to(device)
    sampler = dgl.dataloading.as_edge_prediction_sampler(
        dgl.dataloading.NeighborSampler([4 * NUM_NODES], prefetch_node_feats=["feat"]),
        exclude="reverse_id",
        reverse_eids=torch.arange(32).roll(16).to(device),
        negative_sampler=dgl.dataloading.negative_sampler.Uniform(1),
    )
    use_uva = graph_on_cpu and device != "cpu"
    edge_ids = torch.arange(32).to(device)
    loader = dgl.dataloading.DataLoader(g, edge_ids, sampler, device=device, batch_size=5, use_uva=use_uva)
    _, positive_pairs, negative_pairs, (block,) = next(iter(loader))
    h = model(block, block.srcdata["feat"])

    def scores(pairs):
        src, dst = pairs.edges()
        return (h[src] * h[dst]).sum(1)

    return _loss_and_gradients(F.softplus(scores(negative_pairs) - scores(positive_pairs)).mean(), model)


def relational(device, in_blocks):
    dgl, g = _seeded_graph()
    g = dgl.heterograph(
        {("a", "r", "a"): g.edges(), ("a", "s", "b"): g.edges()[::-1]}, {"a": NUM_NODES, "b": NUM_NODES}
    )
    for etype in g.canonical_etypes:
        g.edges[etype].data["norm"] = dgl.norm_by_dst(g, etype).unsqueeze(1)
    g = dgl.to_homogeneous(g, edata=["norm"])
    embedding = torch.nn.Embedding(2 * NUM_NODES, 9)
    conv = dgl.nn.RelGraphConv(9, WIDTH, 2, "basis", 2, self_loop=False)
    model = torch.nn.ModuleList([embedding, conv]).to(device)
    if in_blocks:
        g.ndata["type_id"] = g.ndata.pop(dgl.NID)
        sampler = dgl.dataloading.MultiLayerNeighborSampler([2 * NUM_NODES])
        (batch,) = dgl.dataloading.DataLoader(g, torch.arange(5, 15), sampler, device=device, batch_size=NUM_NODES)
        _, _, (g,) = batch
        x = embedding(g.srcdata[dgl.NID])
        norm = dgl.norm_by_dst(g).unsqueeze(1)
    else:
        g = g.int().to(device)
        x = embedding.weight
        norm = g.edata["norm"]
    return _loss_and_gradients(conv(g, x, g.edata[dgl.ETYPE], norm).square().sum(), model)


def graph_classification(device):
    dgl, g = _seeded_graph()
    mlp = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH, bias=False), torch.nn.BatchNorm1d(WIDTH))
    model = dgl.nn.GINConv(mlp).to(device)
    dataset = [(g, torch.tensor(0)), (dgl.reverse(g), torch.tensor(1))]
    ((batch, labels),) = dgl.dataloading.GraphDataLoader(dataset, batch_size=2, pin_memory=device != "cpu")
    batch = batch.to(device)
    logits = dgl.nn.SumPooling()(batch, model(batch, batch.ndata.pop("feat")).relu())
    return _loss_and_gradients(F.cross_entropy(logits, labels.to(device)), model)


def some_nodes(device):
    """Pass messages on parts of a graph, with DGL's built-in functions and with a user's own."""
    dgl, g = _seeded_graph()
    fn = dgl.function
    g = g.to(device)
    x = g.ndata["feat"].requires_grad_()
    g.ndata["x"] = x
    g.pull([1, 2], fn.copy_u("x", "m"), fn.sum("m", "x"))
    g.send_and_recv([0, 3, 5], fn.copy_u("x", "m"), fn.max("m", "x"))
    g.push([4], lambda edges: {"m": edges.src["x"]}, lambda nodes: {"x": nodes.mailbox["m"].mean(1)})
    g.apply_edges(fn.u_dot_v("x", "x", "y"), edges=[1, 2])
    (grad,) = torch.autograd.grad(g.ndata["x"].sin().sum(), x)
    return [g.ndata["x"].cpu(), g.edata["y"].cpu(), grad.cpu()]


def built_on_the_device(device):
    """Build, sample and transform graphs from arguments on the device. The results must be there too."""
    dgl, g = _seeded_graph()
    src, dst = (ids.to(device) for ids in g.edges())
    points = g.ndata["feat"].to(device)
    seeds = torch.arange(3).to(device)
    graphs = [
        dgl.graph((src, dst)),
        dgl.graph(([0], [1]), device=device),
        dgl.heterograph({("a", "r", "b"): (src, dst)}),
        dgl.create_block((src, dst)),
        dgl.knn_graph(points, 2),
        dgl.knn_graph(points, 2, "kd-tree"),
        dgl.nn.SegmentedKNNGraph(2)(points, [4, 6]),
        dgl.sampling.sample_neighbors(g.to(device), seeds, -1),
        g.to(device).sample_neighbors(seeds, -1),
        g.sample_neighbors([1], -1, output_device=device),
        dgl.khop_in_subgraph(g.to(device), 1, 2)[0],
        dgl.dataloading.ShaDowKHopSampler([NUM_NODES]).sample(g.to(device), seeds)[2],
        dgl.DropEdge(0)(g.to(device)),
    ]
    walks = dgl.sampling.random_walk(g.to(device), seeds, length=2)[0]
    assert {result.device.type for result in (*graphs, walks)} == {device}
    return [walks[:, 0].cpu(), *(torch.stack(graph.edges()).cpu() for graph in graphs)]


# For each program: its function, and its arguments after the device.
PROGRAMS = {
    "gcn": (whole_graph,),
    "gat": (whole_graph, "GATConv", 2),
    "graphsage": (whole_graph, "SAGEConv", "gcn"),
    "sampled, mixed": (sampled, True),
    "sampled": (sampled, False),
    "links, mixed": (link_prediction, True),
    "links": (link_prediction, False),
    "rgcn": (relational, False),
    "rgcn sampled": (relational, True),
    "gin": (graph_classification,),
    "some nodes": (some_nodes,),
    "built on the device": (built_on_the_device,),
}


def run(name, device):
    """Run the named program on `device`, "cpu" or "npu", and return its results on the CPU."""
    program, *arguments = PROGRAMS[name]
    return program(device, *arguments)
