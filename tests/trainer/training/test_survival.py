"""Runs that are interrupted, moved, damaged or stored by an earlier release."""

import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import safetensors.torch

import trainer
from gnn_ascend.errors import InputError
from tests.support import environment
from trainer.storage.run_folder import RunFolder

LONG = "model=gcn", "device=cpu", "train.patience=null", "dataset.valid=0"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_run_resumes_to_the_same_bits(train, tmp_path, stop):
    code = "import runpy, trainer.training.loop as l; l.CHECKPOINT_SECONDS = 0; runpy.run_module('trainer', run_name='__main__')"
    # A suite that was started in the background passes on an ignored SIGINT.
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {code}"
    command = [sys.executable, "-c", code, *LONG, "train.epochs=1000000", "run_dir=run"]
    with (tmp_path / "output").open("w") as output:
        process = subprocess.Popen(command, env=environment(), stdout=output, stderr=output)
    try:
        while not (tmp_path / "run/checkpoint.safetensors").exists() and process.poll() is None:
            time.sleep(0.02)
        with pytest.raises(InputError, match="in use by another process"):
            trainer.resume("run")
        process.send_signal(stop)
        assert process.wait(30) != 0
    finally:
        process.kill()
    printed = (tmp_path / "output").read_text()
    assert "Traceback" not in printed and ("python -m trainer resume=run" in printed) == (stop != signal.SIGKILL)
    epochs = printed.count("\nepoch ") + 3
    assert trainer.resume("run", epochs)["loss"] == train(*LONG, f"train.epochs={epochs}")["loss"]


def test_a_full_disk_leaves_the_last_checkpoint(train, monkeypatch):
    run = Path(train("train.epochs=2")["run_dir"])
    before = (run / "checkpoint.safetensors").read_bytes()

    def fill_up(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patched,
        pytest.raises(InputError, match="checkpoint.safetensors cannot be written: No space"),
    ):
        patched.setattr(safetensors.torch, "save_file", fill_up)
        trainer.resume(run, 4)
    assert (run / "checkpoint.safetensors").read_bytes() == before and not list(run.glob(".*partial"))
    assert trainer.resume(run)["loss"] == train("train.epochs=4")["loss"]


def test_a_run_with_no_checkpoint_yet_starts_again(train):
    result = train("model=herec", "train.epochs=2")
    RunFolder(result["run_dir"]).checkpoint.unlink()
    assert trainer.resume(result["run_dir"])["test"] == result["test"]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("checkpoint.safetensors", lambda old: old[:-9], "checkpoint.safetensors is damaged"),
        ("checkpoint.safetensors", lambda old: old[:-1] + bytes([old[-1] ^ 1]), "checkpoint.safetensors is damaged"),
        ("run.json", lambda old: old.replace(b'"format": 1', b'"format": 2'), "newer format 2"),
        ("run.json", lambda old: old[:20], "run.json is damaged"),
        ("config.yaml", lambda old: old[:20], "config.yaml is damaged"),
        ("data/0.npy", lambda old: old[:-4], "0.npy is missing or damaged"),
        ("../log.csv", lambda old: old + b"1,1\n", "data has changed.*log.csv"),
    ],
)
def test_what_cannot_be_resumed_is_named(train, name, damage, message):
    Path("log.csv").write_text("user,item\n" + "".join(f"{n % 7},{n % 11}\n" for n in range(50)))
    run = Path(train("dataset=interactions", "dataset.path=log.csv", "train.epochs=1")["run_dir"])
    (run / name).write_bytes(damage((run / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        trainer.resume(run, 2)


@pytest.mark.parametrize("stored", sorted(Path(__file__).with_name("stored").glob("*/")), ids=lambda path: path.name)
def test_runs_of_every_released_format_still_open(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    assert trainer.load_run(run, "cpu").evaluate()["test"] == pytest.approx(
        json.loads((run / "metrics.json").read_text())["test"]
    )
    assert trainer.resume(run, epochs=3, device="cpu")["epochs"] == 3
