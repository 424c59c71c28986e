"""What a run prints at its end."""

import logging

import trainer
from tests.support import ROOT
from tests.trainer.shop import orders, train_on
from trainer.reporting.report import Baseline, Report, warnings_about


def test_a_run_that_loses_to_any_baseline_says_so():
    baselines = [
        Baseline("a", "most popular", {"recall@20": 0.1}),
        Baseline("b", "recently popular", {"recall@20": 0.3}),
    ]
    (warning,) = warnings_about(Report({"recall@20": 0.2}, baselines), loss=1.0)
    assert "no better than its baseline (recently popular): test recall@20 0.2 against 0.3" in warning
    assert warnings_about(Report({"recall@20": 0.4}, baselines), loss=1.0) == []


def test_a_run_ends_with_metrics_choices_warnings_and_the_next_command(tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        train_on(orders(0), tmp_path)
    table, speed, chosen, warning, folder, command = caplog.messages[-6:]
    assert (
        " ".join(table.split()[:8]) == "valid test 95% interval most popular recently popular" and "samples/s" in speed
    )
    assert chosen.startswith("Chosen: epoch") and "model.trend=" in chosen and "dataset.repeats=true" in warning
    assert str(tmp_path) in folder and f"python -m trainer.predict run={tmp_path}" in command
    assert "Training never saw" in (tmp_path / "train.log").read_text() and "Training never saw" not in caplog.text


def test_a_resumed_run_of_one_s_own_model_prints_nothing_empty(tmp_path, capsys):
    words = "model=next_item", "model._target_=examples.next_item.NextItem", "train.epochs=1", f"run_dir={tmp_path}"
    trainer.train(trainer.configure(*words, config_dirs=[ROOT / "examples/conf"]))
    trainer.resume(tmp_path, 2)
    printed = "".join(capsys.readouterr())
    assert "samples/s" in printed and "edges/s" not in printed and "Embedding dir" not in printed
