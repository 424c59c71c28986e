"""Every script and benchmark group runs on toy data. Results are checked, and times never are.

Most groups also assert for themselves that our result agrees with the peer's. To stay quick, the commands that a
script would start run in this process, on one rank, and a sweep's command line is only checked.
Plain stand-ins replace faiss, gensim, implicit and matplotlib.
"""

import contextlib
import copy
import functools
import importlib
import io
import json
import math
import os
import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import yaml

import trainer
from ops_ascend import dgl_bridge, pyg_bridge
from tests.scripts import toy_datasets
from tests.support import ROOT, need_dgl, need_pyg
from trainer.cli import main as command_line

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")]
CPU = torch.device("cpu")
MOST_EPOCHS = 2
PLAIN_KEYS = {"run_dir": str, "device": str, "backend": str, "data_root": str, "seed": int}


def script(name):
    return importlib.import_module(name)


@functools.cache
def _composed(overrides, configure=trainer.configure):
    return configure(*overrides)


def configure_briefly(*overrides):
    """Stand in for `trainer.configure`, with few epochs and short walks.

    Composing a config takes longer than a toy run, so the keys on which no default depends are set afterwards.
    """
    settings = dict(word.split("=", 1) for word in overrides)
    plain = {key: kind(settings.pop(key)) for key, kind in PLAIN_KEYS.items() if key in settings}
    epochs = int(settings.pop("train.epochs", MOST_EPOCHS))
    dataset = {key: settings.pop(key) for key in list(settings) if re.fullmatch(r"dataset\.\w+", key)}
    config = copy.deepcopy(_composed(tuple(sorted(map("=".join, settings.items())))))
    for key, text in dataset.items():
        config.dataset[key.removeprefix("dataset.")] = text if key == "dataset.cut" else yaml.safe_load(text)
    config.train = replace(config.train, epochs=min(epochs, MOST_EPOCHS))
    if "walks" in config.model:
        config.model |= {"walks": 1, "walk_length": 5}
    return replace(config, **plain)


def check_sweep(words):
    """Have Hydra check a sweep's command line, and leave a search's result. Its trials would each start a process."""
    first_trial = [word.partition(",")[0] for word in words if word != "-m"]
    with mock.patch.object(sys, "argv", ["trainer", *first_trial, "--cfg", "hydra"]):
        command_line.main()
    (folder,) = (word.removeprefix("run_dir=") for word in words if word.startswith("run_dir="))
    Path(folder, "optimization_results.yaml").write_text("best_value: 0.5")


def run_python_here(*arguments, ranks=1, env=None):
    """Stand in for `run_python`: do in this process what the interpreter would, and return what was printed."""
    # Of the environment, only the data cache matters to a process that has already started.
    env = {name: value for name, value in (env or {}).items() if name.startswith("GNN_ASCEND_CACHE")}
    output = io.StringIO()
    with mock.patch.dict(os.environ, env), contextlib.redirect_stdout(output):
        if arguments[0] == "-c":
            with mock.patch.object(sys, "argv", ["-c", *arguments[2:]]):
                exec(arguments[1], {})
        elif arguments[0] != "-m":
            with mock.patch.object(sys, "argv", list(arguments)):
                runpy.run_path(arguments[0], run_name="__main__")
        elif "-m" in arguments[2:] or arguments[2].startswith("sweep="):
            check_sweep(arguments[2:])
        else:
            trainer.train(trainer.configure(*arguments[2:]))
    return output.getvalue()


@pytest.fixture(scope="module")
def toy_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("toy_data")
    toy_datasets.write_all(root)
    return root


@pytest.fixture(autouse=True)
def _at_toy_size(toy_data, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.setenv("GNN_ASCEND_DATA", str(toy_data))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pooch.retrieve", lambda url, *_, **__: pytest.fail(f"the toy data lacks {url}"))
    monkeypatch.setattr(trainer, "configure", configure_briefly)
    monkeypatch.setattr("benchmarks.processes.run_python", run_python_here)
    monkeypatch.setattr("benchmarks.herec.embed_with_gensim", script("benchmarks.herec")._embed_with_ours)
    monkeypatch.setattr("benchmarks.ranking.faiss_search", lambda queries, keys: lambda: (queries @ keys.T).topk(20))
    monkeypatch.setattr("benchmarks.serving.implicit_top_scores", numpy_top_scores)
    monkeypatch.setattr("benchmarks.own_logs.als_fit_and_rank", lambda pairs, _: lambda: np.sort(pairs, 0))
    race = script("benchmarks.measure").race
    for group in script("benchmark").groups_for("cpu").values():
        module = sys.modules[group.__module__]
        if getattr(module, "race", None) is race:
            monkeypatch.setattr(module, "race", lambda *contenders, **_: race(*contenders, seconds=0, rounds=1))


def numpy_top_scores(users, items, seen):
    scores = users @ items.T
    scores[seen.nonzero()] = -np.inf
    return lambda asked: -np.sort(-scores[asked])[..., :20]


@pytest.fixture
def run(monkeypatch, capsys):
    """Run a script's `main` with a command line, and return what it printed."""

    def run_script(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *words])
        script(name).main()
        return capsys.readouterr().out

    return run_script


def means(output):
    return {name: float(mean) for name, mean in re.findall(r"^ *(.+?):? (\S+)  \(", output, re.MULTILINE)}


# Each benchmark group's toy sizes, and its number of rows.
GROUPS = {
    "lightgcn": ({}, 6),
    "gowalla": ({"seeds": 1}, 12),
    "operators": ({"widths": (16,), "skewed_nodes": 50}, 8),
    "ranking": ({"num_users": 16, "num_items": 500}, 6),
    "layers": ({"pdist_shape": (20, 30), "num_nodes": 50, "num_edges": 400}, 5),
    "sage": ({}, 1),
    "million": ({"num_nodes": 200, "num_edges": 2000}, 3),
    "herec": ({}, 5),
    "files": ({"num_rows": 6000}, 5),
    "scale": ({"large_dataset": ["dataset=toy"], "num_users": 20, "num_items": 500}, 4),
    "serving": ({"asked_users": range(3)}, 7),
    "memory": ({"num_rows": 2000, "num_users": 100, "num_items": 80}, 9),
    "hundred_million": ({"num_rows": 2000, "num_users": 100, "num_items": 80}, 1),
    "ranks": ({}, 7),
    "sweeps": ({"datasets": ["toy"], "seeds": 1, "dims": [64]}, 1),
    "filters": ({}, 6),
    "search": ({"trials": 1}, 2),
    "links": ({}, 1),
    "gat": ({}, 2),
    "pyg": ({}, 12),
    "pyg_loader": ({"num_nodes": 200, "num_edges": 1000, "num_batches": 1}, 3),
    "rgcn": ({}, 2),
    "apply": ({"trained_nodes": 100, "new_nodes": 200}, 2),
    "widths": ({"widths": (64,), "random_nodes": 50, "random_edges": 400}, 5),
    "first_sums": ({"width": 64, "num_nodes": 50, "num_edges": 400, "calls": 1}, 2),
    "few_queries": ({"item_counts": [30]}, 1),
    "own_logs": ({}, 5),
    "deep": ({"num_nodes": 200, "num_edges": 2000}, 3),
    "products": ({"num_nodes": 2000, "num_edges": 4000, "overrides": ("model.fanouts=[2,2]",)}, 5),
    "timed_parquet": ({"num_rows": 10_000}, 5),
}


def test_the_usage_text_and_this_test_name_every_benchmark_group():
    benchmark = script("benchmark")
    documented = re.search(r"Groups: ([^.]+)\.", benchmark.__doc__)[1].replace(",", " ").split()
    assert set(documented) == set(GROUPS) == set(benchmark.groups_for("cpu"))
    assert list(benchmark.groups_for("npu")) == ["lightgcn", "gowalla", "operators", "ranking"]


@pytest.mark.parametrize("name", GROUPS)
def test_a_benchmark_group_agrees_with_its_peers_and_fills_its_rows(name, monkeypatch, request):
    need_dgl()
    if name.startswith("pyg"):
        need_pyg()
    request.addfinalizer(dgl_bridge.disable)
    request.addfinalizer(pyg_bridge.disable)
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # "widths" has rows for each number of threads
    if name == "memory":  # in one process the peak never falls, and one rank sends nothing
        readings = iter(range(10**9, 10**12, 10**6))
        monkeypatch.setattr("ops_ascend.devices.peak_memory", lambda _: next(readings))
        monkeypatch.setattr("psutil.net_io_counters", lambda **_: {"lo": mock.Mock(bytes_sent=next(readings))})
    sizes, num_rows = GROUPS[name]
    rows = list(script("benchmark").groups_for("cpu")[name](CPU, **sizes))
    assert len(rows) == num_rows
    for row in rows:
        assert re.search(r"\d", row.ours + row.ratio) and not re.search(r"\b(nan|inf)\b", row.ours + row.ratio), row
        if row.what == "Its Recall@20 and NDCG@20":
            assert float(row.ours.split(",")[0]) > 0.15  # chance is 0.09
        if row.what in ("The difference of their losses", "Validation RMSE with those embeddings"):
            assert "missed" not in row.target


def test_benchmark_prints_a_markdown_table(run):
    need_dgl()
    header, rule, row = (line for line in run("benchmark", "only=sage").splitlines() if line.startswith("|"))
    assert header.count("|") == rule.count("|") == row.count("|") == 6 and "DGL: " in row


def test_a_row_marks_a_missed_target_and_a_wrong_result_stops_a_benchmark():
    table = script("benchmarks.table")
    assert table.speedup_row("a", 0.5, "peer", 2.0, 5) == ("a", "500 ms", "peer: 2 s", "4.00x", "5x, **missed**")
    assert table.speedup_row("a", 0.5, "peer", 2.0, 4).target == "4x"
    assert [table.limit_row("a", value, " GB", 2).target for value in (2, 3)] == ["2 GB", "2 GB, **missed**"]
    with pytest.raises(AssertionError):
        script("benchmarks.measure").assert_agree(torch.ones(3), torch.tensor([1, 1, 1.01]))


def test_a_new_process_gets_its_arguments_and_environment(monkeypatch):
    processes = script("benchmarks.processes")
    monkeypatch.undo()
    code = "import os, sys; print(sys.argv[1], os.environ['WORD'], 'PATH' in os.environ)"
    assert processes.run_python("-c", code, "one", env={"WORD": "two"}) == "one two True\n"


def test_chart_measures_a_curve_for_each_recipe(run, monkeypatch, tmp_path):
    need_dgl()
    chart = script("chart")
    assert list(json.loads(chart.CURVES_FILE.read_text())) == list(chart.RECIPES)
    monkeypatch.setattr(chart, "CURVES_FILE", tmp_path / "curves.json")
    monkeypatch.setattr(chart, "draw", mock.Mock())
    run("chart", "measure=1000")
    curves, image = chart.draw.call_args.args
    assert image == tmp_path / "curves.png"
    fast, default, paper, paper_on_dgl = ([recall for _, recall in curve] for curve in curves.values())
    assert len(default) == MOST_EPOCHS and min(fast + default) > 0.15
    assert paper == pytest.approx(paper_on_dgl, abs=0.01)


def test_fresh_data_serves_new_users_and_refits_better_than_chance(run):
    recalls = re.findall(r"(?:users|the|warm|cold|run) (\d\.\d{4})", run("fresh_data", "only=gowalla"))
    assert len(recalls) == 5 and min(map(float, recalls)) > 0.15


def test_graph_tasks_prints_every_figure(run):
    need_dgl()
    figures = means(run("graph_tasks", "seeds=1", "overrides=model.layers=2"))
    assert len(figures) == 42 and all(map(math.isfinite, figures.values()))
    assert figures["PTBR, logistic regression"] > 0.9 and figures["PTBR, ENGB's majority class"] == 0.5
    assert figures["Computers, unseen nodes"] > 0.5  # chance is 0.25
    assert figures["Cora links, Adamic-Adar auc"] > 0.5


def test_graph_tasks_on_validation_prints_no_test_figure(run):
    figures = means(run("graph_tasks", "only=unseen,squirrel", "on=valid", "seeds=1", "overrides=model.layers=2"))
    assert list(figures) == ["Computers", "squirrel accuracy, gcn"]


def test_graph_batches_times_the_same_model_in_pyg(run):
    need_pyg()
    assert re.findall(r"An epoch on (\w+)", run("graph_batches", "rounds=1")) == ["nci1", "esol"]


def test_reproduce_has_valid_recipes_and_prints_their_means(run):
    reproduce = script("reproduce")
    for recipes in reproduce.RECIPES.values():
        for _, recipe in recipes:
            config = trainer.configure(*reproduce.overrides_of(recipe))
            assert config.model_class() and config.source()
    output = run("reproduce", "only=fast")
    assert "3 seeds" in output and means(output)["test recall@20"] > means(output)["baseline recall@20"]


def test_side_information_prints_every_figure(run):
    figures = means(run("side_information", "seeds=1"))
    assert len(figures) == 10
    assert figures["LightGCN with relations"] > figures["Most popular"]
    assert figures["New items: TF-IDF"] == 1  # a category gives the planted group away


def test_timed_logs_compares_the_model_with_a_peer(run):
    output = run("timed_logs", "only=yoochoose,new_items,retail")
    figures = re.findall(r"^(?:\w+, \S+:| ) (\w+) (\d\.\d{4})", output, re.MULTILINE)
    assert [name for name, _ in figures[::2]] == ["co_visits", "mean_cosine", "ease"]
    assert all(0 < float(value) <= 1 for _, value in figures) and len(figures) == 6
    assert "x the memory" in script("timed_logs").measure_growth((1000, 2000), num_items=80)


@pytest.mark.parametrize("group", ["beauty", "tafeng", "office", "yoochoose", "retail"])
def test_a_peer_that_knows_only_popularity_gets_the_trainer_s_baseline(group, tmp_path):
    """So the peers are scored on the trainer's test rows, by its rules."""
    timed_logs = script("timed_logs")
    experiment = timed_logs.read_experiment(group)
    assert 0 <= timed_logs._peer_result(experiment) <= 1
    split = experiment.split(experiment.events, experiment.is_test)
    tables = {"path": experiment.events[~experiment.is_test], "test_path": experiment.events[experiment.is_test]}
    words = "dataset=interactions", "model=ease", "dataset.valid=0", "eval.ks=[20,10]", f"run_dir={tmp_path}"
    result = trainer.train(trainer.configure(*words, *experiment.overrides), tables)

    def lowest_items_first(_, num_items):  # as the trainer breaks ties, and far below one user's worth of popularity
        return lambda histories, count: np.tile(-1e-13 * np.arange(num_items), (count, 1))

    value = script("benchmarks.log_peers").evaluate_peer(lowest_items_first, split, experiment.metric)
    assert value == pytest.approx(result["baseline"][experiment.metric])
