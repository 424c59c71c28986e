"""Two torchrun agents on the loopback, each standing for a host."""

import contextlib
import json
import sys

import psutil
import pytest

from tests.support import environment, free_port, until

pytestmark = pytest.mark.slow
JOB = "device=cpu", "train.shard=rows", "dataset.valid=0", "model.dim=8", "train.epochs=5"

# Once, in the third epoch, the second rank stops. As on a host that has lost power, its connections stay open.
COMMAND = """
import os, pathlib, runpy, signal
from gnn_ascend.models.lightgcn import LightGCN
from trainer.training import loop
start_epoch, mark, loop.CHECKPOINT_SECONDS = LightGCN.start_epoch, pathlib.Path("stopped"), 0
loop.CHECKPOINT_SPACING = 0
def stopping(model, epoch):
    start_epoch(model, epoch)
    if (os.environ["RANK"], epoch) == ("1", 2) and not mark.exists():
        mark.write_text(str(os.getpid()))
        signal.raise_signal(signal.SIGSTOP)
LightGCN.start_epoch = stopping
runpy.run_module("trainer", run_name="__main__")
"""


@contextlib.contextmanager
def two_hosts(folder, **extra):
    meeting = "--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1"
    command = [sys.executable, "-m", "torch.distributed.run", *meeting, "--max-restarts=1", "job.py"]
    with (folder / "output").open("a") as output:
        options = {"env": environment(OMP_NUM_THREADS="1", **extra), "stdout": output, "stderr": output}
        agents = [psutil.Popen([*command, *JOB], cwd=folder, **options) for _ in range(2)]
    try:
        yield agents
    finally:
        for agent in agents:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [*agent.children(), agent]:
                    process.kill()
            agent.wait()


def test_a_silent_rank_ends_the_job_and_a_restart_continues_it(tmp_path, train):
    (tmp_path / "job.py").write_text(COMMAND)
    with two_hosts(tmp_path, GNN_ASCEND_SILENCE="4") as agents:
        until(lambda: "has been silent for 4 s" in (tmp_path / "output").read_text())
        psutil.Process(int((tmp_path / "stopped").read_text())).kill()
        assert [agent.wait(200) for agent in agents] == [0, 0], (tmp_path / "output").read_text()
    (run,) = tmp_path.glob("outputs/*")
    result = json.loads((run / "metrics.json").read_text())
    assert "Resuming after epoch 2" in (tmp_path / "output").read_text() and result["ranks"] == 2
    assert result["loss"] == pytest.approx(train(*JOB)["loss"], abs=1e-3)
