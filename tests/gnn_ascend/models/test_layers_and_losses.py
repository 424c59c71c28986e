import math

import pytest
import scipy.sparse
import scipy.special
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import ops_ascend as ops
import trainer
from gnn_ascend.models.gat import GATConv
from gnn_ascend.models.gcn import GCN, GCNLayer
from gnn_ascend.models.graphsage import AGGREGATORS, SAGEConv
from gnn_ascend.models.herec import HERec
from gnn_ascend.models.layers.adaptive_temperature import lambert_w
from gnn_ascend.models.layers.dropout import dropout
from gnn_ascend.models.layers.inputs import Weighted
from gnn_ascend.models.layers.metapath_embedder import Embedder
from gnn_ascend.models.lightgcn import LightGCN
from gnn_ascend.models.losses import bpr, group_sizes, sampled_softmax
from ops_ascend import parity
from tests.support import need_dgl
from trainer.parallel.world import World
from trainer.training.building import build_task
from trainer.training.prepared import load_data


def test_losses_on_worked_examples():
    user, item, negative = torch.tensor([[[1.0, 2]], [[3, 0]], [[0, 1]]])
    assert float(bpr(user, item, negative)) == pytest.approx(math.log(1 + math.exp(2 - 3)))
    # Each of three orthogonal pairs has a positive logit of 1 / 0.5 and two negative logits of 0.
    assert float(sampled_softmax(torch.eye(3), 5 * torch.eye(3), 0.5, [3], torch.ones(3))) == pytest.approx(
        3 * (math.log(2) - 2)
    )


def test_sampled_softmax_equals_its_plain_form():
    users, items = leaves = [torch.randn(7, 4, requires_grad=True) for _ in range(2)]
    logit_scale, sizes = torch.rand(7) + 0.5, group_sizes(7, 4)
    logits = F.normalize(users) @ F.normalize(items).T / 0.2
    others = torch.block_diag(*(1 - torch.eye(n) for n in sizes)).log()
    wanted = (logits * logit_scale[:, None] + others).logsumexp(1).sum() - logits.trace()
    got = sampled_softmax(users, items, 0.2, sizes, logit_scale)
    assert sizes == [4, 3]
    assert_close(*((x, torch.autograd.grad(x, leaves)) for x in (got, wanted)), rtol=1e-4, atol=1e-4)


def test_lambert_w_equals_scipy():
    x = torch.linspace(-0.367, 4, 500)
    assert_close(lambert_w(x), torch.tensor(scipy.special.lambertw(x.numpy()).real).float(), rtol=0, atol=1e-4)


def test_the_papers_loss_on_dense_matrices():
    users, items, negatives = torch.tensor([[0, 0, 1], [0, 1, 1], [2, 2, 0]])
    model = LightGCN(2, 3, users, items, 4, 3, include_input=True, loss="bpr", l2=0.1, init_std=1)
    a = torch.zeros(5, 5).index_put_((users, items + 2), torch.ones(3))
    a = (a + a.T) / ((a + a.T).sum(0) * (a + a.T).sum(1, keepdim=True)).sqrt().clamp(min=1)
    e, rows = model.embedding, torch.stack([users, items + 2, negatives + 2])
    u, i, j = (sum(a.matrix_power(k) @ e for k in range(4)) / 4)[rows]
    wanted = F.softplus((u * j).sum(1) - (u * i).sum(1)).mean() + 0.1 * e[rows].square().sum() / 2 / 3
    assert_close(model.loss(users, items, negatives), wanted)


@pytest.mark.parametrize("aggregator", AGGREGATORS)
@pytest.mark.parametrize("widths", [(7, 3), (3, 7)])
@pytest.mark.parametrize("kind", ["graph", "block", "no edges"])
def test_sage_layer_equals_dgl(aggregator, widths, kind):
    dgl, g = need_dgl(), parity.hub_graph(12, 40)
    if kind != "graph":
        g = ops.sample_blocks(g, [1, 0, 4], [3 if kind == "block" else 0])[0][0]
    theirs, ours = dgl.nn.SAGEConv(*widths, aggregator), SAGEConv(*widths, aggregator)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(g.num_src, widths[0], requires_grad=True)
    outs = ours(g, x), theirs(dgl.create_block(g.edges(), g.num_src, g.num_dst), x)
    assert_close(*outs, rtol=1e-4, atol=1e-4)
    # In a graph with no edges, DGL sends the maximum's gradient to node 0.
    gradients = (torch.autograd.grad(out.square().sum(), x)[0][kind == "no edges" :] for out in outs)
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_gcn_equals_dgl():
    dgl, model, x = need_dgl(), GCN(12, 5, 3, dim=7).eval(), torch.randn(12, 5)
    g = dgl.add_self_loop(parity.hub_graph(12, 40).to_dgl())
    first, second = dgl.nn.GraphConv(5, 7), dgl.nn.GraphConv(7, 3)
    for ours, theirs in zip(model.layers, (first, second), strict=True):
        ours.load_state_dict(theirs.state_dict())
    graphs = [ops.Graph.from_dgl(g)] * 2
    logits = second(g, first(g, x).relu())
    assert_close(model(graphs, x), logits)
    assert_close(model.log_probabilities(graphs, x), logits.log_softmax(1))


@pytest.mark.parametrize("fusion", ["simple", "personal", "nonlinear"])
def test_fusion_follows_the_paper_and_skips_unreached_paths(fusion):
    side = HERec(3, 2, torch.ones(1), ["user", "user"], dim=4, fusion=fusion, biases=False).user
    with torch.no_grad():
        side.embeddings[0], side.embeddings[1, 0] = torch.randn(2, 4), torch.randn(4)
        side.offset.normal_(), side.weights.normal_()
    for node, paths in enumerate(([0, 1], [0])):
        terms = torch.stack([side.embeddings[node, p] @ side.transform[p] + side.offset[p] for p in paths])
        w = (side.shared_weights + side.weights[node])[paths]
        wanted = {"simple": terms.mean(0), "personal": w @ terms, "nonlinear": (w @ terms.sigmoid()).sigmoid()}[fusion]
        assert_close(side.fused(torch.tensor([node]))[0], wanted)
    assert not side.fused(torch.tensor([2])).any()


def test_walks_keep_every_node_of_the_starting_type():
    one_step = ops.Graph.from_edges([0, 1, 2], [1, 2, 0])
    walks = Embedder(4, 1, 5, 2, 2, 1, 0.1).walk([one_step] * 4, ["item", "user", "item", "city", "item"], 0)
    assert walks[0].tolist() == [0, 2, 1, 0, 2]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_of_each_column_and_keeps_the_mean(share):
    x = torch.ones(40_001, 7, requires_grad=True)
    out = dropout(x, share)
    assert (out == 0).float().mean(0).tolist() == pytest.approx([share] * 7, abs=0.01)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - share)], rel=1e-3)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)


@pytest.mark.parametrize("kind", ["graph", "block"])
def test_gat_layer_equals_dgl(kind):
    dgl, g = need_dgl(), parity.hub_graph(12, 40)
    g = g if kind == "graph" else ops.sample_blocks(g, [1, 0, 4], [3])[0][0]
    theirs, ours = dgl.nn.GATConv(5, 3, 4, allow_zero_in_degree=True), GATConv(5, 3, 4)
    torch.nn.init.normal_(theirs.bias)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(g.num_src, 5, requires_grad=True)
    outs = ours(g, x), theirs(dgl.create_block(g.edges(), g.num_src, g.num_dst), x)
    assert_close(*((out, torch.autograd.grad(out.square().sum(), x)) for out in outs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "layer", [SAGEConv(5, 3, "mean"), SAGEConv(5, 3, "gcn"), GCNLayer(5, 3), GATConv(5, 3, 2)], ids=str
)
def test_a_weight_counts_as_that_many_edges_and_sparse_rows_as_dense_ones(layer):
    src, dst = parity.hub_graph(12, 40).edges()
    src, dst = (torch.cat([*ends, torch.arange(12)]) for ends in ((src, dst), (dst, src)))
    weights, x = 1 + (src + dst) % 3, torch.randn(12, 5).relu()
    repeated = ops.Graph(src.repeat_interleave(weights), dst.repeat_interleave(weights))
    sparse = ops.SparseRows.from_scipy(scipy.sparse.coo_array(x.numpy()))
    assert_close(
        layer(Weighted(ops.Graph(src, dst), weights.float()), sparse), layer(repeated, x), rtol=1e-4, atol=1e-4
    )
    assert_close(sparse.take([3, 0, 3]).to_dense(), x[[3, 0, 3]])


@pytest.mark.parametrize("model", ["gat", "gcn", "graphsage", "rgcn"])
def test_node_models_train_under_autocast(model):
    config = trainer.configure(f"model={model}", "model.layers=2", "model.dropout=0")
    task = build_task(config, load_data(config, {}), World(torch.device("cpu")))
    wanted = task.loss(batch := next(task.batches(None))).loss
    with torch.autocast("cpu"):
        loss = task.loss(batch).loss
    loss.backward()
    assert_close(loss, wanted, rtol=0.03, atol=0)
