"""Users' own models and sources: right results, or a refusal before any training."""

import pytest
import torch
import yaml

import trainer
from gnn_ascend.errors import InputError
from tests.support import ROOT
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
        wanted = loaded.model([loaded.graph] * 2, loaded.features)[loaded.data.test]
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
    graph = run.predictor.evaluator
    wanted = run.model([graph.graph] * 2, graph.features).softmax(1).amax(1)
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
