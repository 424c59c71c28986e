"""Small programs in the shape of PyG's examples. Each takes a device, and returns the numbers that it would print."""

import copy
import io

import torch
import torch.nn.functional as F
import torch_geometric
import torch_geometric.transforms as T
from sklearn.metrics import roc_auc_score
from torch_geometric import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.utils import negative_sampling

WIDTH = 4
NUM_CLASSES = 3
RATES = ("user", "rates", "movie")


def citations():
    edge_index = torch.randint(16, (2, 40))
    data = Data(torch.rand(16, WIDTH), edge_index, y=torch.randint(NUM_CLASSES, (16,)), weight=torch.rand(40))
    data.train_mask = torch.arange(16) % 2 == 0
    return T.ToUndirected()(data)


def ratings():
    data = HeteroData()
    data["user"].x = torch.eye(6)
    data["movie"].x = torch.rand(9, WIDTH)
    data["movie"].y = torch.randint(NUM_CLASSES, (9,))
    data[RATES].edge_index = torch.cartesian_prod(torch.arange(6), torch.arange(9))[torch.randperm(54)[:30]].T
    data[RATES].edge_label = torch.randint(1, 4, (30,))
    data = T.ToUndirected()(data)
    del data["movie", "rev_rates", "user"].edge_label
    return data


class TwoLayers(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first = first
        self.second = second

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def lazy_sage(out_channels):
    return TwoLayers(nn.SAGEConv((-1, -1), WIDTH), nn.SAGEConv((-1, -1), out_channels))


def step(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return float(f"{loss:.4f}")


def link_prediction(device):
    split = T.RandomLinkSplit(num_val=0.2, num_test=0.1, is_undirected=True, add_negative_train_samples=False)
    train, valid, _ = T.Compose([T.NormalizeFeatures(), T.ToDevice(device), split])(citations())
    model = TwoLayers(nn.GCNConv(WIDTH, WIDTH), nn.GCNConv(WIDTH, WIDTH)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)

    def scores(data, pairs):
        z = model(data.x, data.edge_index)
        return (z[pairs[0]] * z[pairs[1]]).sum(-1)

    printed = []
    for _ in range(2):
        negatives = negative_sampling(train.edge_index, train.num_nodes, train.edge_label_index.size(1))
        pairs = torch.cat([train.edge_label_index, negatives], dim=-1)
        labels = torch.cat([train.edge_label, train.edge_label.new_zeros(negatives.size(1))])
        printed.append(step(optimiser, F.binary_cross_entropy_with_logits(scores(train, pairs), labels)))
    with torch.no_grad():
        probabilities = scores(valid, valid.edge_label_index).sigmoid()
    return [*printed, roc_auc_score(valid.edge_label.cpu().numpy(), probabilities.cpu().numpy())]


def rating_prediction(device):
    """The optimiser is made before the lazy layers have their shapes, and the best weights are stored."""
    data = ratings().to(device)
    split = T.RandomLinkSplit(0.1, 0.1, neg_sampling_ratio=0.0, edge_types=[RATES], rev_edge_types=data.edge_types[1:])
    train, _, _ = split(data)
    class_weights = 1 / torch.bincount(train[RATES].edge_label)
    model = nn.to_hetero(lazy_sage(WIDTH), data.metadata()).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)

    def loss():
        z = model(train.x_dict, train.edge_index_dict)
        users, movies = train[RATES].edge_label_index
        errors = (z["user"][users] * z["movie"][movies]).sum(-1) - train[RATES].edge_label
        return (class_weights[train[RATES].edge_label] * errors.square()).mean()

    printed = [step(optimiser, loss())]
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    printed.append(step(optimiser, loss()))
    file.seek(0)
    model.load_state_dict(torch.load(file, map_location=device))
    with torch.inference_mode():
        return [*printed, float(loss())]


def heterogeneous_attention(device):
    data = ratings().to(device)
    encoders = torch.nn.ModuleDict({node_type: nn.Linear(-1, WIDTH) for node_type in data.node_types})
    model = torch.nn.ModuleList([encoders, nn.HGTConv(WIDTH, WIDTH, data.metadata(), 2), torch.nn.LazyLinear(3)])
    encoders, conv, head = copy.deepcopy(model.to(device))

    def logits():
        x_dict = {node_type: encoders[node_type](x).relu_() for node_type, x in data.x_dict.items()}
        return head(conv(x_dict, data.edge_index_dict)["movie"])

    with torch.no_grad():
        logits()
    optimiser = torch.optim.Adam([*encoders.parameters(), *conv.parameters(), *head.parameters()], 0.01)
    return [step(optimiser, F.cross_entropy(logits(), data["movie"].y)) for _ in range(2)]


def sampled_nodes(device):
    """The features are on the device before sampling, and a worker samples."""
    data = citations().to(device, "x", "y")
    loader = NeighborLoader(data, [2, 2], data.train_mask, weight_attr="weight", batch_size=4, num_workers=1)
    model = nn.GraphSAGE(WIDTH, WIDTH, 2, NUM_CLASSES).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    printed = []
    for batch in loader:
        sizes = {"num_sampled_nodes_per_hop": batch.num_sampled_nodes}
        sizes["num_sampled_edges_per_hop"] = batch.num_sampled_edges
        logits = model(batch.x, batch.edge_index.to(device), **sizes)[: batch.batch_size]
        printed.append(step(optimiser, F.cross_entropy(logits, batch.y[: batch.batch_size])))
    return printed


def sampled_links(device):
    data = ratings().to(device)
    loader = LinkNeighborLoader(data, [2, 2], RATES, neg_sampling="binary", batch_size=15, shuffle=True)
    model = nn.to_hetero(lazy_sage(WIDTH), data.metadata()).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    printed = []
    for batch in loader:
        batch = batch.to(device)
        z = model(batch.x_dict, batch.edge_index_dict)
        users, movies = batch[RATES].edge_label_index
        scores = (z["user"][users] * z["movie"][movies]).sum(-1)
        printed.append(step(optimiser, F.binary_cross_entropy_with_logits(scores, batch[RATES].edge_label)))
    return printed


PROGRAMS = {
    program.__name__: program
    for program in (link_prediction, rating_prediction, heterogeneous_attention, sampled_nodes, sampled_links)
}


def run(name, device):
    torch_geometric.seed_everything(0)
    return PROGRAMS[name](torch.device(device))
