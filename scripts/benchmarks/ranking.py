"""Full ranking with trained vectors, beside its peers and its limit, the bare matrix product."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
import trainer
from benchmarks.measure import Row, agree, faster, race
from gnn_ascend.models.scorers import Factors

MILLION, SAMPLE = 10**6, 2048  # users of the 100k that are timed


def _rows(what: str, factors: Factors, train: np.ndarray, size: int, target: float) -> Iterator[Row]:
    """`size` is the batch at which the peer is fastest. It has the bias as one more column, and one buffer."""
    device, users = factors[0].device, np.arange(len(factors[0]))
    queries, rows = torch.nn.functional.pad(factors[0], (0, 1), value=1.0), torch.column_stack(factors[1:])
    seen, buffer = torch.tensor(train, device=device).long(), queries.new_empty(size, len(rows))
    bounds = np.searchsorted(train[:, 0], np.arange(0, len(users) + size, size))

    def products() -> Iterator[Tensor]:
        return (torch.mm(batch, rows.T, out=buffer[: len(batch)]) for batch in queries.split(size))

    exclude = ops.Graph(train[:, 1], train[:, 0], len(rows), len(users)).to(device)

    def ours() -> Tensor:
        return ops.topk_inner_product(factors[0], factors[1], 20, factors[2], exclude)[0]

    def peer() -> Tensor:
        best = []
        for number, scores in enumerate(products()):
            pairs = seen[bounds[number] : bounds[number + 1]]
            scores[pairs[:, 0] - number * size, pairs[:, 1]] = -torch.inf
            best.append(scores.topk(20).values)
        return torch.cat(best)

    agree(ours(), peer())
    peers = {"matmul, mask, `topk`": (peer, target), "torch's bare product": (lambda: sum(1 for _ in products()), None)}
    if device.type == "cpu":
        import faiss

        index = faiss.IndexFlatIP(rows.shape[1])
        index.add(rows.numpy())
        peers["FAISS's `IndexFlatIP`, which masks nothing"] = (lambda: index.search(queries.numpy(), 20), 1)
    fast, *others = race(device, ours, *(run for run, _ in peers.values()), rounds=2)
    for (name, (_, wanted)), seconds in zip(peers.items(), others, strict=True):
        yield faster(what, fast, name, seconds, wanted)


@torch.no_grad()
def rows(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()), torch.enable_grad():
        trainer.train(trainer.configure("dataset=gowalla", "train.epochs=1", f"device={device}", f"run_dir={folder}"))
        run = trainer.load_run(folder, str(device))
    (users, items, bias), train = run.model.factors(), np.array(run.predictor.data.train)
    yield from _rows("Full ranking on Gowalla", (users, items, bias), train, 256, 2.5)
    # Each of a million items is a trained one, moved a little.
    picked = torch.randint(len(items), (MILLION,), device=device)
    many = torch.nn.functional.normalize(items[picked] + 0.03 * torch.randn(MILLION, items.shape[1], device=device))
    what = f"{SAMPLE:,} users by 1M items"
    yield from _rows(what, (users[:SAMPLE], many, bias[picked]), train[train[:, 0] < SAMPLE], 128, 3)
