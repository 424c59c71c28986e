"""PyG's loaders on our sampler."""

import collections

import pytest
import torch

from ops_ascend import pyg_bridge
from tests.support import need_pyg

need_pyg()
from torch_geometric.data import Data, HeteroData  # noqa: E402
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader  # noqa: E402
from torch_geometric.loader.utils import index_select  # noqa: E402
from torch_geometric.nn import GraphSAGE  # noqa: E402
from torch_geometric.utils import k_hop_subgraph, subgraph  # noqa: E402

pytestmark = [pytest.mark.usefixtures("bridge"), pytest.mark.filterwarnings("error:.*pyg-lib")]
BUYS = ("user", "buys", "item")


def homogeneous(seed=0):
    torch.manual_seed(seed)
    return Data(torch.rand(40, 4), torch.randint(38, (2, 150)), weight=torch.rand(150).round() * 3)


def heterogeneous(seed=0):
    torch.manual_seed(seed)
    data = HeteroData()
    for node_type, count in {"user": 12, "item": 30, "shop": 3}.items():
        data[node_type].x = torch.rand(count, 4)
    for edge_type, count in {BUYS: 90, ("item", "sold", "user"): 70, ("user", "knows", "user"): 25}.items():
        ends = [torch.randint(data[node_type].num_nodes, (count,)) for node_type in edge_type[::2]]
        data[edge_type].edge_index = torch.stack(ends)
    data["shop", "has", "item"].edge_index = torch.empty(2, 0, dtype=torch.long)
    data[BUYS].weight = torch.rand(90).round() * 3  # the other types are sampled uniformly
    return data


def check_batch(data, batch, fanouts, weighted=False, replace=False):
    """Assert that a batch has the graph's own edges and features, and that each node has its due number of edges."""
    for whole, nodes in zip(data.node_stores, batch.node_stores, strict=True):
        assert torch.equal(nodes.x, whole.x[nodes.n_id])
        assert sum(nodes.num_sampled_nodes) == len(nodes.n_id)
        trees = nodes.get("batch", torch.zeros_like(nodes.n_id))
        found = list(zip(trees.tolist(), nodes.n_id.tolist(), strict=True))[nodes.num_sampled_nodes[0] :]
        assert "edge_label_index" in batch or len(set(found)) == len(found)
    for whole, edges in zip(data.edge_stores, batch.edge_stores, strict=True):
        sources, destinations = (batch[name] for name in edges._key[::2]) if edges._key else (batch, batch)
        src, dst = edges.edge_index
        assert torch.equal(torch.stack([sources.n_id[src], destinations.n_id[dst]]), whole.edge_index[:, edges.e_id])
        if "batch" in sources:
            assert torch.equal(sources.batch[src], destinations.batch[dst])
        if not replace:
            assert len(set(zip(dst.tolist(), edges.e_id.tolist(), strict=True))) == len(dst)
        by_hop = zip(fanouts, dst.split(edges.num_sampled_edges), strict=True)
        for hop, (fanout, hop_dst) in enumerate(by_hop):
            drawable = whole.edge_index[1]
            if weighted and "weight" in whole and fanout != -1:
                drawable = drawable[whole.weight > 0]
            counts = (drawable == destinations.n_id[:, None]).sum(1)
            if fanout != -1:
                counts = (counts > 0) * fanout if replace else counts.clamp(max=fanout)
            hops = torch.arange(len(fanouts) + 1).repeat_interleave(torch.tensor(destinations.num_sampled_nodes))
            assert torch.equal(hop_dst.bincount(minlength=len(counts)), counts * (hops == hop))
        if weighted and "weight" in whole and -1 not in fanouts:
            assert (edges.weight > 0).all()


@pytest.mark.parametrize("fanouts", [[3, 2], [-1, 0, 2], []])
@pytest.mark.parametrize("options", [{}, {"replace": True}, {"disjoint": True}])
@pytest.mark.parametrize("weight_attr", [None, "weight"])
def test_a_batch_is_a_sample_of_the_graph(fanouts, options, weight_attr):
    options = {"batch_size": 7, "shuffle": True, "weight_attr": weight_attr, **options}
    for data, inputs in ((homogeneous(), torch.arange(26, 40)), (heterogeneous(), "user")):
        seeds = []
        for batch in NeighborLoader(data, fanouts, inputs, **options):
            check_batch(data, batch, fanouts, weight_attr is not None, "replace" in options)
            nodes = batch["user"] if isinstance(batch, HeteroData) else batch
            seeds += nodes.n_id[: nodes.batch_size].tolist()
        assert sorted(seeds) == (list(range(12)) if isinstance(inputs, str) else inputs.tolist())


@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"weight_attr": "weight"}])
def test_links_are_labelled_with_the_batch_s_ids(options):
    for data, links in ((homogeneous(), None), (heterogeneous(), BUYS)):
        loader = LinkNeighborLoader(data, [2, 2], links, neg_sampling="binary", batch_size=50, **options)
        batch = next(iter(loader))
        whole, edges, sources, destinations = (data, batch, batch, batch)
        if links:
            whole, edges, sources, destinations = data[BUYS], batch[BUYS], batch["user"], batch["item"]
        src, dst = edges.edge_label_index[:, edges.edge_label == 1]
        assert torch.equal(torch.stack([sources.n_id[src], destinations.n_id[dst]]), whole.edge_index[:, :50])
        check_batch(data, batch, [2, 2], "weight_attr" in options)


def test_each_edge_type_may_have_its_own_fanouts():
    data = heterogeneous()
    fanouts = {edge_type: [0] for edge_type in data.edge_types} | {BUYS: [1]}
    batch = next(iter(NeighborLoader(data, fanouts, "item", batch_size=30)))
    assert batch.num_edges == batch[BUYS].num_edges == len(data[BUYS].edge_index[1].unique())


def test_all_neighbours_give_the_whole_graph_s_result():
    data = homogeneous()
    model = GraphSAGE(4, 4, 2)
    seeds = torch.tensor([5, 39, 5, 0])
    batch = next(iter(NeighborLoader(data, [-1, -1], seeds, batch_size=4)))
    assert batch.n_id.unique().tolist() == k_hop_subgraph(seeds, 2, data.edge_index, num_nodes=40)[0].tolist()
    counts = {
        "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
        "num_sampled_edges_per_hop": batch.num_sampled_edges,
    }
    expected = model(data.x, data.edge_index)[seeds]
    torch.testing.assert_close(model(batch.x, batch.edge_index, **counts)[:4], expected)


@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"subgraph_type": "induced"}])
def test_a_table_and_hashing_number_the_nodes_alike(monkeypatch, options):
    loader = NeighborLoader(homogeneous(), [3, 2], batch_size=7, **options)
    epochs = []
    for ratio in (0, 1000):
        monkeypatch.setattr("ops_ascend.pyg_bridge.subgraphs.MAX_TABLE_RATIO", ratio)
        torch.manual_seed(0)
        epochs.append([(batch.n_id, batch.edge_index) for batch in loader])
    torch.testing.assert_close(*epochs)


def test_induced_and_bidirectional_subgraphs():
    data = homogeneous()
    batch = next(iter(NeighborLoader(data, [2, 1], batch_size=3, subgraph_type="induced")))
    is_inside = subgraph(batch.n_id, data.edge_index, num_nodes=40, return_edge_mask=True)[2]
    assert sorted(batch.e_id.tolist()) == is_inside.nonzero().view(-1).tolist()
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert next(iter(NeighborLoader(data, [2, 1], batch_size=3, subgraph_type="bidirectional"))).is_undirected()


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(("weight_attr", "shares"), [(None, [0.25] * 4), ("weight", [0.1, 0, 0.6, 0.3])])
def test_edges_are_drawn_in_proportion_to_their_weights(weight_attr, shares, replace):
    data = Data(edge_index=torch.tensor([[1, 2, 3, 4], [0] * 4]), weight=torch.tensor([1, 0, 6, 3]), num_nodes=5)
    torch.manual_seed(0)
    seeds = torch.zeros(4000, dtype=torch.long)
    (batch,) = NeighborLoader(data, [1], seeds, batch_size=4000, weight_attr=weight_attr, replace=replace)
    counts = collections.Counter(batch.e_id.tolist())
    assert [counts[edge] / 4000 for edge in range(4)] == pytest.approx(shares, abs=0.03)


def epoch(loader):
    return [batch.e_id.tolist() for batch in loader]


@pytest.mark.parametrize("num_workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_torch_s_seed_repeats_a_run_and_batches_differ(num_workers):
    loader = NeighborLoader(homogeneous(), [2, 2], torch.arange(8).repeat(2), batch_size=8, num_workers=num_workers)
    torch.manual_seed(1)
    first, second = epoch(loader), epoch(loader)
    torch.manual_seed(1)
    assert epoch(loader) == first != second
    assert first[0] != first[1]


@pytest.mark.slow
def test_a_spawned_worker_samples_too():
    data = homogeneous()
    options = {"batch_size": 40, "weight_attr": "weight", "num_workers": 1, "multiprocessing_context": "spawn"}
    (batch,) = NeighborLoader(data, [2], **options)
    check_batch(data, batch, [2], weighted=True)


def test_a_loader_follows_the_switch():
    pyg_bridge.disable()
    with pytest.warns(UserWarning, match="pyg-lib"):
        loader = NeighborLoader(homogeneous(), [2], batch_size=40)
    pyg_bridge.enable()
    assert len(epoch(loader)) == 1
    pyg_bridge.disable()
    with pytest.raises(ImportError, match="pyg-lib"):
        epoch(loader)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"time_attr": "weight"}, NotImplementedError, "temporal sampling.*time_attr"),
        ({"temporal_strategy": "last"}, NotImplementedError, "temporal_strategy='last'"),
        ({"disjoint": True, "subgraph_type": "induced"}, ValueError, "disjoint.*induced"),
        ({"weight_attr": "negative"}, ValueError, "weight_attr.*at least 0"),
        ({"weight_attr": "wide"}, ValueError, "weight_attr.*one number"),
        ({"input_nodes": torch.tensor([40])}, ValueError, "input nodes.*40"),
        ({"num_neighbors": [-2]}, ValueError, "num_neighbors"),
    ],
)
def test_what_we_lack_and_bad_input_are_refused_by_name(options, error, message):
    data = homogeneous()
    data.negative = -data.weight
    data.wide = torch.ones(150, 2)
    with pytest.raises(error, match=message):
        epoch(NeighborLoader(data, **{"num_neighbors": [2], **options}))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8])
def test_a_large_gather_of_features_equals_indexing(dtype):
    table = (100 * torch.rand(50, 200)).to(dtype)
    rows = torch.randint(50, (25_000,))
    assert torch.equal(index_select(table, rows), table[rows])
    with pytest.raises(IndexError):
        index_select(table, rows + 1)
