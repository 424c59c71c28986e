"""One corrupt row of a log, or one corrupt node of a graph, leaves everyone else's results nearly as they were."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import trainer

START = 1_700_000_000
DAY = 86_400


def fashionable_log(rows=5000):
    """Each item is in fashion for about two weeks, so a run needs to know which day is "now"."""
    random = np.random.default_rng(0)
    day = random.uniform(0, 120, rows)
    item = (2 * day + random.normal(0, 12, rows)).clip(0, 260).astype(int)
    columns = {"user": random.integers(250, size=rows), "item": item, "time": (1000 * (START + day * DAY)).round()}
    return pd.DataFrame(columns | {"amount": random.integers(1, 4, rows).astype(float)})


def refit(measured, folder, log):
    return trainer.load_run(trainer.refit(measured, f"run_dir={folder}", tables={"path": log})["run_dir"])


@pytest.fixture(scope="module")
def clean_log_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    words = "dataset=interactions", "dataset.weight=amount", "train.epochs=2", "train.batch_size=1024", "model.dim=16"
    measured = trainer.train(trainer.configure(*words, f"run_dir={folder / 'measured'}"), {"path": fashionable_log()})
    assert measured["chosen"]["trend"] > 0
    return words, measured, refit(measured["run_dir"], folder / "refit", fashionable_log())


@pytest.mark.parametrize("seed", range(8))
def test_one_corrupt_row_of_a_log(clean_log_run, tmp_path, seed, capsys):
    words, measured, clean = clean_log_run
    random = np.random.default_rng(seed)
    log = fashionable_log()
    row = random.integers(len(log))
    column, value = [
        ("time", random.choice([0, -1])),
        ("time", 1000 * random.integers(START + 140 * DAY, 4_100_000_000)),
        ("time", np.nan),
        ("amount", 10 ** random.uniform(3, 9)),
    ][seed % 4]
    log.loc[row, column] = value

    result = trainer.train(trainer.configure(*words, f"run_dir={tmp_path / 'measured'}"), {"path": log})
    assert "1 rows" in (warnings := capsys.readouterr().err) or "1 weights" in warnings
    for part in ("test", "recent_baseline"):
        assert result[part]["recall@20"] == pytest.approx(measured[part]["recall@20"], rel=0.1)
    others = [user for user in range(251) if user != log["user"][row]]  # the last is a stranger
    lists = refit(measured["run_dir"], tmp_path / "refit", log).recommend(others, k=10)
    assert len(lists.merge(clean.recommend(others, k=10), on=["user", "item"])) > 0.85 * len(lists)


def graph(count=400):
    random = np.random.default_rng(0)
    label = random.integers(3, size=count)
    features = random.normal(size=(count, 3)) + 2 * np.eye(3)[label]
    src = random.integers(count, size=3 * count)
    dst = [random.choice(np.flatnonzero(label == label[node])) for node in src]
    nodes = pd.DataFrame({"node": range(count), "label": label, "split": ["train", "train", "valid", "test"] * 100})
    return nodes, pd.DataFrame({"src": src, "dst": dst, "strength": 1.0}), features


def tables_of(form, nodes, edges, features):
    if form == "columns":
        return {"nodes": nodes.join(pd.DataFrame(features, columns=list("abc"))), "edges": edges}
    return {
        "nodes": nodes,
        "edges": edges,
        "features": features if form == "array" else scipy.sparse.csr_array(features),
    }


@pytest.mark.parametrize("form", ["columns", "array", "sparse"])
def test_one_corrupt_node_of_a_graph(tmp_path, form):
    def train(name, tables):
        words = "model=graphsage", "dataset=graph", "dataset.weight=strength", "model.layers=3", "train.epochs=15"
        config = trainer.configure(*words, f"run_dir={tmp_path / name}")
        return trainer.load_run(trainer.train(config, tables)["run_dir"])

    clean = train("clean", tables_of(form, *graph()))
    wanted = clean.predict_nodes()["label"]
    random = np.random.default_rng(len(form))
    for node in 4 * random.integers(100, size=2) + [0, 3]:  # one trains, and one is tested
        nodes, edges, features = graph()
        features[node, random.integers(3)] = random.choice([-1, 1]) * 10 ** random.uniform(3, 12)
        edges.loc[node, "strength"] = 1e9
        tables = tables_of(form, nodes, edges, features)
        assert (train(str(node), tables).predict_nodes()["label"] == wanted).mean() > 0.97
        assert (clean.predict_nodes(**tables)["label"] == wanted).mean() > 0.97


def test_one_corrupt_rating_or_target(tmp_path):
    log = fashionable_log(2000).rename(columns={"amount": "rating"})
    nodes, edges, features = graph()
    nodes = nodes.assign(label=features[:, 0], x=features[:, 0])
    for words, tables, table, column in (
        (["model=herec", "dataset=ratings", "model.fusion=none"], {"path": log.sort_values("time")}, "path", "rating"),
        (["model=gcn", "dataset=graph", "model.layers=2"], {"nodes": nodes, "edges": edges}, "nodes", "label"),
    ):
        errors = []
        for value in (1, 999999):
            tables[table].iloc[0, tables[table].columns.get_loc(column)] = value
            config = trainer.configure(*words, "train.epochs=5", f"run_dir={tmp_path / column / str(value)}")
            errors.append(trainer.train(config, tables)["test"]["rmse"])
        assert errors[1] == pytest.approx(errors[0], rel=0.1)
