"""Models and sources as users write them, in their own package."""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse
import torch
from torch import nn

import ops_ascend as ops
from gnn_ascend.data.generated import Generated
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.own_events import OwnEvents
from gnn_ascend.models.base import NodeModel, RankingModel, RatingModel
from gnn_ascend.models.graphsage import GraphSAGE
from gnn_ascend.models.lightgcn import LightGCN
from tests.trainer import shop


def model(name):
    return f"model._target_={__name__}.{name}"


def source(name):
    return f"dataset._target_={__name__}.{name}"


class Shifted(LightGCN):
    """A loss of its own, and a constructor that passes the rest on."""

    def __init__(self, *args, shift: float = 10.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.shift = shift

    def loss(self, users, items, negatives):
        return super().loss(users, items, negatives) + self.shift


class WithTable(LightGCN):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.register_buffer("table", torch.rand(3, 2))
        self.register_buffer("flags", torch.tensor([True, False, True]))


class WithWeights(LightGCN):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.table = nn.Parameter(torch.rand(3, 2))

    def objective(self, vectors, users, groups):
        return super().objective(vectors, users, groups) + (vectors[:, 0, :2] - self.table[0]).square().sum()


class FromAllRows(LightGCN):
    """Its loss propagates the whole table."""

    def loss(self, users, items, negatives):
        return super().loss(users, items, negatives) + self().square().mean()


class Unshared(LightGCN):
    """It reads the table itself."""

    shards = ()

    def loss(self, users, items, negatives):
        return super().loss(users, items, negatives) + self.embedding.square().sum()


class ReadsTheTable(Unshared):
    shards = LightGCN.shards


class Misspelt(LightGCN):
    operators = ("propogate",)


class NoLoss(RankingModel):
    def factors(self):
        raise AssertionError("it must be refused before it runs")


class NoFactors(RatingModel):
    def __init__(self, num_users, num_items, ratings, starts, dim=4, **unused):
        super().__init__()
        self.users, self.items = (nn.Parameter(0.5 + 0.1 * torch.randn(n, dim)) for n in (num_users, num_items))

    def forward(self, users, items):
        return (self.users.index_select(0, users) * self.items.index_select(0, items)).sum(1)


class Factorised(NoFactors):
    def factors(self):
        return self.users, self.items, self.items.new_zeros(len(self.items))


class NoLayers(NodeModel):
    pass


class _MeanLayer(nn.Linear):
    def forward(self, g, x):
        return super().forward(ops.gspmm(g, "copy_lhs", "mean", x)).log_softmax(1)


class MeanOfNeighbours(NodeModel):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs | {"layers": 1})
        self.layers.append(_MeanLayer(*self.widths))


class Reversed(GraphSAGE):
    """A forward pass of its own."""

    def forward(self, graphs, x):
        return super().forward(graphs, x.flip(1))


class Drifting(GraphSAGE):
    """Each rank but the first sees its validation metric stand still."""

    def forward(self, graphs, x):
        out = super().forward(graphs, x)
        return (
            out if self.training or not torch.distributed.is_initialized() else out * (not torch.distributed.get_rank())
        )


class Shuffled(Generated):
    def load(self, request):
        data = super().load(request)
        for split in ("train", "valid", "test"):
            order = np.random.default_rng(0).permutation(len(getattr(data, split)))
            setattr(data, split, getattr(data, split)[order].astype(np.int64))
            if request.task == "rating":
                data.values[split] = data.values[split][order]
        return data


@dataclass
class Regional(Interactions):
    regions: set = field(default_factory=set)


class WithRegions(Generated):
    def load(self, request):
        return Regional(**vars(super().load(request)), regions={"north"})


class WithGenres(Generated):
    def load(self, request):
        return super().load(replace(request, uses=("relations", "metapaths")))


class WithCatalogue(Generated):
    """A small shop's purchases, with its item table."""

    def load(self, request):
        tables = {"path": shop.purchases()[:400], "item_table": shop.catalogue()}
        return OwnEvents(split="last", valid=0.1).load(replace(request, tables=tables, taken=set()))


class Sessions(Generated):
    def load(self, request):
        return OwnEvents(valid=0.2).load(replace(request, tables={"path": shop.sessions()[:600]}, taken=set()))


class WithFriends(WithGenres):
    """Relations between users, between items, and some that repeat a training pair."""

    def load(self, request):
        data, random = super().load(request), np.random.default_rng(0)
        data.relations["user-user"] = random.integers(data.num_users, size=(60, 2))
        data.relations["item-item"] = random.integers(data.num_items, size=(20, 2))
        data.relations["user-item"] = data.train[::40]
        return data


@dataclass
class Rich(Generated):
    """Weighted edges, sparse features and any target."""

    target: str = "class"

    def load(self, request):
        data = super().load(request)
        marks = np.eye(self.groups, dtype=np.uint8)[data.labels]
        values = {"class": None, "labels": marks | np.roll(marks, 1, 1), "number": 10.0 * data.labels[:, None]}
        return replace(
            data,
            features=scipy.sparse.csr_array(data.features * (data.features > 1)),
            labels=data.labels * (self.target == "class"),
            weights=1.0 + data.edges.sum(1) % 3,
            target=self.target,
            values=values[self.target],
        )


class Kinds(Rich):
    """Two types of edge among the nodes, shops with features, and tags without."""

    def load(self, request):
        data = super().load(request)
        nodes, count = np.arange(len(data.node_ids)), len(data.node_ids)
        parts = [np.stack([count + nodes % 2, nodes], 1), np.stack([count + 2 + nodes % 3, nodes], 1)]
        return replace(
            data,
            edges=np.concatenate([data.edges, *parts]),
            weights=np.append(data.weights, np.ones(2 * count)),
            relations=["even", "odd", "shop-node", "tag-node"],
            edge_types=np.append(data.edges.sum(1) % 2, np.repeat([2, 3], count)),
            other_ids={"shop": ["a", "b"], "tag": ["x", "y", "z"]},
            other_features={"shop": np.eye(2)},
        )


class Squared(LightGCN):
    """Its users' vectors are not LightGCN's, so the folding that it inherits is wrong."""

    def factors(self):
        users, items, bias = super().factors()
        return users.square(), items, bias


class Unstated(LightGCN):
    def id_axes(self):
        return {}


class EmptySAGE(GraphSAGE):
    pass


class NarrowSAGE(GraphSAGE):
    """It has a default of its own, and sets one setting itself."""

    def __init__(self, *args, dim: int = 4, **kwargs):
        super().__init__(*args, dim=dim, aggregator="gcn", **kwargs)


class EmptyLightGCN(LightGCN):
    pass


class Decayed(GraphSAGE):
    def extra_losses(self):
        return {"decay": 0.01 * self.layers[-1].head.weight.square().sum()}
