import sys
from pathlib import Path

import pytest

import trainer
from gnn_ascend.errors import InputError
from trainer import evaluate, predict
from trainer.cli.main import main
from trainer.cli.overrides import parse_command_line


def parsed(monkeypatch, kind, *words):
    monkeypatch.setattr(sys, "argv", ["command", *words])
    return parse_command_line(kind, "usage")


@pytest.mark.parametrize(
    "value", ["|", "'|'", ";", ",", "007", "7", "no", "1e3", "用户 (1)", "a=b", "#", "a\\t", "x${y}"]
)
def test_predict_reads_a_value_as_training_does(monkeypatch, value):
    given = parsed(
        monkeypatch, predict.Arguments, "run=r", "out=o", f"dataset.separator={value}", f"columns.user={value}"
    )
    wanted = trainer.configure("dataset=interactions", f"dataset.separator={value}", f"dataset.user={value}").dataset
    assert (given.dataset["separator"], given.columns["user"]) == (wanted["separator"], wanted["user"])
    assert str(given.columns["user"]) == value.strip("'")


@pytest.mark.parametrize("path", ["top, 2.csv", "{a}[1].csv", "null", "1.50", "it's.csv", "${x}"])
def test_a_path_may_hold_any_character(monkeypatch, path):
    assert parsed(monkeypatch, evaluate.Arguments, f"run={path}").run == path


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("eval.ks=5,10", r"eval.ks=\[5,10\]"),
        ("eval.ks=[5", "cannot be read"),
        ("eval.k=5", "unknown key eval.k; the keys are ks, batch_size"),
        ("eval.batch_size=few", "eval.batch_size must be a whole number, got 'few'"),
        ("run.x=1", "cannot both be given"),
        ("cpu", "expected key=value"),
    ],
)
def test_bad_words(monkeypatch, word, message):
    with pytest.raises(InputError, match=message):
        parsed(monkeypatch, evaluate.Arguments, "run=r", word)


def test_hydra_s_own_folder_is_used(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    for words in (["hydra.run.dir=runs/${seed}"], ["hydra.run.dir=a", "run_dir=b", "hydra.sweep.dir=c"]):
        monkeypatch.setattr(sys, "argv", ["trainer", "device=cpu", "train.epochs=1", *words])
        main()
    assert sorted(map(str, Path().glob("**/metrics.json"))) == ["b/metrics.json", "runs/0/metrics.json"]
    warnings = capsys.readouterr().err
    assert "hydra.run.dir has no effect beside run_dir" in warnings and "hydra.sweep.dir has no effect" in warnings
    assert trainer.configure("hydra.run.dir=here").run_dir == "here"
    with pytest.raises(InputError, match="hydra.job.chdir"):
        trainer.configure("hydra.run.dir=here", "hydra.job.chdir=true")
