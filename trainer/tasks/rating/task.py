"""Rating: how much will a user like an item?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.tables import Column, Table
from gnn_ascend.errors import InputError
from gnn_ascend.models.herec import HERec
from trainer.reporting.progress import log
from trainer.tasks.base import Step, Task, require_finite
from trainer.tasks.ranking.lists import best_items, rank_held_out
from trainer.tasks.rating import bias_baseline
from trainer.tasks.rating.embedding_stages import embed_metapaths

CHUNK = 2**16  # pairs predicted at a time


class Rating(Task):
    baseline_name = "biases only"
    given = 4
    input_columns = (Column("user", setting="columns.user"), Column("item", setting="columns.item", required=False))
    output_columns = {"user": "VARCHAR", "item": "VARCHAR", "rating": "FLOAT"}
    data: Ratings

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return ["rmse", "mae"]

    def model_arguments(self) -> tuple:
        data = self.data
        return data.num_users, data.num_items, torch.tensor(data.values["train"]), [path[0] for path in data.metapaths]

    def set_up(self) -> None:
        self.model.to(self.world.device)
        values = self.data.values["train"]
        self.scale, self.size = (float(values.min()), float(values.max())), self.batch_size(len(values))
        self.steps = -(-len(values) // self.size)
        self.paths = range(len(self.model.starts) if isinstance(self.model, HERec) else 0)
        if self.world.size > 1:
            log.info(
                "Ranks share the meta-paths and the evaluation. The rating model cannot gain from them: each repeats it"
            )

    def prepare(self) -> dict[str, float]:
        return embed_metapaths(self.model, self.data, self.config.seed, self.world) if self.paths else {}

    def frozen(self, name: str) -> bool:
        return bool(self.paths) and name.endswith(".embeddings")

    def first_epoch_edges(self) -> int:
        if not self.paths:
            return 0
        embedder, nodes = self.model.embedder, sum(self.data.sizes[kind] for kind in self.model.starts)
        return (
            nodes * embedder.walks * embedder.length * embedder.epochs * 4 * (2 * embedder.window + embedder.negatives)
        )

    def batches(self, random: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        order = random.permutation(len(self.data.train))
        pairs, values = self.on_device(self.data.train[order].T), self.on_device(self.data.values["train"][order])
        return zip(pairs.tensor_split(self.steps, 1), values.tensor_split(self.steps), strict=True)

    def loss(self, batch: tuple[Tensor, Tensor]) -> Step:
        (users, items), values = batch
        loss = self.model.losses(self.model(users, items) - values).mean() + self.model.penalty() / len(self.data.train)
        return Step(loss, len(values), len(values), len(values))

    def _ratings(self, pairs: np.ndarray) -> np.ndarray:
        if not len(pairs):
            return np.empty(0, np.float32)
        predicted = torch.cat([self.model(*part) for part in self.on_device(pairs.T).split(CHUNK, 1)])
        require_finite(predicted)
        return predicted.cpu().numpy().clip(*self.scale)

    def _errors(self, split: str, predicted: np.ndarray) -> dict[str, float]:
        from sklearn.metrics import mean_absolute_error, root_mean_squared_error

        both = self.data.values[split].astype(np.float64), predicted.clip(*self.scale)
        return {"rmse": float(root_mean_squared_error(*both)), "mae": float(mean_absolute_error(*both))}

    def evaluate(self, split: str) -> dict[str, float]:
        pairs = getattr(self.data, split)
        metrics = self._errors(
            split, np.concatenate(self.world.gather(self._ratings(pairs[self.world.share(len(pairs))])))
        )
        if split == "test":
            metrics |= rank_held_out(self.model.factors(), self.data, split, self.config.eval, self.world)
        return metrics

    def baseline(self) -> dict[str, float]:
        return self._errors("test", bias_baseline.predict_test(self.data))

    @torch.no_grad()
    def curves(self) -> dict[str, dict[str, float]]:
        weights = {}
        for path in self.paths:
            side, slot = self.model.slot(path)
            weights["-".join(self.data.metapaths[path])] = float(side.path_weights()[slot])
        return {"metapath_weight": weights}

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        users, items, _ = self.model.factors()
        return {"user": (self.data.user_ids, users), "item": (self.data.item_ids, items)}

    def predict(self, table: Table | None, k: int) -> Iterator[Sequence[Sequence[Any]]]:
        if table is not None and "item" in table.columns:
            return self._asked(table)
        users = np.arange(self.data.num_users)
        if table is not None:
            users = table.columns["user"].codes_among(self.data.user_ids)
            if users.min() < 0:
                row = int(users.argmin())
                raise InputError(
                    f"{table.where(row)}: the user {table.columns['user'].name_of(row)!r} is unknown; "
                    "to rate items for such a user, add an item column"
                )
        return self._best_rated(np.unique(users), k)

    def _best_rated(self, users: np.ndarray, k: int) -> Iterator[Sequence[Sequence[Any]]]:
        data = self.data
        user_ids, item_ids = np.array(data.user_ids, object), np.array(data.item_ids, object)
        for chunk, _, items in best_items(self.model.factors(), users, data.had(), k, self.config.eval.batch_size):
            pairs = np.stack([np.broadcast_to(chunk[:, None], items.shape), items], 2)[items >= 0]
            yield user_ids[pairs[:, 0]], item_ids[pairs[:, 1]], self._ratings(pairs).tolist()

    def _asked(self, table: Table) -> Iterator[Sequence[Sequence[Any]]]:
        """A pair with an unknown side gets the bias-only model's rating."""
        data, sides = self.data, (table.columns["user"], table.columns["item"])
        pairs = np.stack([sides[0].codes_among(data.user_ids), sides[1].codes_among(data.item_ids)], 1)
        unknown, ratings = (pairs < 0).any(1), np.empty(len(pairs), np.float32)
        if unknown.any():
            log.warning(
                f"{unknown.sum():,} pairs, first at {table.where(int(unknown.argmax()))}, have "
                "an unknown user or item; "
                "they get the mean rating plus the bias of the known side"
            )
            wanted = np.where(pairs[unknown] < 0, [data.num_users, data.num_items], pairs[unknown])
            ratings[unknown] = bias_baseline.fit_and_predict(data.train, data.values["train"], 5, wanted).clip(
                *self.scale
            )
        ratings[~unknown] = self._ratings(pairs[~unknown])
        names = [np.array(side.names, object) for side in sides]
        for part in (slice(start, start + CHUNK) for start in range(0, len(pairs), CHUNK)):
            yield names[0][sides[0].codes[part]], names[1][sides[1].codes[part]], ratings[part].tolist()
