"""Rare classes, scaled features, deep layers, and the baseline without the graph."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.preprocessing import StandardScaler
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import trainer
from gnn_ascend.data import disk
from gnn_ascend.errors import InputError
from trainer.parallel.world import World
from trainer.problems.shared.graphs.memory import step_bytes
from trainer.training.building import build_task
from trainer.training.prepared import load_data

SMALL = "dataset=graph", "model=graphsage", "model.dim=8", "model.layers=2", "train.epochs=12", "device=cpu"


def fraud(count=600, name="fraud"):
    random = np.random.default_rng(0)
    rare = np.arange(count) % 12 == 0
    return {
        "nodes": pd.DataFrame({"node": range(count), "label": np.where(rare, name, "good")}),
        "edges": pd.DataFrame(random.integers(count, size=(3 * count, 2)), columns=["src", "dst"]),
        "features": (random.normal(size=(count, 4)) + rare[:, None]) * [1e-3, 1, 50, 1] + 100,
    }


def fit(folder, tables, *words):
    result = trainer.train(trainer.configure(*SMALL, f"run_dir={folder}", *words), tables=tables)
    return result, trainer.load_run(folder, "cpu")


@pytest.mark.parametrize("name", ["fraud", "scam"])
def test_a_rare_class_is_ranked_and_its_threshold_is_validation_s_best(tmp_path, name):
    result, run = fit(tmp_path / "run", tables := fraud(name=name))
    answers, data, truth = run.predict_nodes(), run.predictor.data, (tables["nodes"]["label"] == name).to_numpy()
    chance, threshold = answers[f"probability_{name}"].to_numpy(), result["chosen"]["label_threshold"]
    assert list(result["valid"])[:2] == ["auroc", "auprc"] and result["baseline"]["auroc"] == 0.5
    assert result["test"]["auroc"] == pytest.approx(roc_auc_score(truth[data.test], chance[data.test]))
    assert result["test"]["auprc"] == pytest.approx(average_precision_score(truth[data.test], chance[data.test]))
    assert result["test"]["auroc"] > 0.7 and ((answers["label"] == name) == (chance >= threshold)).all()
    f1 = [f1_score(truth[data.valid], chance[data.valid] >= x) for x in (threshold, *chance[data.valid])]
    assert f1[0] == max(f1) and run.evaluate()["test"] == result["test"]
    assert "test/precision_recall" in EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Tags()["tensors"]
    refit = trainer.refit(tmp_path / "run", f"run_dir={tmp_path / 'refit'}")
    answers = trainer.load_run(refit["run_dir"]).predict_nodes()
    assert ((answers["label"] == name) == (answers[f"probability_{name}"] >= threshold)).all()


def test_validation_without_the_rare_class_keeps_the_last_epoch(tmp_path, capsys):
    nodes = (tables := fraud())["nodes"]
    nodes["split"] = np.select([nodes["node"] % 12 == 1, nodes["node"] < 400], ["valid", "train"], "test")
    result, _ = fit(tmp_path, tables)
    assert result["best_epoch"] == 12 and "label_threshold" not in result["chosen"]
    assert "all of one class" in capsys.readouterr().err


def test_an_array_is_scaled_by_the_training_nodes_and_stays_on_disk(tmp_path):
    tables = fraud()
    np.save(tmp_path / "x.npy", raw := tables.pop("features").astype(np.float32))
    _, run = fit(tmp_path / "run", tables, f"dataset.features={tmp_path / 'x.npy'}", "train.epochs=2")
    data = load_data(run.config, tables)
    wanted = StandardScaler().fit(raw[data.train].astype(float)).transform(raw.astype(float))
    assert disk.is_mapped(data.features) and np.allclose(data.features, wanted, atol=1e-5)
    assert np.array_equal(np.load(tmp_path / "x.npy"), raw)
    pd.testing.assert_frame_equal(run.predict_nodes(**tables, features=raw), run.predict_nodes())
    plain = trainer.configure(*SMALL, "dataset.standardise=false")
    assert np.array_equal(load_data(plain, tables | {"features": raw}).features, raw)


@pytest.mark.parametrize("target", ["class", "labels", "number"])
def test_features_alone_win_where_the_model_has_barely_trained_and_the_run_says_so(tmp_path, capsys, target):
    x = (tables := fraud())["features"][:, 1] - 100
    kinds = {"class": np.digitize(x, [-0.5, 0.5]), "labels": np.where(x > 0, "a|b", "c|d"), "number": x}
    tables["nodes"]["label"] = kinds[target]
    result, _ = fit(tmp_path, tables, "train.epochs=3")
    assert next(iter(result["features_baseline"].values())) > 0.9
    assert "features alone" in (printed := capsys.readouterr()).out and "Warning" in printed.err


@pytest.mark.parametrize("model", ["graphsage", "gcn", "gat", "rgcn"])
@pytest.mark.parametrize(
    "layers", ["model.norm=batch", "model.norm=layer model.residual=false", "model.norm=none model.residual=false"]
)
def test_blocks_with_all_neighbours_give_what_the_whole_graph_does(model, layers):
    def outputs(*words):
        config = trainer.configure(*SMALL, f"model={model}", "dataset.symmetric=false", *layers.split(), *words)
        task = build_task(config, load_data(config, fraud(60)), World(torch.device("cpu")))
        task.model.eval()
        return task.evaluator.predictions(np.arange(60))

    with torch.no_grad():
        assert_close(outputs("model.fanouts=[-1,-1]"), outputs(), atol=1e-5, rtol=0)


def test_depth_follows_the_other_settings():
    def layout(*words):
        model = trainer.configure("model=graphsage", *words).model
        return model["layers"], model["residual"]

    assert layout() == (8, True) and layout("model.fanouts=[5,5,5]") == (3, True)
    for word in ("dataset=cora", "model.residual=false", "model.objective=links"):
        assert layout(word) == (2, False)
    assert layout("model._target_=examples.gin.GIN") == (2, True)


def nodes_with(**columns):
    random = np.random.default_rng(0)
    nodes = pd.DataFrame({"node": range(120), "label": random.choice(["a", "b"], 120), "x": random.random(120)})
    return {"nodes": nodes.assign(**columns), "edges": pd.DataFrame(random.integers(120, size=(200, 2)))}


@pytest.mark.parametrize(
    "spell", [list, str, lambda x: " ".join(map(str, x)), lambda x: x.astype(float), lambda x: x > 0]
)
def test_a_vector_of_zeros_and_ones_is_a_multi_label_target(spell):
    marks = np.random.default_rng(0).integers(2, size=(120, 5))
    data = load_data(trainer.configure("model=gcn", "dataset=graph"), nodes_with(label=list(map(spell, marks))))
    assert data.target == "labels" and np.array_equal(data.values, marks) and (data.labels == 0).all()


def test_spare_splits_and_row_counters_are_no_features_but_levels_are():
    random = np.random.default_rng(1)
    parts = random.choice(["train", "val", "test"], 120)
    spare = {
        "official": parts,
        "fold_2": np.arange(120) % 5,
        "train_mask_1": parts == "train",
        "level_0": range(7, 127),
    }
    real = {
        "level1": random.integers(1000, size=120),
        "level_2": random.integers(3, size=120),
        "index": random.random(120),
    }
    data = load_data(trainer.configure("model=gcn", "dataset=graph"), nodes_with(**spare, **real))
    assert [column["name"] for column in data.recipe["columns"]] == ["x", *real]


def test_another_graph_and_a_refit_read_columns_as_training_did(tmp_path):
    joined = pd.date_range("2024-01-01", periods=120)
    config = trainer.configure("model=gcn", "dataset=graph", "train.epochs=1", "model.layers=1", f"run_dir={tmp_path}")
    run = trainer.load_run(trainer.train(config, nodes_with(joined=joined.strftime("%d/%m/%Y")))["run_dir"])
    ambiguous, plain = (run.predict_nodes(**nodes_with(joined=cell)) for cell in ("02/03/2024", "2024-03-02"))
    assert ambiguous.equals(plain)
    with pytest.raises(InputError, match="lacks the column 'joined'"):
        trainer.refit(tmp_path, f"run_dir={tmp_path / 'refit'}", tables=nodes_with())


@pytest.mark.parametrize(
    "words",
    [
        "model=graphsage",
        "model=gat",
        "model=gcn model.residual=false model.norm=none",
        "model=graphsage model.aggregator=pool",
    ],
)
def test_the_memory_check_is_near_what_autograd_keeps_and_names_the_way_out(words, monkeypatch):
    config = trainer.configure("dataset=graph", "model.layers=4", *words.split())
    data = load_data(config, nodes_with())
    task = build_task(config, data, World(torch.device("cpu")))
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step = task.loss(next(task.batches(np.random.default_rng(0))))
    kept = sum(saved.values()) - sum(saved.get(x.untyped_storage().data_ptr(), 0) for x in task.model.parameters())
    needed = step_bytes(task.model, data, 512, World(torch.device("cpu")))
    assert step.loss.requires_grad and kept / 2 < needed < 2 * kept

    monkeypatch.setattr("trainer.problems.shared.graphs.memory.step_bytes", lambda *_: 10**15)
    with pytest.raises(InputError, match="1,000,000.0 GB for its activations.*model.fanouts"):
        build_task(config, data, World(torch.device("cpu")))
