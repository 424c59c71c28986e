"""Benchmarks of a default run on a user's own log, beside `implicit`'s ALS."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from threadpoolctl import threadpool_limits

import trainer
from benchmarks.measure import Contender, race
from benchmarks.table import Row, limit_row, speedup_row
from benchmarks.workloads import data_root
from gnn_ascend.log import printed
from trainer.run_folder import RunFolder

# Each log's file under own/, and the settings of its split.
LOGS = {
    "Amazon Beauty": ("beauty/log.csv.gz", ["dataset.split=last"]),
    "Online Retail": ("retail/log.parquet", []),
}


def als_fit_and_rank(pairs: np.ndarray, num_threads: int) -> Contender:
    """Return a function, to be timed, that fits `implicit`'s ALS to (n, 2) user-item pairs, and ranks for all users.

    ALS has 64 factors and 15 iterations, and each user gets their 20 best unseen items.
    """
    from implicit.als import AlternatingLeastSquares

    matrix = scipy.sparse.csr_matrix((np.ones(len(pairs), np.float32), pairs.T))

    def fit_and_rank() -> Any:
        with threadpool_limits(1, "blas"):  # as `implicit` advises: it has its own threads, and is slower with both
            model = AlternatingLeastSquares(factors=64, iterations=15, num_threads=num_threads)
            model.fit(matrix, show_progress=False)
            return model.recommend(np.arange(matrix.shape[0]), matrix, N=20)

    return fit_and_rank


def _train(overrides: list[str], folder: Path) -> dict[str, Any]:
    with printed(False):
        return trainer.train(trainer.configure(*overrides, f"run_dir={tempfile.mkdtemp(dir=folder)}"))


def default_runs(device: torch.device) -> Iterator[Row]:
    """Time a default run of `lightgcn_sequential`, from the file to the test metrics, in this process and on the CPU.

    Yields:
        Rows of the results table: for each log the time beside ALS's and the test NDCG, and then the mean ratio.
    """
    ratios = []
    for name, (file, split) in LOGS.items():
        dataset = ["dataset=interactions", f"dataset.path={data_root() / 'own' / file}", *split]
        with tempfile.TemporaryDirectory() as folder:
            train = partial(_train, ["model=lightgcn_sequential", *dataset, "device=cpu"], Path(folder))
            result = train()
            pairs = np.array(RunFolder(result["run_dir"]).data_with_validation().train)
            ours, peer = race(device, train, als_fit_and_rank(pairs, torch.get_num_threads()), rounds=2)
        ratios.append(ours / peer)
        yield speedup_row(f"A default run on {name}", ours, "ALS, fitting and ranking", peer, None)
        yield Row(f"Its test NDCG@20, after {result['epochs']} epochs", f"{result['test']['ndcg@20']:.4f}")
    yield limit_row("Our time over ALS's, as a geometric mean", statistics.geometric_mean(ratios), "x", 6)
