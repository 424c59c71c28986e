"""Users' own models and sources: right results, or a refusal before any training."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trainer
from gnn_ascend.errors import InputError
from tests.support import ROOT, python
from tests.trainer import outside
from tests.trainer.outside import model, source


def test_a_constructor_may_pass_its_arguments_on_and_they_keep_their_types(train):
    plain = train("train.epochs=1", "model.dim=4")
    shifted = train(model("Shifted"), "train.epochs=1", "model.dim='4'", "+model.shift=3")
    assert shifted["loss"] == pytest.approx(plain["loss"] + 3) and shifted["test"] == plain["test"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([model("Shifted"), "+model.shfit=1"], "unknown key model.shfit"),
        ([model("Shifted"), "model.dim=wide"], "model.dim must be a whole number"),
        (["model=gcn", model("MeanOfNeighbours"), "~model.dim"], "model.dim must be given"),
        ([model("NoLoss")], r"NoLoss must define loss\(\)"),
        (["model=herec", model("NoFactors")], r"NoFactors must define factors\(\)"),
        (["model=gcn", model("NoLayers")], "NoLayers must fill self.layers"),
        ([model("Misspelt")], "Misspelt.operators names 'propogate'"),
        (["model._target_=torch.nn.Linear"], "must subclass a model"),
    ],
)
def test_a_model_that_breaks_the_contract_is_refused_before_anything_is_written(train, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        train(*overrides)
    assert not list(tmp_path.iterdir())


def test_a_stored_run_with_a_misspelt_operator_still_opens(train, tmp_path, capsys):
    result, stored = train("train.epochs=1"), tmp_path / "0/config.yaml"
    config = yaml.safe_load(stored.read_text())
    config["model"]["_target_"] = model("Misspelt").partition("=")[2]
    stored.write_text(yaml.safe_dump(config))
    assert trainer.load_run(result["run_dir"]).evaluate()["test"] == result["test"]
    assert "'propogate'" in capsys.readouterr().err


def test_a_sampled_model_s_own_forward_is_used_in_inference_too(train):
    result = train("model=graphsage", "model.fanouts=[3,3]", model("Reversed"), "train.epochs=1")
    loaded = trainer.load_run(result["run_dir"]).predictor.evaluator
    with torch.no_grad():
        wanted = loaded.model([loaded.inputs.graph] * 2, loaded.inputs.features)[loaded.data.test]
        torch.testing.assert_close(loaded.outputs(loaded.data.test, 2), wanted)


@pytest.mark.parametrize("name", ["lightgcn", "herec"])
def test_the_order_of_a_source_s_pairs_changes_nothing(train, name):
    tidy, shuffled = (train(f"model={name}", "train.epochs=2", *more) for more in ([], [source("Shuffled")]))
    assert all(shuffled[key] == tidy[key] for key in ("loss", "valid", "test", "baseline"))


def test_a_run_on_a_subclass_of_the_data_opens(train):
    result = train(source("WithRegions"), "train.epochs=1")
    assert trainer.load_run(result["run_dir"]).evaluate()["test"] == result["test"]
    assert trainer.resume(result["run_dir"], 2)["epochs"] == 2


def test_a_subclass_that_only_passes_its_loss_on_trains_with_the_relations(train):
    plain, shifted = (train(source("WithFriends"), "train.epochs=2", *x) for x in ([], [model("Shifted")]))
    assert shifted["test"] == plain["test"] != train("train.epochs=2")["test"]


def example(name, target, tmp_path):
    words = f"model={name}", f"model._target_=examples.{name}.{target}", "device=cpu", f"run_dir={tmp_path}"
    result = trainer.train(trainer.configure(*words, config_dirs=[ROOT / "examples/conf"]))
    return result, trainer.load_run(tmp_path, "cpu")


def test_a_node_model_may_give_logits(tmp_path):
    result, run = example("gin", "GIN", tmp_path)
    assert result["loss"] > 0 and result["test"]["accuracy"] > 2 * result["baseline"]["accuracy"]
    graph = run.predictor.evaluator.inputs
    logits = run.model([graph.graph] * 2, graph.features) / result["chosen"]["label_temperature"]
    wanted = logits.softmax(1).amax(1)
    assert run.predict_nodes()["probability"].tolist() == pytest.approx(wanted.tolist(), abs=1e-5)


def test_a_scorer_of_one_s_own_is_evaluated_and_serves_histories(tmp_path):
    result, run = example("shared_users", "SharedUsers", tmp_path)
    assert result["test"]["recall@20"] > 1.8 * result["baseline"]["recall@20"]
    data = run.predictor.data
    has = torch.zeros(data.num_users, data.num_items).index_put_(tuple(torch.tensor(data.train).T), torch.ones(()))
    shared = (has * has.sum(0).clamp(min=1).rsqrt())[:, [3, 4]].sum(1) * has.sum(1).clamp(min=1).rsqrt()
    wanted = (shared.square() @ has).index_fill(0, torch.tensor([3, 4]), 0).topk(5).values
    got = run.recommend(k=5, history=[("new", data.item_ids[item]) for item in (3, 4)])
    assert got["score"].tolist() == pytest.approx(wanted.tolist(), rel=1e-4)


def scalars(folder):
    board = EventAccumulator(str(Path(folder, "tensorboard"))).Reload()
    return {tag: board.Scalars(tag)[-1].value for tag in board.Tags()["scalars"]}


def test_a_model_trains_on_its_own_batches_of_sequences_and_names_its_losses(tmp_path):
    user, step = np.divmod(np.arange(1200), 8)
    log = pd.DataFrame({"user": user, "item": (user + 7 * step) % 60, "time": step})
    words = (
        "model=next_item",
        "model._target_=examples.next_item.NextItem",
        "dataset=interactions",
        "dataset.split=last",
    )
    config = trainer.configure(*words, "eval.ks=[1]", f"run_dir={tmp_path}", config_dirs=[ROOT / "examples/conf"])
    result = trainer.train(config, {"path": log})
    assert result["test"]["recall@1"] == 1
    assert trainer.load_run(tmp_path).recommend(k=1, history={"user": -1, "item": [50, 20]})["item"].tolist() == [27]
    curves = scalars(tmp_path)
    assert curves["loss/next_item"] + curves["loss/l2"] == pytest.approx(result["loss"]) and curves["loss/l2"] > 0


def test_a_node_model_may_add_named_losses(train):
    result = train("model=graphsage", model("Decayed"), "model.layers=1", "train.epochs=2")
    curves = scalars(result["run_dir"])
    assert curves["loss/main"] + curves["loss/decay"] == pytest.approx(result["loss"]) and curves["loss/decay"] > 0


def test_a_problem_of_one_s_own_trains_resumes_refits_and_predicts(tmp_path):
    """Each command is a new process, which learns of the problem only through the model's module."""
    ends = np.random.default_rng(0).integers(40, size=(1500, 2))
    edges = pd.DataFrame({"src": ends[:, 0], "dst": ends[:, 1]})
    edges["label"] = np.where(edges["src"] % 2 == edges["dst"] % 2, "same", "other")
    edges.to_csv(tmp_path / "edges.csv", index=False)
    run = tmp_path / "run"

    def command(*words):
        return python("-m", *words, cwd=ROOT / "examples")

    words = "model=edge_classifier", "dataset=labelled_edges", f"dataset.path={tmp_path / 'edges.csv'}"
    command("trainer", "--config-dir", "conf", *words, "train.epochs=10", f"run_dir={run}")
    assert "majority class" in command("trainer", f"resume={run}", "train.epochs=20")
    assert json.loads((run / "metrics.json").read_text())["test"]["accuracy"] > 0.95
    command("trainer", f"refit={run}", "warm=true", f"run_dir={tmp_path / 'refit'}")
    command(
        "trainer.predict", f"run={tmp_path / 'refit'}", f"input={tmp_path / 'edges.csv'}", f"out={tmp_path / 'out.csv'}"
    )
    assert (pd.read_csv(tmp_path / "out.csv")["label"] == edges["label"]).mean() > 0.95


def test_a_subclass_that_overrides_forward_gets_dense_features_and_no_layerwise_inference():
    arguments = 10, 300, 3
    assert outside.EmptySAGE(*arguments).takes_sparse() and outside.EmptySAGE(*arguments).is_layerwise()
    assert not outside.Reversed(*arguments).takes_sparse() and not outside.Reversed(*arguments).is_layerwise()

    class Declared(outside.Reversed):
        uses = ("sparse features", "layerwise")

    assert Declared(*arguments).takes_sparse() and Declared(*arguments).is_layerwise()
