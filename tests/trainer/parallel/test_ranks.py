"""Real gloo processes on loopback."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import trainer
from tests.support import ROOT, cold_python, torchrun
from tests.trainer.contract import MODELS
from tests.trainer.outside import model, source

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples/conf"
JOBS = {
    "lightgcn": ["model.dim=8", "model.group=50", "eval.batch_size=7", "train.shard=width"],
    "paper": ["experiment=lightgcn_paper", "model.dim=7", "train.shard=width"],
    "rows": ["model.dim=8", "model.group=50", "eval.batch_size=7", "train.shard=rows"],
    "rows paper": ["experiment=lightgcn_paper", "model.dim=7", "train.shard=rows"],
    "simgcl": ["model=simgcl", "model.dim=8", "train.batch_size=400"],
    "own batches": ["model=next_item", "model._target_=examples.next_item.NextItem", f"hydra.searchpath=[{EXAMPLES}]"],
    "one group": ["model.dim=2"],  # too narrow for three ranks, two of which have nothing to score
    "rows with relations": [source("WithFriends"), model("Shifted"), "model.group=50", "train.shard=rows"],
    "rows paper with relations": [source("WithFriends"), "experiment=lightgcn_paper", "train.shard=rows"],
    "own buffer": [model("WithTable"), "model.group=50", "train.shard=rows"],
    "own loss": [model("FromAllRows"), "model.group=50", "train.shard=width"],
    "own weights": [model("WithWeights"), "model.group=50", "train.shard=width"],
    "own weights, rows": [model("WithWeights"), "model.group=50", "model.smoothing=0", "train.shard=rows"],
    "unshared": [model("Unshared")],
    "herec": ["model=herec"],
    "clicks": ["model=herec", "model.objective=clicks"],
    "filtered": ["experiment=lightgcn_filtered", source("WithGenres"), "model.group=50"],
    "sequential": [
        "model=lightgcn_sequential",
        "model.group=50",
        "model.transitions=1",
        "model.recency=1",
        "train.shard=rows",
    ],
    "sessions": ["model=lightgcn_sequential", source("Sessions"), "model.group=50", "train.shard=rows"],
    "item table": [source("WithCatalogue"), "model.group=50", "train.shard=rows"],
    "ease": ["model=ease"],
    "chebycf": ["model=chebycf"],
    "gcn": ["model=gcn", "model.layers=2"],
    # With all neighbours, no dropout and one batch an epoch, ranks must add up to one rank's gradient.
    "sampled": ["model=graphsage", "model.fanouts=[-1,-1]", "model.dropout=0", "model.norm=layer"],
    "links": [
        "model=graphsage",
        "model.fanouts=[-1,-1]",
        "model.dropout=0",
        "model.objective=links",
        "dataset.edges=900",
    ],
    "number": [
        "model=graphsage",
        "model.fanouts=[-1,-1]",
        "model.dropout=0",
        "model.norm=none",
        source("Rich"),
        "+dataset.target=number",
    ],
}
DRIFTING = ["model=graphsage", model("Drifting"), "train.patience=1", "train.lr=0.01"]
FOLDS = [*MODELS["gine"], "model.norm=layer", "train.epochs=2", "dataset.folds=2"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    trainer.train(
        trainer.configure(*JOBS["lightgcn"], "device=cpu", "train.epochs=1", f"run_dir={folder / 'from one'}")
    )
    jobs = [[*settings, "train.epochs=3", f"run_dir={name}"] for name, settings in JOBS.items()]
    jobs.append(
        [
            *JOBS["sampled"],
            "model.norm=batch",
            "dataset.users=8",
            "dataset.groups=2",
            "train.batch_size=1",
            "train.epochs=2",
            "run_dir=idle rank",
        ]
    )
    jobs.append(["train.epochs=1", "run_dir=auto"])
    jobs.append([*DRIFTING, "run_dir=drifting"])
    jobs.append({"resume": {"run": "from one", "epochs": 3, "shard": "rows"}})
    jobs.append({"trainer.predict": ["run=from one", "out=lists.csv", "k=3", "device=cpu"]})
    jobs.append({"trainer.cli.main": ["refit=from one", "warm=true", "run_dir=refitted"]})
    jobs.append({"trainer.cli.main": [*FOLDS, "device=cpu", "train.batch_size=2"]})
    jobs.append({"apart": "apart"})
    jobs += [{"refused": [model(name), "train.shard=rows"]} for name in ("ReadsTheTable", "FromAllRows")]
    (folder / "jobs.json").write_text(json.dumps(jobs))
    return folder, cold_python(*torchrun(3), Path(__file__).with_name("on_ranks.py"), "jobs.json", cwd=folder)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.mark.parametrize("name", JOBS)
def test_three_ranks_follow_one(runs, train, name):
    folder = runs[0] / name
    three, one = metrics(folder), train(*JOBS[name], "train.epochs=3", "train.shard=auto")
    assert three["ranks"] == 3 and three["loss"] == pytest.approx(one["loss"], abs=1e-4)
    assert trainer.load_run(folder, "cpu").evaluate()["test"] == pytest.approx(three["test"], abs=1e-6)
    assert trainer.resume(folder, 4)["loss"] == pytest.approx(trainer.resume(one["run_dir"], 4)["loss"], abs=1e-4)


def test_one_ranks_checkpoint_resumes_on_three(runs, train):
    """In another layout, too."""
    wanted = train(*JOBS["lightgcn"], "train.epochs=3")["loss"]
    assert metrics(runs[0] / "from one")["loss"] == pytest.approx(wanted, abs=1e-4)


def test_three_ranks_train_the_folds_that_one_does(runs, train):
    (file,) = runs[0].glob("outputs/*/metrics.json")  # the one job that names no folder
    three = metrics(file.parent)
    assert [fold["ranks"] for fold in three["folds"]] == [3, 3]
    assert three["loss"] == pytest.approx(train(*FOLDS, "train.batch_size=6")["loss"], abs=1e-4)


def test_a_job_that_cannot_gain_says_so_once(runs):
    assert runs[1].count("whole graph cannot gain") == 2  # gcn and DRIFTING, each on three ranks
    assert metrics(runs[0] / "idle rank")["epochs"] == 2


def test_a_subclass_that_cannot_be_shared_out_says_why(runs):
    assert "ReadsTheTable reads self.embedding" in runs[1] and "a loss must use `lookup`" in runs[1]


def test_the_first_rank_decides_when_to_stop(runs, train):
    assert metrics(runs[0] / "drifting")["epochs"] == train(*DRIFTING)["epochs"] > 2


def test_hosts_with_no_shared_folder_are_refused(runs):
    assert "must be on a disk that every host has" in runs[1] and not list(runs[0].glob("apart/*/*"))


def test_auto_says_why(runs):
    assert re.search(r"train.shard=auto chose \w+\. Calculated for each rank: width holds .*; rows holds", runs[1])


@pytest.mark.parametrize("name", ["rows", "rows paper", "rows with relations"])
def test_no_rank_is_needed_to_use_a_run_of_rows(runs, train, name):
    ours = trainer.load_run(runs[0] / name, "cpu")
    plain = trainer.load_run(
        train(*JOBS[name], "train.shard=width", f"train.epochs={metrics(ours.folder.path)['epochs']}")["run_dir"], "cpu"
    )
    history = {"user": ["new", "new", 1], "item": [3, 4, 5]}
    for ask in (lambda run: run.recommend([1, 2, "new"], 3, history=history), lambda run: run.similar([1, 2], 3)):
        pd.testing.assert_frame_equal(ask(ours), ask(plain), atol=2e-3)


def test_ranks_write_the_lists_that_one_would(runs, tmp_path):
    trainer.load_run(runs[0] / "from one", "cpu").predict(tmp_path / "one.csv", k=3)
    assert (runs[0] / "lists.csv").read_text() == (tmp_path / "one.csv").read_text()


def test_a_warm_refit_on_ranks_follows_one(runs, tmp_path):
    one = trainer.refit(runs[0] / "from one", "warm=true", "train.shard=width", f"run_dir={tmp_path}")
    assert metrics(runs[0] / "refitted")["loss"] == pytest.approx(one["loss"], abs=1e-4)
