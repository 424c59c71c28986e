"""Each query's best rows of a table, by inner product plus bias. A query's answer does not depend on the others."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
from trainer.tasks.evaluator import require_finite, require_no_nan
from trainer.tasks.ranking.top_k import Added, rank_items


class Search:
    """On the CPU's own kernel, or else by products of one fixed shape on the device. Threads may share it."""

    def __init__(self, rows: Tensor, bias: Tensor, batch_size: int | None, backend: str) -> None:
        self.backend = backend
        require_finite(rows, bias)
        self.rows, self.bias, self.batch_size, self.panels = rows.float(), bias.float(), batch_size, None
        if ops.backend_name(rows.device) == "cpu":
            from ops_ascend.backends.cpu.search import Panels

            self.panels = Panels(self.rows.numpy(), self.bias.numpy())

    def best(
        self,
        queries: np.ndarray,
        k: int,
        hidden: np.ndarray,
        among: np.ndarray | None = None,
        added: Added | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(queries, at most k) scores and rows, best first and ties to the lower row; -inf where rows run out.

        Args:
            hidden: rising `pair_keys` of (query, row) to leave out.
            among: the only rows that may be given.
            added: more scores, for the queries by their numbers.
        """
        k = min(k, len(self.rows) if among is None else len(among))
        if not k or not len(queries):
            return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        if self.panels is not None and added is None:
            starts = hidden.searchsorted(np.arange(len(queries) + 1) << 32)
            return self.panels.best(queries, k, starts, hidden & 0xFFFFFFFF, among)
        device, seen = self.rows.device, np.stack([hidden >> 32, hidden & 0xFFFFFFFF], 1)
        bias = self.bias
        if among is not None:
            allowed = torch.zeros(len(bias), dtype=torch.bool).index_fill_(0, torch.from_numpy(among), True).to(device)
            bias = torch.where(allowed, bias, -torch.inf)
        factors = torch.tensor(queries).to(device), self.rows, bias
        batches = rank_items(factors, np.arange(len(queries)), seen, k, self.batch_size, True, added)
        with ops.use_backend(self.backend):
            scores, rows = (torch.cat(parts).cpu().numpy() for parts in zip(*batches, strict=True))
        require_no_nan(scores)
        return scores, rows
