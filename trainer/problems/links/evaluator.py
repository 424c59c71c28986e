"""Measure how well node vectors tell held-out links from unlinked pairs, and compare them with Adamic-Adar."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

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

# Larger splits are sampled, which bounds the cost of an evaluation.
MAX_AUC_LINKS = 200_000
MAX_MRR_LINKS = 2_000
MRR_NEGATIVES = 100  # that each link is ranked against
MAX_DRAWS = 8  # for a negative that is not a link. In a dense graph, more could go on for ever
CHUNK = 2**12  # pairs whose common neighbours are found at a time


class _EvaluationPairs(NamedTuple):
    """The pairs of nodes that a split is measured on.

    Attributes:
        links: (links, 2) held-out links, each in a random direction.
        negatives: (negatives, 2) random pairs. First come as many as there are links, for the AUC. Then come
            `MRR_NEGATIVES` for each of the first `MAX_MRR_LINKS` links, which share that link's first node.
        is_usable: (negatives,) False for a pair that was still a link, or a self-loop, after the last draw.
    """

    links: np.ndarray
    negatives: np.ndarray
    is_usable: np.ndarray


def _draw_evaluation_pairs(held_out: np.ndarray, all_links: np.ndarray, num_nodes: int, seed: int) -> _EvaluationPairs:
    """Sample links from `held_out`, and draw negatives that are not among the sorted `all_links`."""
    random = np.random.default_rng(seed)
    links = random.permuted(random.permutation(held_out)[:MAX_AUC_LINKS], axis=1)
    mrr_sources = links[:MAX_MRR_LINKS, 0]
    negatives = random.integers(num_nodes, size=(len(links) + MRR_NEGATIVES * len(mrr_sources), 2))
    negatives[len(links) :, 0] = mrr_sources.repeat(MRR_NEGATIVES)
    to_redraw = np.arange(len(negatives))
    for _ in range(MAX_DRAWS):
        negatives[to_redraw, 1] = random.integers(num_nodes, size=len(to_redraw))
        drawn = negatives[to_redraw]
        to_redraw = to_redraw[contains(all_links, np.sort(drawn)) | (drawn[:, 0] == drawn[:, 1])]
    is_usable = np.ones(len(negatives), bool)
    is_usable[to_redraw] = False
    return _EvaluationPairs(links, negatives, is_usable)


def _dot_products(vectors: Tensor, pairs: np.ndarray) -> np.ndarray:
    """Return the dot product of the two nodes' vectors, for each of the (pairs, 2) pairs."""
    graph = ops.Graph(pairs[:, 0], pairs[:, 1], len(vectors), len(vectors)).to(vectors.device)
    return ops.gsddmm(graph, "dot", vectors, vectors).view(-1).cpu().numpy()


def hits_at(k: int, link_scores: np.ndarray, negative_scores: np.ndarray) -> float:
    """Return Hits@K as OGB defines it: the share of the links that score strictly above the k-th best negative.

    With fewer than k negatives, every link is a hit.
    """
    if len(negative_scores) < k:
        return 1.0
    return float(np.mean(link_scores > np.partition(negative_scores, -k)[-k]))


class LinkEvaluator(GraphEvaluator[Links]):
    """Measures link prediction: the AUC, MRR and Hits@K of held-out links against unlinked pairs, scored by cosine."""

    baseline_name = "Adamic-Adar"

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        """Return the names of the validation metrics, "auc" (the default), "mrr", and "hits@K" for each K in `ks`."""
        return ["auc", "mrr", *(f"hits@{k}" for k in ks)]

    def unit_vectors(self) -> Tensor:
        """Return the model's output for every node, scaled to length 1, as (nodes, dim) on the device."""
        all_nodes = np.arange(len(self.data.node_ids))
        vectors = F.normalize(self.outputs(all_nodes, len(self.model.layers)), dim=1)
        require_finite(vectors)
        return vectors.to(self.world.device)

    @cached_property
    def _pairs_by_split(self) -> dict[str, _EvaluationPairs]:
        """The pairs of the two held-out splits. Their seeds are fixed, so that epochs and runs can be compared."""
        data = self.data
        all_links = distinct_pairs(*(getattr(data, split) for split in SPLITS))
        return {
            "valid": _draw_evaluation_pairs(data.valid, all_links, len(data.node_ids), seed=0),
            "test": _draw_evaluation_pairs(data.test, all_links, len(data.node_ids), seed=1),
        }

    def _link_metrics(
        self, split: str, score: Callable[[np.ndarray], np.ndarray], ks: Sequence[int]
    ) -> dict[str, float]:
        """Return the AUC, the MRR and each Hits@K of a function that scores (pairs, 2) pairs.

        In the first two, a tie counts as half. If the data has negatives of its own, the AUC and Hits@K compare all of
        the split's links with those.
        """
        from sklearn.metrics import roc_auc_score

        links, negatives, is_usable = self._pairs_by_split[split]
        num_links = len(links)
        link_scores, negative_scores = np.split(score(np.concatenate([links, negatives])), [num_links])

        auc_links = link_scores
        auc_negatives = negative_scores[:num_links][is_usable[:num_links]]
        if self.data.negatives:
            auc_links = score(getattr(self.data, split))
            auc_negatives = score(self.data.negatives[split])
        if not len(auc_negatives):
            raise InputError("nearly all pairs of nodes are linked, so there is none to tell links from")
        is_link = np.arange(len(auc_links) + len(auc_negatives)) < len(auc_links)
        auc = roc_auc_score(is_link, np.concatenate([auc_links, auc_negatives]))

        mrr_negatives = np.where(is_usable, negative_scores, -np.inf)[num_links:].reshape(-1, MRR_NEGATIVES)
        mrr_links = link_scores[:MAX_MRR_LINKS, None]
        num_above = (mrr_negatives > mrr_links).sum(1)
        num_above_or_tied = (mrr_negatives >= mrr_links).sum(1)
        ranks = 1 + (num_above + num_above_or_tied) / 2
        hits = {f"hits@{k}": hits_at(k, auc_links, auc_negatives) for k in ks}
        return {"auc": float(auc), "mrr": float(np.mean(1 / ranks))} | hits

    def measure(self, split: str, settings: Eval) -> Evaluation:
        """Return the "auc", the "mrr" and each "hits@K" of the links of the split "valid" or "test".

        If nodes have classes, the test split adds "probe_accuracy": that of a logistic regression from the nodes'
        vectors to their classes.
        """
        vectors = self.unit_vectors()
        metrics = self._link_metrics(split, lambda pairs: _dot_products(vectors, pairs), settings.ks)
        if split == "test":
            metrics |= self._linear_probe(vectors.cpu().numpy())
        return Evaluation(metrics)

    def _linear_probe(self, vectors: np.ndarray) -> dict[str, float]:
        """Return the test accuracy of logistic regression from the vectors to the nodes' classes, if there are any."""
        from sklearn.linear_model import LogisticRegression

        labels = self.data.labels
        train_nodes = self.data.probe["train"]
        test_nodes = self.data.probe["test"]
        if self.data.target != "class" or len(np.unique(labels[train_nodes])) < 2 or not len(test_nodes):
            return {}
        probe = LogisticRegression(max_iter=1000).fit(vectors[train_nodes], labels[train_nodes])
        return {"probe_accuracy": float(probe.score(vectors[test_nodes], labels[test_nodes]))}

    def baseline(self, settings: Eval) -> dict[str, float]:
        """Return the test metrics of Adamic-Adar: Σ 1 / log(degree) over a pair's common training neighbours."""
        num_nodes = len(self.data.node_ids)
        ends = np.concatenate([self.data.train, self.data.train[:, ::-1]]).T
        adjacency = scipy.sparse.csr_array((np.ones(ends.shape[1], np.float32), ends), (num_nodes, num_nodes))
        # A common neighbour has a degree of 2 or more. The floor only keeps the other nodes' weights finite.
        neighbour_weights = 1 / np.log(np.maximum(np.diff(adjacency.indptr), 2))

        def adamic_adar(pairs: np.ndarray) -> np.ndarray:
            scores = []
            for chunk in np.split(pairs, range(CHUNK, len(pairs), CHUNK)):
                common_neighbours = adjacency[chunk[:, 0]] * adjacency[chunk[:, 1]]
                scores.append(common_neighbours @ neighbour_weights)
            return np.concatenate(scores)

        return self._link_metrics("test", adamic_adar, settings.ks)

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Return, under "node", the nodes' ids and their (nodes, dim) vectors of length 1."""
        with torch.no_grad():
            return {"node": (self.data.node_ids, self.unit_vectors())}
