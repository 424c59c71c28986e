"""Real gloo processes on loopback."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import trainer
from tests.support import cold_python, environment
from tests.trainer.outside import model, source

pytestmark = pytest.mark.slow
JOBS = {
    "lightgcn": ["model.dim=8", "model.group=50", "eval.batch_size=7"],
    "paper": ["experiment=lightgcn_paper", "model.dim=7"],
    "own loss": [model("Shifted"), "model.dim=8"],
    "own weights": [model("WithTable"), "model.dim=8"],
    "herec": ["model=herec"],
    "clicks": ["model=herec", "model.objective=clicks"],
    "filtered": ["experiment=lightgcn_filtered", source("WithGenres"), "model.group=50"],
    "chebycf": ["model=chebycf"],
    "gcn": ["model=gcn"],
    # With all neighbours, no dropout and one batch an epoch, ranks must add up to one rank's gradient.
    "sampled": ["model=graphsage", "model.fanouts=[-1,-1]", "model.dropout=0"],
    "links": [
        "model=graphsage",
        "model.fanouts=[-1,-1]",
        "model.dropout=0",
        "model.objective=links",
        "dataset.edges=900",
    ],
    "number": ["model=graphsage", "model.fanouts=[-1,-1]", "model.dropout=0", source("Rich"), "+dataset.target=number"],
}
DRIFTING = ["model=graphsage", model("Drifting"), "train.patience=1", "train.lr=0.01"]


def torchrun(ranks):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    return [
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]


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
            "dataset.users=8",
            "dataset.groups=2",
            "train.batch_size=1",
            "train.epochs=2",
            "run_dir=idle rank",
        ]
    )
    jobs.append([*DRIFTING, "run_dir=drifting"])
    (folder / "jobs.json").write_text(json.dumps([*jobs, {"run": "from one", "epochs": 3}]))
    return folder, cold_python(*torchrun(3), Path(__file__).with_name("on_ranks.py"), "jobs.json", cwd=folder)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.mark.parametrize("name", JOBS)
def test_three_ranks_follow_one(runs, train, name):
    folder = runs[0] / name
    three = metrics(folder)
    assert three["ranks"] == 3 and three["loss"] == pytest.approx(
        train(*JOBS[name], "train.epochs=3")["loss"], abs=1e-4
    )
    assert trainer.load_run(folder, "cpu").evaluate()["test"] == pytest.approx(three["test"], abs=1e-6)
    assert trainer.resume(folder, 4)["loss"] == pytest.approx(train(*JOBS[name], "train.epochs=4")["loss"], abs=1e-4)


def test_one_ranks_checkpoint_resumes_on_three(runs, train):
    wanted = train(*JOBS["lightgcn"], "train.epochs=3")["loss"]
    assert metrics(runs[0] / "from one")["loss"] == pytest.approx(wanted, abs=1e-4)


def test_a_job_that_cannot_gain_says_so_once(runs):
    assert runs[1].count("whole graph cannot gain") == 2  # gcn and DRIFTING, each on three ranks
    assert metrics(runs[0] / "idle rank")["epochs"] == 2


def test_a_subclass_that_cannot_be_shared_out_says_why(runs):
    assert "it overrides loss()" in runs[1] and "it adds the weights table" in runs[1]


def test_the_first_rank_decides_when_to_stop(runs, train):
    assert metrics(runs[0] / "drifting")["epochs"] == train(*DRIFTING)["epochs"] > 2


def test_when_a_rank_dies_the_job_ends_and_can_be_resumed(tmp_path):
    command = [sys.executable, *torchrun(2), "-m", "trainer", "device=cpu", "train.epochs=1000000", "dataset.valid=0"]
    with (tmp_path / "output").open("w") as output:
        job = subprocess.Popen(command, cwd=tmp_path, env=environment(), stdout=output, stderr=output)
    try:
        while not list(tmp_path.glob("outputs/*/checkpoint.safetensors")) and job.poll() is None:
            time.sleep(0.05)
        psutil.Process(job.pid).children()[-1].kill()
        assert job.wait(60) != 0
    finally:
        job.terminate()
    (run,) = tmp_path.glob("outputs/*")
    epochs = (tmp_path / "output").read_text().count("\nepoch ") + 1
    assert trainer.resume(run, epochs)["epochs"] == epochs
