"""Programs in the shape of DGL's examples. Each takes a device, and returns its losses and gradients."""

import numpy as np
import torch
import torch.nn.functional as F

from ops_ascend.runtime.dgl_import import import_dgl

N, D = 10, 4


def _graph():
    dgl = import_dgl()
    torch.manual_seed(0), np.random.seed(0), dgl.seed(0)
    g = dgl.graph((torch.randint(N, (16,)), torch.randint(N, (16,))), num_nodes=N)
    g.ndata["feat"], g.ndata["label"] = torch.randn(N, D), torch.randint(D, (N,))
    g.ndata["train_mask"] = torch.arange(N) < 6
    return dgl, g


def _ended(loss, model):
    loss.backward()
    return [x.cpu() for x in (loss, *(p.grad for p in model.parameters()))]


def whole_graph(device, layer="GraphConv", *extra):
    dgl, g = _graph()
    g, model = dgl.AddSelfLoop()(g).int().to(device), getattr(dgl.nn, layer)(D, D, *extra).to(device)
    out, mask = model(g, g.ndata["feat"]).flatten(1), g.ndata["train_mask"]
    return _ended(F.cross_entropy(out[mask], g.ndata["label"][mask]), model)


def sampled(device, mixed):
    """With the layer-wise inference that follows it. All neighbours are taken, so that devices agree."""
    dgl, g = _graph()
    g, model = g.to("cpu" if mixed else device), dgl.nn.SAGEConv(D, D, "mean").to(device)
    sampler = dgl.dataloading.NeighborSampler([N], prefetch_node_feats=["feat"], prefetch_labels=["label"])
    uva, ids = mixed and device != "cpu", torch.arange(6).to(device)
    loss = 0
    for _, _, (block,) in dgl.dataloading.DataLoader(
        g, ids, sampler, device=device, batch_size=4, shuffle=True, use_uva=uva
    ):
        loss = loss + F.cross_entropy(model(block, block.srcdata["feat"]), block.dstdata["label"])
    sampler, everyone = dgl.dataloading.MultiLayerFullNeighborSampler(1, prefetch_node_feats=["feat"]), torch.arange(N)
    y = torch.empty(N, D, device="cpu")
    for inputs, outputs, (block,) in dgl.dataloading.DataLoader(
        g, everyone.to(g.device), sampler, device=device, batch_size=6
    ):
        y[outputs[0] : outputs[-1] + 1] = model(block, g.ndata["feat"].to(device)[inputs]).detach().to("cpu")
    return [y, *_ended(loss, model)]


def links(device, mixed):
    dgl, g = _graph()
    g, model = dgl.add_reverse_edges(g).to("cpu" if mixed else device), dgl.nn.SAGEConv(D, D, "mean").to(device)
    sampler = dgl.dataloading.as_edge_prediction_sampler(
        dgl.dataloading.NeighborSampler([4 * N], prefetch_node_feats=["feat"]),
        exclude="reverse_id",
        reverse_eids=torch.arange(32).roll(16).to(device),
        negative_sampler=dgl.dataloading.negative_sampler.Uniform(1),
    )
    ids, uva = torch.arange(32).to(device), mixed and device != "cpu"
    _, true, false, (block,) = next(
        iter(dgl.dataloading.DataLoader(g, ids, sampler, device=device, batch_size=5, use_uva=uva))
    )
    h = model(block, block.srcdata["feat"])
    scores = [(h[src] * h[dst]).sum(1) for src, dst in (true.edges(), false.edges())]
    return _ended(F.softplus(scores[1] - scores[0]).mean(), model)


def relational(device, in_blocks):
    dgl, g = _graph()
    g = dgl.heterograph({("a", "r", "a"): g.edges(), ("a", "s", "b"): g.edges()[::-1]}, {"a": N, "b": N})
    for kind in g.canonical_etypes:
        g.edges[kind].data["norm"] = dgl.norm_by_dst(g, kind).unsqueeze(1)
    g = dgl.to_homogeneous(g, edata=["norm"])
    model = torch.nn.ModuleList(
        [torch.nn.Embedding(2 * N, 9), dgl.nn.RelGraphConv(9, D, 2, "basis", 2, self_loop=False)]
    )
    if in_blocks:
        g.ndata["type_id"], model = g.ndata.pop(dgl.NID), model.to(device)
        sampler = dgl.dataloading.MultiLayerNeighborSampler([2 * N])
        ((_, _, (g,)),) = dgl.dataloading.DataLoader(g, torch.arange(5, 15), sampler, device=device, batch_size=N)
        x, norm = model[0](g.srcdata[dgl.NID]), dgl.norm_by_dst(g).unsqueeze(1)
    else:
        g, model = g.int().to(device), model.to(device)
        x, norm = model[0].weight, g.edata["norm"]
    return _ended(model[1](g, x, g.edata[dgl.ETYPE], norm).square().sum(), model)


def graphs(device):
    dgl, g = _graph()
    model = torch.nn.Sequential(torch.nn.Linear(D, D, bias=False), torch.nn.BatchNorm1d(D))
    model, dataset = dgl.nn.GINConv(model).to(device), [(g, torch.tensor(0)), (dgl.reverse(g), torch.tensor(1))]
    ((batch, labels),) = dgl.dataloading.GraphDataLoader(dataset, batch_size=2, pin_memory=device != "cpu")
    batch = batch.to(device)
    out = dgl.nn.SumPooling()(batch, model(batch, batch.ndata.pop("feat")).relu())
    return _ended(F.cross_entropy(out, labels.to(device)), model)


def some_nodes(device):
    dgl, g = _graph()
    g, fn = g.to(device), dgl.function
    g.ndata["x"] = x = g.ndata["feat"].requires_grad_()
    g.pull([1, 2], fn.copy_u("x", "m"), fn.sum("m", "x"))
    g.send_and_recv([0, 3, 5], fn.copy_u("x", "m"), fn.max("m", "x"))
    g.push([4], lambda edges: {"m": edges.src["x"]}, lambda nodes: {"x": nodes.mailbox["m"].mean(1)})
    g.apply_edges(fn.u_dot_v("x", "x", "y"), edges=[1, 2])
    return [y.cpu() for y in (g.ndata["x"], g.edata["y"], *torch.autograd.grad(g.ndata["x"].sin().sum(), x))]


def built_on_the_device(device):
    dgl, g = _graph()
    (src, dst), points, seeds = (
        (x.to(device) for x in g.edges()),
        g.ndata["feat"].to(device),
        torch.arange(3).to(device),
    )
    built = [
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
        dgl.dataloading.ShaDowKHopSampler([N]).sample(g.to(device), seeds)[2],
        dgl.DropEdge(0)(g.to(device)),
    ]
    walks = dgl.sampling.random_walk(g.to(device), seeds, length=2)[0]
    assert {x.device.type for x in (*built, walks)} == {device}
    return [walks[:, 0].cpu(), *(torch.stack(x.edges()).cpu() for x in built)]


PROGRAMS = {
    "gcn": (whole_graph,),
    "gat": (whole_graph, "GATConv", 2),
    "graphsage": (whole_graph, "SAGEConv", "gcn"),
    "sampled, mixed": (sampled, True),
    "sampled": (sampled, False),
    "links, mixed": (links, True),
    "links": (links, False),
    "rgcn": (relational, False),
    "rgcn sampled": (relational, True),
    "gin": (graphs,),
    "some nodes": (some_nodes,),
    "built on the device": (built_on_the_device,),
}


def run(name, device):
    program, *arguments = PROGRAMS[name]
    return program(device, *arguments)
