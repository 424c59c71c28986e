"""How well the nodes' vectors tell held-out links from other pairs, beside Adamic-Adar."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.data.links import Links
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError
from gnn_ascend.models.scorers import require_finite
from trainer.config.settings import Eval
from trainer.problems.evaluator import Evaluation
from trainer.problems.shared.graphs.evaluator import GraphEvaluator

AUC_LINKS = 200_000  # at most
MRR_LINKS = 2_000  # at most
RIVALS = 100  # of each of those
REDRAWS = 8
CHUNK = 2**12  # pairs whose neighbours are compared at a time


def cosines(vectors: Tensor, pairs: np.ndarray) -> np.ndarray:
    g = ops.Graph(pairs[:, 0], pairs[:, 1], len(vectors), len(vectors)).to(vectors.device)
    return ops.gsddmm(g, "dot", vectors, vectors).view(-1).cpu().numpy()


class LinkEvaluator(GraphEvaluator[Links]):
    baseline_name = "Adamic-Adar"

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return ["auc", "mrr"]

    def vectors(self) -> Tensor:
        """Of length 1."""
        vectors = F.normalize(self.outputs(np.arange(len(self.data.node_ids)), len(self.model.layers)), dim=1)
        require_finite(vectors)
        return vectors.to(self.world.device)

    @cached_property
    def _trials(self) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each split: links, as many unlinked pairs, and some links' rivals, which share their first node.

        A rival that is still linked after several draws is marked as no rival.
        """
        data, count, trials = self.data, len(self.data.node_ids), {}
        linked = distinct_pairs(*(getattr(data, name) for name in SPLITS))
        for number, split in enumerate(SPLITS[1:]):
            random = np.random.default_rng(number)
            links = random.permuted(random.permutation(getattr(data, split))[:AUC_LINKS], axis=1)
            others = random.integers(count, size=(len(links) + RIVALS * len(links[:MRR_LINKS]), 2))
            others[len(links) :, 0] = links[:MRR_LINKS, 0].repeat(RIVALS)
            wrong = np.arange(len(others))
            for _ in range(REDRAWS):
                others[wrong, 1] = random.integers(count, size=len(wrong))
                wrong = wrong[contains(linked, np.sort(others[wrong])) | (others[wrong, 0] == others[wrong, 1])]
            trials[split] = links, others, np.isin(np.arange(len(others)), wrong, invert=True)
        return trials

    def _scores(self, split: str, score: Callable[[np.ndarray], np.ndarray]) -> dict[str, float]:
        """Ties count as half, for either metric."""
        from sklearn.metrics import roc_auc_score

        links, others, unlinked = self._trials[split]
        true, false = np.split(score(np.concatenate([links, others])), [len(links)])
        if not len(against := false[: len(links)][unlinked[: len(links)]]):
            raise InputError("nearly all pairs of nodes are linked, so there is none to tell links from")
        auc = roc_auc_score(np.arange(len(true) + len(against)) < len(true), np.concatenate([true, against]))
        rivals = np.where(unlinked, false, -np.inf)[len(links) :].reshape(-1, RIVALS)
        ranks = 1 + sum(beats(rivals, true[:MRR_LINKS, None]).sum(1) for beats in (np.greater, np.greater_equal)) / 2
        return {"auc": float(auc), "mrr": float(np.mean(1 / ranks))}

    def measure(self, split: str, settings: Eval) -> Evaluation:
        vectors = self.vectors()
        metrics = self._scores(split, lambda pairs: cosines(vectors, pairs))
        if split == "test":
            metrics |= self._probe(vectors.cpu().numpy())
        return Evaluation(metrics)

    def _probe(self, vectors: np.ndarray) -> dict[str, float]:
        """Logistic regression on the training nodes' vectors, which stay as they are."""
        from sklearn.linear_model import LogisticRegression

        labels, (train, test) = self.data.labels, (self.data.probe[name] for name in ("train", "test"))
        if self.data.target != "class" or len(np.unique(labels[train])) < 2 or not len(test):
            return {}
        probe = LogisticRegression(max_iter=1000).fit(vectors[train], labels[train])
        return {"probe_accuracy": float(probe.score(vectors[test], labels[test]))}

    def baseline(self, settings: Eval) -> dict[str, float]:
        """Σ 1 / log(degree) over the neighbours that a pair has in common."""
        count, ends = len(self.data.node_ids), np.concatenate([self.data.train, self.data.train[:, ::-1]]).T
        neighbours = scipy.sparse.csr_array((np.ones(ends.shape[1], np.float32), ends), (count, count))
        worth = 1 / np.log(np.maximum(np.diff(neighbours.indptr), 2))

        def score(pairs: np.ndarray) -> np.ndarray:
            chunks = np.split(pairs, range(CHUNK, len(pairs), CHUNK))
            return np.concatenate([(neighbours[x[:, 0]] * neighbours[x[:, 1]]) @ worth for x in chunks])

        return self._scores("test", score)

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        with torch.no_grad():
            return {"node": (self.data.node_ids, self.vectors())}
