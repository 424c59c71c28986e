"""Runs that are interrupted, moved or damaged."""

import errno
import itertools
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

import trainer
from gnn_ascend.errors import InputError
from tests.support import started
from trainer.reporting.board import TensorBoardWriter
from trainer.run_folder import RunFolder

LONG = "model=gcn", "device=cpu", "train.patience=null", "dataset.valid=0"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_bits(train, tmp_path, stop):
    code = "import runpy, trainer.training.loop as loop; loop.CHECKPOINT_SECONDS = loop.CHECKPOINT_SPACING = 0"
    code += "; runpy.run_module('trainer', run_name='__main__')"
    words = "-c", code, *LONG, "train.epochs=1000000", "run_dir=run"
    with started(*words, cwd=tmp_path, output=tmp_path / "output") as (process, wait):
        while not (tmp_path / "run/checkpoint.safetensors").exists():
            assert wait(0.02) is None
        with pytest.raises(InputError, match="in use by another process"):
            trainer.resume("run")
        os.kill(process, stop)
        assert wait(30)
    printed = (tmp_path / "output").read_text()
    assert "Traceback" not in printed and ("python -m trainer resume=run" in printed) == (stop != signal.SIGKILL)
    epochs = printed.count("\nepoch ") + 3
    assert trainer.resume("run", epochs)["loss"] == train(*LONG, f"train.epochs={epochs}")["loss"]


@pytest.mark.slow
def test_a_signal_at_any_moment_ends_the_run_at_once(tmp_path):
    for number, delay in enumerate(np.random.default_rng(0).uniform(0, 0.05, 6)):
        output = tmp_path / f"output {number}"
        with started("-m", "trainer", *LONG, "train.epochs=1000000", cwd=tmp_path, output=output) as (process, wait):
            while not (output.exists() and "epoch 2/" in output.read_text()):
                assert wait(0.005) is None
            time.sleep(delay)
            os.kill(process, signal.SIGTERM)
            assert wait(10) == 130 and "Continue with" in output.read_text()


@pytest.mark.parametrize("seed", range(40))
def test_a_signal_inside_the_board_s_writer_waits_for_it(tmp_path, seed):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite in the background starts with it ignored
    board, lines = TensorBoardWriter(tmp_path, 1), itertools.count(-int(np.random.default_rng(seed).integers(100, 400)))

    def trace(frame, event, _):
        if event == "line" and not next(lines):
            signal.raise_signal(signal.SIGINT)
        return trace

    with pytest.raises(KeyboardInterrupt):
        sys.settrace(trace)
        try:
            board.scalars("train", dict.fromkeys("abcdefgh", 1.0), 1)
        finally:
            sys.settrace(None)
    closing = threading.Thread(target=board.close, daemon=True)
    closing.start(), closing.join(5)
    assert not closing.is_alive()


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
