"""The layout of rows on one rank, its long epochs, and what is refused. test_ranks.py has it on several."""

from pathlib import Path

import numpy as np
import pytest
import torch

import trainer
from gnn_ascend.errors import InputError
from gnn_ascend.models import losses
from ops_ascend import devices
from tests.trainer.outside import model, source
from trainer.parallel import row_propagation
from trainer.parallel.rows import user_bounds
from trainer.parallel.world import World
from trainer.problems.ranking import layout
from trainer.problems.ranking.layout import JobSizes, choose_shard
from trainer.problems.shared.logs import negatives


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["experiment=lightgcn_paper"],
        ["model.layers=0"],
        ["model.l2=0.01", "model.include_input=true"],
        [source("WithFriends"), model("Shifted")],
        [model("FromAllRows")],
    ],
)
@pytest.mark.parametrize("long", [False, True])
def test_rows_train_as_the_plain_model_does(train, monkeypatch, settings, long):
    if long:
        for module, name in (
            (negatives, "WHOLE_EPOCH"),
            (row_propagation, "MIN_CACHED_EDGES"),
            (losses, "PART_VALUES"),
        ):
            monkeypatch.setattr(module, name, 1)
    plain, rows = (train(*settings, "train.epochs=2", f"train.shard={x}") for x in ("width", "rows"))
    assert rows["loss"] == pytest.approx(plain["loss"], abs=1e-4) and rows["baseline"] == pytest.approx(
        plain["baseline"]
    )
    assert rows["test"] == pytest.approx(plain["test"], abs=5e-3)
    assert train(*settings, "train.epochs=2", "train.shard=rows")["loss"] == rows["loss"]  # from the cache, if long


def test_a_run_of_rows_resumes_as_a_plain_one_and_drops_its_stale_vectors(train, tmp_path):
    folder = train("train.epochs=1", "train.shard=rows")["run_dir"]
    assert trainer.load_run(folder, "cpu").model.embedding.shape[0] == 180
    result = trainer.resume(folder, 3, shard="width")
    assert trainer.load_run(folder, "cpu").evaluate()["test"] == result["test"]


@pytest.mark.parametrize("count", [2, 17, 100, 1001])
def test_a_long_epoch_has_every_pair_once_however_it_is_cut(monkeypatch, count):
    monkeypatch.setattr(negatives, "WHOLE_EPOCH", 1)
    epoch = negatives.every_pair_once(count, np.random.default_rng(count))
    order = np.concatenate([epoch(0, count // 3), epoch(count // 3, count)], 1)[0]
    assert sorted(order) == list(range(count)) and (order == epoch(0, count)[0]).all()
    assert count < 100 or abs(np.corrcoef(order, np.arange(count))[0, 1]) < 0.3


@pytest.mark.parametrize("seed", range(5))
def test_ranges_of_users_are_even_to_within_one_user(seed):
    random = np.random.default_rng(seed)
    counts, ranks = random.zipf(2, 300).clip(max=50), seed + 2
    bounds = user_bounds(np.repeat(np.arange(300), counts)[:, None], 300, ranks)
    assert abs(np.add.reduceat(counts, bounds[:-1]) - counts.sum() / ranks).max() <= 50


@pytest.mark.parametrize("other", ["model=herec", "model=lightgcn_filtered", "model=gcn"])
def test_rows_are_refused_where_they_cannot_work(train, other):
    with pytest.raises(InputError, match="rows is for LightGCN"):
        train(other, "train.shard=rows")


def test_one_rank_takes_rows_for_a_large_log(train, monkeypatch):
    assert not Path(train("train.epochs=1")["run_dir"], "vectors.safetensors").exists()
    monkeypatch.setattr(layout, "ROWS_FROM_PAIRS", 500)
    assert Path(train("train.epochs=1")["run_dir"], "vectors.safetensors").exists()


def test_a_job_too_large_is_refused_with_the_fewest_ranks_that_would_do(train, monkeypatch, tmp_path):
    """By hand, from docs/internals/sharding.md: the ranks share 35.84 GB of tables, 16 of pairs and 5.12 of the
    batch. Each also has 1.536 GB of items and 1.55 of ids. So three need 22.1 GB each, and four 17.3."""
    monkeypatch.setattr(devices, "free_memory", lambda _: 20e9)
    with pytest.raises(InputError, match="4 ranks with that much each would do"):
        choose_shard("auto", JobSizes(18_000_000, 2_000_000, 10**9, 64, 3, 10**7), World(torch.device("cpu")))
    with pytest.raises(InputError, match="lower model.dim"):
        train("model.dim=100000000")
    assert not list(tmp_path.iterdir())
