"""Ranking metrics where each rank has only its own users' vectors."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from trainer.reporting.board import PROJECTED
from trainer.tasks.ranking.in_blocks import BlockEvaluator
from trainer.tasks.rows.model import LightGCNRows


class RowsEvaluator(BlockEvaluator):
    """Each rank evaluates its own users."""

    model: LightGCNRows

    @property
    def users(self) -> range:
        return self.model.shards.users

    def _item_counts(self) -> np.ndarray:
        return self.model.graph.item_counts[: self.data.num_items]

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Only an even sample, as large as TensorBoard shows."""
        (users, items, _), data, own = self.model.factors(), self.data, self.users
        rows = [np.linspace(0, n - 1, min(n, PROJECTED)).astype(np.int64) for n in (data.num_users, data.num_items)]
        mine = users.index_select(0, self.on_device(rows[0][(rows[0] >= own.start) & (rows[0] < own.stop)] - own.start))
        users = torch.from_numpy(np.concatenate(self.world.gather(mine.cpu().numpy()))).to(items.device)
        return {
            "user": ([data.user_ids[row] for row in rows[0]], users),
            "item": ([data.item_ids[row] for row in rows[1]], items.index_select(0, self.on_device(rows[1]))),
        }
