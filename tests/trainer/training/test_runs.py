import json
from pathlib import Path

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from safetensors.torch import load_file
from sklearn.linear_model import Ridge
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import trainer
from gnn_ascend.data.generated import Generated
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.errors import InputError
from tests.support import ROOT, need_data, need_dgl
from trainer.problems.rating import bias_baseline
from trainer.problems.shared.graphs import evaluator as graph_evaluator
from trainer.problems.shared.graphs import layerwise

MODELS = {
    "lightgcn": [],
    "paper": ["experiment=lightgcn_paper", "train.epochs=60", "train.lr=0.02"],
    "herec": ["model=herec"],
    "clicks": ["model=herec", "model.objective=clicks", "eval.ks=[5]"],
    "chebycf": ["model=chebycf"],
    "ease": ["model=ease"],
    "lightgcn_filtered": ["model=lightgcn_filtered"],
    "lightgcn_sequential": ["model=lightgcn_sequential"],
    "simgcl": ["model=simgcl", "model.contrast=0.02", "train.lr=0.02", "train.epochs=20"],
    "gat": ["model=gat"],
    "gcn": ["model=gcn"],
    "gine": ["model=gine"],
    "rgcn": ["model=rgcn"],
    "graphsage": ["model=graphsage"],
    "sampled": ["model=graphsage", "model.fanouts=[3,3]", "train.batch_size=16"],
    "inductive pool": ["model=graphsage", "model.aggregator=pool", "model.inductive=true"],
    "lstm": [
        "model=graphsage",
        "model.aggregator=lstm",
        "model.dim=16",
        "model.layers=2",
        "train.lr=0.02",
        "train.epochs=20",
    ],
}


def test_every_shipped_model_must_beat_its_baseline():
    assert {path.stem for path in (ROOT / "gnn_ascend/conf/model").glob("*.yaml")} <= set(MODELS)


def weights(result):
    return load_file(Path(result["run_dir"], "model.safetensors"))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_every_model_clearly_beats_its_baseline(train, name):
    result = train(*MODELS[name])
    metric, baseline = next(iter(result["baseline"].items()))
    assert result["test"][metric] < 0.9 * baseline if metric == "rmse" else result["test"][metric] > 1.8 * baseline
    stored = json.loads(Path(result["run_dir"], "metrics.json").read_text())
    assert stored | {"run_dir": result["run_dir"]} == result and stored["format"] == 1
    if name == "ease":  # it passes no message over the graph
        assert stored["throughput"].pop("edges_per_s") == 0
    assert min(stored["throughput"].values()) > 0 and {"load", "train", "eval"} <= set(stored["seconds"])
    assert trainer.load_run(result["run_dir"], "cpu").evaluate() == {
        key: result[key] for key in ("valid", "test", "baseline")
    }


def test_a_resume_between_two_validations_keeps_the_bits_and_the_curves(train):
    settings = ["eval.every=2"]
    whole, part, other = (
        train(*settings, *more) for more in (["train.epochs=6"], ["train.epochs=3"], ["train.epochs=6", "seed=1"])
    )
    resumed = trainer.resume(part["run_dir"], epochs=6)
    assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    assert (
        all(resumed[key] == whole[key] for key in ("loss", "valid", "test", "best_epoch"))
        and other["loss"] != whole["loss"]
    )
    events = EventAccumulator(str(Path(part["run_dir"], "tensorboard"))).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2, 3, 4, 5, 6]
    assert {"train/lr", "throughput/samples_per_s", "throughput/peak_memory_mb", "seconds/train"} <= set(
        events.Tags()["scalars"]
    )


@pytest.mark.parametrize("backend", ["reference", "dgl"])
@pytest.mark.parametrize("name", ["lightgcn", "paper", "herec", "gcn", "sampled", "inductive pool"])
def test_other_back_ends_follow_the_same_loss(train, name, backend):
    if backend == "dgl":
        need_dgl()
    ours, other = (train(*MODELS[name], "train.epochs=2", f"backend={choice}") for choice in ("auto", backend))
    assert other["loss"] == pytest.approx(ours["loss"], abs=1e-3) and other["backend"] == backend


def test_early_stopping_keeps_the_best_epoch(train):
    stopped = train("train.epochs=100", "train.patience=2")
    assert stopped["epochs"] == stopped["best_epoch"] + 2
    assert stopped["test"] == train(f"train.epochs={stopped['best_epoch']}")["test"]


def test_layerwise_inference_is_exact_in_small_chunks(train, monkeypatch):
    monkeypatch.setattr(layerwise, "CHUNK", 5000)
    task = trainer.load_run(train(*MODELS["sampled"], "train.epochs=1")["run_dir"], "cpu").predictor.evaluator
    with torch.no_grad():
        whole = task.model([task.inputs.graph] * 2, task.inputs.features)
        assert_close(task.outputs(task.data.test, 2), whole[task.data.test])


@pytest.mark.parametrize("name", ["graphsage", "gat"])
def test_a_graph_too_large_to_infer_whole_gives_the_same_answers(train, monkeypatch, name):
    folder = train(f"model={name}", "train.epochs=2")["run_dir"]
    whole, calls, infer = trainer.load_run(folder, "cpu").predict_nodes(), [], layerwise.infer
    monkeypatch.setattr(graph_evaluator, "WHOLE_VALUES", 1)
    monkeypatch.setattr(layerwise, "infer", lambda *args: calls.append(1) or infer(*args))
    assert_frame_equal(trainer.load_run(folder, "cpu").predict_nodes(), whole, atol=1e-5)
    assert calls


def altered(monkeypatch, change):
    load = Generated.load
    monkeypatch.setattr(Generated, "load", lambda *args: (data := load(*args), change(data))[0])


@pytest.mark.parametrize("sampling", [[], ["model.fanouts=[3,3]"]])
def test_inductive_training_sees_no_held_out_node(train, monkeypatch, sampling):
    settings = "model=graphsage", "model.inductive=true", "train.epochs=3", *sampling
    before = train(*settings)
    altered(monkeypatch, lambda data: data.features.__setitem__(np.r_[data.valid, data.test], 9))
    assert train(*settings)["loss"] == before["loss"]


def test_embeddings_ignore_held_out_ratings_and_are_cached_by_what_shapes_them(train, monkeypatch, tmp_path, capsys):
    def embed(cache, *more):
        monkeypatch.setenv("GNN_ASCEND_CACHE", str(tmp_path / cache))
        found = weights(train("model=herec", "train.epochs=1", *more))
        return torch.cat([found["user.embeddings"], found["item.embeddings"]]), capsys.readouterr().out.count(
            "from the cache"
        )

    first, _ = embed("a")
    assert [
        embed("a", more)[1] for more in ("model.fusion=simple", "model.window=3", "dataset.valid=0.2", "seed=1")
    ] == [2, 0, 1, 0]

    def scramble(data):
        unrated = np.argwhere(np.ones((data.num_users, data.num_items)))
        unrated = unrated[~contains(distinct_pairs(*data.known_pairs()), unrated)]
        data.test, data.valid = unrated[: len(data.test)], unrated[-len(data.valid) :]
        data.values["test"] *= 0

    altered(monkeypatch, scramble)
    assert torch.equal(embed("b")[0], first)


def test_the_bias_baseline_is_ridge_regression():
    random = np.random.default_rng(0)
    pairs, values = random.integers(9, size=(60, 2)), random.random(60)
    design = np.hstack([np.eye(9)[side] for side in pairs.T])
    wanted = Ridge(3, fit_intercept=False).fit(design, values - values.mean()).predict(design) + values.mean()
    assert bias_baseline.fit_and_predict(pairs, values, 3, pairs) == pytest.approx(wanted)


@pytest.mark.slow
def test_the_restaurants_example(tmp_path, monkeypatch):
    monkeypatch.chdir(need_data("own/restaurants"))
    config = trainer.configure(
        "model=herec", "dataset=restaurants", f"run_dir={tmp_path}", config_dirs=[ROOT / "examples/conf"]
    )
    result = trainer.train(config)
    assert result["test"]["rmse"] < 0.77  # the spread of the ratings
    assert trainer.load_run(tmp_path).predictor.evaluator.scale == (0, 2)


@pytest.mark.slow
def test_lastfm_with_no_settings_of_its_own(train):
    assert train("dataset=lastfm", f"data_root={need_data('lastfm').parent}")["test"]["recall@20"] > 0.27


def test_profile_writes_a_trace(train):
    assert list(Path(train("profile=true")["run_dir"], "profile").glob("*.json"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=nope", "unknown model nope; choose from chebycf ease gat gcn"),
        ("dataset=nope", "unknown dataset nope"),
        ("model.nope=1", "unknown key model.nope"),
        ("+model.nope=1", "unknown key model.nope"),
        ("+model.objective=ratings", "unknown key model.objective"),
        ("+nope=1", "unknown key nope"),
        ("eval.monitor=recall@5", "eval.monitor must be one of recall@20"),
        ("model.dim=-1", "model.dim must be above 0"),
        ("model.dim=true", "model.dim must be a whole number, got True"),
        ("model.half=maybe", "model.half must be true or false, got 'maybe'"),
        ("model.temperature=[1]", r"model.temperature must be a number, got \[1\]"),
        ("eval.ks=[5,x]", "eval.ks must be a whole number, got 'x'"),
        ("dataset=ratings dataset.relations.a-b={pat:x}", "unknown key dataset.relations.a-b.pat; the keys are path,"),
        ("dataset=ratings dataset.relations.a-b={columns:[1]}", "dataset.relations.a-b.path must be given"),
        ("model.layers=1000000000", "model.layers must be at most 1000"),
        ("model.smoothing=1000000000", "model.smoothing must be at most 1000"),
        ("model=herec model.window=1000000000", "model.window must be at most"),
        ("model=herec model.dim=100000000", "needs about .* GB"),
        ("model.dim=1.5", "model.dim must be a whole number"),
        ("model.dim=100000000000", "needs about .* GB"),
        ("train.lr=-1", "train.lr must be above 0"),
        ("train.epochs=many", "train.epochs must be a whole number"),
        ("eval.ks=[0]", "eval.ks"),
        ("device=tpu", "device must be one of"),
        ("backend=pyg", "backend must be one of"),
        ("dataset=cora", "dataset=cora is for classification"),
        ("dataset=interactions", "set dataset.path"),
        ("dataset=interactions dataset.path=点击(2).csv", r"点击\(2\).csv does not exist"),
        ("model=graphsage model.layers=2 model.fanouts=[5]", "model.fanouts must have one count"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(train, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        train(*overrides.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["paper", "herec", "gcn"])
def test_a_loss_that_turns_nan(train, name):
    with pytest.raises(InputError, match="(?i)(nan|inf).*lower train.lr"):
        train(*MODELS[name], "train.lr=1e30")


def test_a_run_says_when_it_diverged_or_learned_nothing(train, capsys):
    plain = "model.residual=false", "model.norm=none", "model.dropout=0.5"
    train("model=gcn")
    assert capsys.readouterr().err == ""
    train("experiment=lightgcn_paper", "train.epochs=3", "train.lr=1e12")
    assert "diverged" in capsys.readouterr().err
    train(
        "model=gcn",
        "train.lr=0.1",
        "train.weight_decay=1e6",
        "dataset.valid=0",
        "train.epochs=1",
        "model.layers=30",
        *plain,
    )
    assert "no better than its baseline (majority class)" in capsys.readouterr().err


def test_a_folder_with_a_run_or_with_the_users_files_is_refused(train, tmp_path):
    with pytest.raises(InputError, match="already holds a run"):
        train(f"run_dir={train()['run_dir']}")
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match="already holds data"):
        train("run_dir=.")
