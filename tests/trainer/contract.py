"""Every model, shipped or not, at a size that suits the simulated NPU too. A new model gets a line here."""

import trainer
from tests.support import ROOT
from tests.trainer.outside import model, source

NODES = ["dataset.users=24", "dataset.edges=60", "model.dropout=0", "model.dim=8", "model.layers=2"]
PAIRS = ["dataset.users=12", "dataset.items=12", "dataset.edges=70", "eval.ks=[3]"]
GRAPHS = ["dataset=graphs", "dataset._target_=tests.trainer.molecules.Molecules", "model.dim=8", "model.layers=2"]
PLAIN = ["model.residual=false", "model.norm=none"]
SAMPLED = [*NODES, "model=graphsage", "model.fanouts=[2,2]"]
TIMING = ["model.transitions=1", "model.recency=0.5", "model.trend=0.1", "dataset.items=20"]
MODELS = {
    "lightgcn": [*PAIRS, "model.dim=8"],
    "lightgcn rows": [*PAIRS, "model.dim=8", "model.layers=1", "model.smoothing=1", "train.shard=rows"],
    "lightgcn_paper": [*PAIRS, "experiment=lightgcn_paper", "model.layers=1"],
    "simgcl": [*PAIRS, "model=simgcl", "model.dim=8", "model.layers=2", "train.batch_size=32"],
    "herec": [*PAIRS, "model=herec", "model.walks=1"],
    "herec clicks": [*PAIRS, "model=herec", "model.objective=clicks", "model.click_width=8", "model.walks=1"],
    "chebycf": [*PAIRS, "model=chebycf", "model.order=2", "model.rank=2"],
    "ease": [*PAIRS, "model=ease", "model.ridge=5"],
    "lightgcn_filtered": [*PAIRS, "experiment=lightgcn_filtered", "model.order=2", "model.layers=1"],
    "lightgcn_sequential": [*PAIRS, "model=lightgcn_sequential", "model.layers=1", *TIMING],
    "item table": [*PAIRS, source("WithCatalogue"), "model.layers=1", "model.smoothing=1"],
    "lightgcn relations": [*PAIRS, source("WithGenres"), "model.layers=1"],
    "gcn sampled": [*NODES, "model=gcn", "model.fanouts=[2,2]", "model.norm=layer", source("Rich")],
    "rgcn": [*NODES, "model=rgcn", "model.vector_dropout=0", source("Kinds")],
    "rgcn sampled": [*SAMPLED, "model=rgcn", "model.vector_dropout=0", "model.bases=2", source("Kinds")],
    "gcn": [*NODES, "model=gcn", "train.weight_decay=1e-3"],
    "graphsage": [*NODES, "model=graphsage", "model.aggregator=gcn"],
    "graphsage pool": [*NODES, *PLAIN, "model=graphsage", "model.aggregator=pool"],
    "graphsage lstm": [*SAMPLED, "model.aggregator=lstm"],
    "graphsage sampled": [*SAMPLED, "train.batch_size=6"],
    "graphsage on the host": [*SAMPLED, "train.on_device=nothing"],
    "graphsage on the device": [*SAMPLED, "train.on_device=all"],
    "gat": [*NODES, "model=gat", "model.heads=2", "model.attention_dropout=0"],
    "links": [*NODES, "model=gcn", "model.objective=links", "train.batch_size=14"],
    "links sampled, on rich tables": [*SAMPLED, "model.objective=links", source("Rich")],
    "labels, on rich tables": [
        *NODES,
        "model=gat",
        "model.attention_dropout=0",
        "model.heads=2",
        source("Rich"),
        "+dataset.target=labels",
    ],
    "a number, on rich tables": [*NODES, "model=gcn", source("Rich"), "+dataset.target=number"],
    "gine": [*GRAPHS, "model=gine", "train.batch_size=6"],
    "gine on nodes": [*NODES, "model=gine", source("Rich")],
    "gcn on graphs, a number": [
        *GRAPHS,
        "model=gcn",
        "dataset.target=number",
        "model.readout=mean+max",
        "model.norm=layer",
    ],
    "gat on graphs, labels": [*GRAPHS, "model=gat", "model.heads=2", "dataset.target=labels"],
    "outside model on bare graphs": [
        *GRAPHS,
        "model=gin",
        "model._target_=examples.gin.GIN",
        "model.dropout=0",
        "+dataset.bare=true",
    ],
    "outside ranking": [*PAIRS, "model=one_hop", "model._target_=examples.one_hop.OneHop"],
    "outside scorer": [*PAIRS, "model=shared_users", "model._target_=examples.shared_users.SharedUsers"],
    "outside sequences": [*PAIRS, "model=next_item", "model._target_=examples.next_item.NextItem", "model.dim=8"],
    "outside logits": [*NODES, "model=gin", "model._target_=examples.gin.GIN"],
    "outside subclass": [*PAIRS, model("Shifted"), "+model.shift=1", "model.layers=1"],
    "outside rating": [*PAIRS, "model=herec", model("Factorised")],
    "outside nodes": [*NODES, "model=gcn", model("MeanOfNeighbours")],
}


def train_model(name, folder, *overrides):
    config = trainer.configure(*MODELS[name], f"run_dir={folder}", *overrides, config_dirs=[ROOT / "examples/conf"])
    return trainer.train(config)
