"""What every model must do. The gate runs the same ones on the simulated NPU."""

import pyarrow.parquet
import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch.testing import assert_close

import ops_ascend as ops
import trainer
from tests.support import ROOT
from tests.trainer.contract import MODELS, train_model
from trainer.problems.shared.logs.negatives import TripleSampler
from trainer.training.adam import Adam


@pytest.fixture(scope="module")
def one_thread():
    """Take the place of the fixture that limits the threads, so that these runs use every core."""


def test_every_shipped_model_is_listed():
    shipped = {path.stem: yaml.safe_load(path.read_text()) for path in (ROOT / "gnn_ascend/conf/model").glob("*.yaml")}
    assert all(trainer.configure(*MODELS[x]).model["_target_"] == shipped[x]["model"]["_target_"] for x in shipped)


@pytest.mark.parametrize("name", MODELS)
def test_train_resume_load_and_predict(name, tmp_path, monkeypatch):
    callers = torch.manual_seed(99).get_state()
    whole = train_model(name, tmp_path / "whole", "device=cpu", "train.epochs=3")
    train_model(name, tmp_path / "part", "device=cpu", "train.epochs=2")
    resumed = trainer.resume(tmp_path / "part", 3)
    assert all(resumed[key] == whole[key] for key in ("loss", "valid", "test", "best_epoch"))
    assert whole["test"].get("recall@3", 0) < 1
    assert_close(*(load_file(tmp_path / x / "model.safetensors") for x in ("whole", "part")), rtol=0, atol=0)

    with monkeypatch.context() as patched:
        for part in (Adam, TripleSampler, ops.NeighborLoader):
            patched.setattr(part, "__init__", lambda *_, **__: pytest.fail("a loaded run built a part of training"))
        run = trainer.load_run(tmp_path / "whole", "cpu")
    assert run.evaluate() == {key: whole[key] for key in ("valid", "test", "baseline")}
    if "links" in name:
        (tmp_path / "pairs.csv").write_text("src,dst\n1,2\n3,1\n")
        assert run.predict(tmp_path / "out.csv", tmp_path / "pairs.csv") == 2 and len(run.similar([1], 2)) == 2
        assert trainer.refit(tmp_path / "whole", "warm=true", f"run_dir={tmp_path / 'refit'}")["test"] == {}
        return
    rows = run.predict(tmp_path / "out.parquet", k=2)
    table = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    kind, ids = next((kind, x.names) for kind, x in run.predictor.ids.items())
    assert (
        len(table) == rows and set(map(str, table[kind].to_pylist())) == set(ids) and not table.columns[-1].null_count
    )
    assert name in ("chebycf", "ease", "outside scorer") or run.export(tmp_path / "vectors.csv") >= len(ids)
    assert len(run.similar(k=2)) >= len(run.similar(k=1)) > 0
    if kind == "user":
        lists = run.recommend(k=2)
        assert lists["item"].tolist() == table["item"].to_pylist()
        assert run.score(lists).iloc[:, -1].tolist() == pytest.approx(lists["score"].tolist(), abs=1e-5)
    again = trainer.refit(tmp_path / "whole", "warm=true", f"run_dir={tmp_path / 'refit'}")
    rows_again = trainer.load_run(again["run_dir"], "cpu").predict(tmp_path / "again.csv", k=2)
    assert again["test"] == {} and (rows_again == rows or "labels" in name)
    assert torch.equal(torch.get_rng_state(), callers)
