"""Two torchrun agents on the loopback, each standing for a host."""

import contextlib
import json
import sys

import psutil
import pytest

from tests.support import environment, free_port, until

pytestmark = pytest.mark.slow
JOB = "device=cpu", "train.shard=rows", "dataset.valid=0", "model.dim=8", "train.epochs=100"


@contextlib.contextmanager
def hosts(folders, restarts, **extra):
    meeting = "--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1"
    command = [sys.executable, "-m", "torch.distributed.run", *meeting, f"--max-restarts={restarts}", "-m", "trainer"]
    with (folders[0] / "output").open("a") as output:
        options = {"env": environment(OMP_NUM_THREADS="1", **extra), "stdout": output, "stderr": output}
        agents = [psutil.Popen([*command, *JOB], cwd=folder, **options) for folder in folders]
    try:
        yield agents
    finally:
        for agent in agents:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [*agent.children(), agent]:
                    process.kill()
            agent.wait()


def test_a_silent_rank_ends_the_job_and_a_restart_continues_it(tmp_path, train):
    with hosts([tmp_path] * 2, 1, GNN_ASCEND_SILENCE="4") as agents:
        until(lambda: list(tmp_path.glob("outputs/*/checkpoint.safetensors")))
        (rank,) = agents[1].children()
        rank.suspend()  # as on a host that has lost power, its connections stay open
        until(lambda: "has been silent for 4 s" in (tmp_path / "output").read_text(), 60)
        rank.kill()
        assert [agent.wait(200) for agent in agents] == [0, 0], (tmp_path / "output").read_text()
    (run,) = tmp_path.glob("outputs/*")
    result = json.loads((run / "metrics.json").read_text())
    assert "Resuming after epoch" in (tmp_path / "output").read_text() and result["ranks"] == 2
    assert result["loss"] == pytest.approx(train(*JOB)["loss"], abs=1e-3)


def test_hosts_with_no_shared_folder_are_refused(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    with hosts([tmp_path, tmp_path / "elsewhere"], 0) as agents:
        assert all(agent.wait(100) for agent in agents)
    assert "must be on a disk that every host has" in (tmp_path / "output").read_text()
    assert {path.name for path in tmp_path.rglob("*")} == {"elsewhere", "output"}
