"""The trainer inside another program: its logging, and its use of Hydra."""

import logging
import threading
from pathlib import Path

import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra

import trainer
from gnn_ascend.data.generated import Generated
from tests.support import python


def test_an_application_s_handlers_and_levels_decide(train, caplog, capsys):
    run = trainer.load_run(train("train.epochs=1")["run_dir"])
    run.recommend(["stranger"])
    assert [(x.name, x.levelname) for x in caplog.records] == [("gnn_ascend", "WARNING")] and "stranger" in caplog.text
    with caplog.at_level(logging.ERROR, "gnn_ascend"):
        run.recommend(["another"])
    with caplog.at_level(logging.INFO):
        train("train.epochs=1")
    assert "another" not in caplog.text and "epoch 1/1" in caplog.text and capsys.readouterr() == ("", "")
    assert "epoch 1/1" in run.folder.log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("level", [None, "ERROR"])
def test_without_handlers_training_prints_and_serving_only_warns(tmp_path, level):
    code = f"""
import logging, trainer
logging.getLogger().setLevel({level or "WARNING"!r})
trainer.train(trainer.configure("train.epochs=1", "run_dir=run"))
print("served")
trainer.load_run("run").recommend(["stranger"])
"""
    trained, served = python("-c", code, cwd=tmp_path, PYTHONUNBUFFERED="1").split("served")
    assert ("epoch 1/1" in trained + served) == ("stranger" in trained + served) == (level is None)
    assert (trained + served).count("device=auto chose") == (level is None)


def test_another_thread_s_warnings_stay_out_of_a_run_s_log(train, monkeypatch):
    run, load = trainer.load_run(train("train.epochs=1")["run_dir"]), Generated.load

    def while_serving(*args):
        thread = threading.Thread(target=run.recommend, args=(["stranger"],))
        thread.start(), thread.join()
        return load(*args)

    monkeypatch.setattr(Generated, "load", while_serving)
    log = Path(train("train.epochs=1")["run_dir"], "train.log").read_text()
    assert "rows read" in log and "stranger" not in log


def test_configure_leaves_the_caller_s_hydra_as_it_was(tmp_path):
    (tmp_path / "app.yaml").write_text("mine: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert trainer.configure("train.epochs=7").train.epochs == 7
        assert hydra.compose("app") == {"mine": 1}
    assert not GlobalHydra.instance().is_initialized()


@pytest.mark.parametrize("kind", ["interactions", "ratings"])
def test_a_dataset_s_yaml_inherits_the_defaults_of_its_kind(tmp_path, kind):
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/shop.yaml").write_text(f"defaults: [{kind}, _self_]\npath: shop.csv\nvalid: 0.2\n")
    config = trainer.configure("dataset=shop", config_dirs=[tmp_path])
    assert config.train == trainer.configure(f"dataset={kind}").train and config.train.epochs == 200
    assert (config.dataset["name"], config.dataset["valid"]) == ("shop", 0.2)
