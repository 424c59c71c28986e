"""Prepared data: made once, whatever the size of its partitions, and never trusted when stale or damaged."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import trainer
from gnn_ascend.data import disk
from gnn_ascend.data.own_events import OwnEvents
from trainer.storage import cache
from trainer.training.prepared import load_data


@pytest.fixture
def clicks(tmp_path, monkeypatch):
    monkeypatch.setenv("GNN_ASCEND_CACHE", str(tmp_path / "cache"))
    random = np.random.default_rng(0)
    columns = {"user": 60, "item": 40, "rating": 5, "time": 300}
    pd.DataFrame({name: random.integers(1, n + 1, 900) for name, n in columns.items()}).to_csv(
        tmp_path / "clicks.csv", index=False
    )
    return tmp_path / "clicks.csv"


@pytest.fixture
def reads(monkeypatch):
    calls, load = [], OwnEvents.load
    monkeypatch.setattr(OwnEvents, "load", lambda *args: calls.append(1) or load(*args))
    return calls


def content(file, *overrides, **tables):
    named = [] if tables else [f"dataset.path={file}"]
    data = load_data(trainer.configure("dataset=interactions", *named, *overrides), tables)
    rows = [x for part in (*data.rows.values(), *data.whole().rows.values()) for x in part.values()]
    return (
        data.user_ids,
        data.item_ids,
        [x.tolist() for x in (data.train, data.valid, data.test, *data.known_pairs(), *rows)],
    )


def test_the_same_content_and_settings_are_read_once(clicks, reads):
    first = content(clicks)
    assert content(clicks.rename(clicks.with_name("moved.csv")), "model.dim=4") == first and len(reads) == 1


def test_other_content_or_settings_are_read_again(clicks, reads):
    found, stamp = (
        [content(clicks), content(clicks, "dataset.split=random"), content(clicks, "dataset.train=0.6")],
        clicks.stat(),
    )
    clicks.write_text(clicks.read_text().replace("\n1", "\n9"))
    os.utime(clicks, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert len({repr(x) for x in [*found, content(clicks)]}) == len(reads) == 4


@pytest.mark.parametrize("damage", [lambda x: x[:-1] + bytes([x[-1] ^ 1]), lambda x: x[: len(x) // 2], None])
def test_any_damaged_file_is_made_again(clicks, damage):
    wanted = content(clicks)
    for file in list(clicks.parent.glob("cache/prepared/*/[!.]*")):
        file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
        assert content(clicks) == wanted and file.exists()


def test_of_jobs_that_ask_at_once_one_fills_it(clicks):
    built = []

    def build():
        built.append(1)
        return {"x": np.arange(10**6)}

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: cache.cached_arrays("key", build)["x"], range(4)))
    assert len(built) == 1 and all(disk.is_mapped(x) and x[-1] == 10**6 - 1 for x in results)


def test_past_its_limit_the_longest_unused_goes(clicks, monkeypatch):
    monkeypatch.setenv("GNN_ASCEND_CACHE_GB", "0.002")
    held = []
    for key in "abac":
        held.append(cache.cached_arrays(key, lambda: {"x": np.ones(10**5)})["x"])
        time.sleep(0.02)  # a file's time is coarse
    assert [cache.lookup_arrays(key) is not None for key in "abc"] == [True, False, True] and held[1].sum() == 10**5


def test_a_cache_that_cannot_be_written_is_named_and_done_without(clicks, monkeypatch, train, capsys):
    monkeypatch.setenv("GNN_ASCEND_CACHE", str(clicks))
    assert train("dataset=interactions", f"dataset.path={clicks}", "train.epochs=1")["test"]
    assert "set GNN_ASCEND_CACHE" in "".join(capsys.readouterr())


@pytest.mark.parametrize("split", ["random", "time", "last"])
@pytest.mark.parametrize("more", [[], ["dataset.min_rating=3", "dataset.core=5"]])
def test_small_partitions_on_disk_give_what_one_in_memory_does(clicks, monkeypatch, split, more):
    wanted = content(None, f"dataset.split={split}", *more, path=pd.read_csv(clicks))
    monkeypatch.setattr(disk, "BLOCK", 64)
    assert content(clicks, f"dataset.split={split}", *more) == wanted


def test_a_sampled_graph_from_the_cache_trains_as_one_in_memory(clicks, monkeypatch, train):
    pd.read_csv(clicks).iloc[:, :2].to_csv("edges.csv", index=False, header=["src", "dst"])
    pd.DataFrame({"node": range(1, 61), "x": np.linspace(0, 1, 60), "label": list("abc") * 20}).to_csv(
        "nodes.csv", index=False
    )
    job = (
        "dataset=graph",
        "dataset.edges=edges.csv",
        "dataset.nodes=nodes.csv",
        "model=graphsage",
        "model.fanouts=[3,3]",
        "train.epochs=2",
    )
    wanted = train(*job)["loss"]
    monkeypatch.setattr("trainer.problems.shared.graphs.inputs.MIN_CACHED_EDGES", 0)
    assert [train(*job)["loss"] for _ in range(2)] == [wanted] * 2
    assert list(clicks.parent.glob("cache/prepared/*/offsets.npy"))


def test_only_its_own_entries_are_removed_and_no_lock_stays(clicks, monkeypatch):
    monkeypatch.setenv("GNN_ASCEND_CACHE_GB", "1e-9")
    folder = clicks.parent / "cache/prepared"
    mine = [folder / "notes/a.txt", folder / ("0" * 32) / "manifest.json", folder / "poetry.lock"]
    for file in (*mine, folder / f"{'1' * 32}.lock"):
        file.parent.mkdir(parents=True, exist_ok=True), file.write_text("{}")
    for key in "ab":
        cache.cached_arrays(key, lambda: {"x": np.ones(9)})
    assert all(file.exists() for file in mine) and len(list(folder.iterdir())) == 4
