import math

import numpy as np
import pytest
import pytrec_eval
import torch
from scipy.stats import chisquare

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.pairs import contains
from gnn_ascend.models.base import Ranker
from gnn_ascend.models.scorers import DotProduct
from gnn_ascend.models.signals.settings import SignalSettings
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.problems import histories
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.shared.logs import evaluator
from trainer.problems.shared.logs.metrics import MetricAccumulator, metrics_of_cases
from trainer.problems.shared.logs.negatives import TripleSampler
from trainer.problems.shared.logs.user_means import UserSums

HOST = World(torch.device("cpu"))


def test_the_worked_example():
    recommended = np.array([[0, 3]])
    values = metrics_of_cases(np.array([[0, 0], [0, 1], [0, 2]]), recommended, [2])
    accumulator = MetricAccumulator(4, [2])
    accumulator.add(UserSums.of_cases(np.array([7]), values), recommended, np.array([True]))
    metrics = accumulator.metrics()
    assert [metrics.pop(name) for name in ("mrr@2", "map@2", "coverage@2")] == [1, 1 / 3, 0.5]
    assert metrics == pytest.approx(
        {"recall@2": 0.3333, "ndcg@2": 0.6131, "precision@2": 0.5, "hit_rate@2": 1}, abs=1e-4
    )


class Given(Ranker):
    def __init__(self, factors):
        super().__init__()
        self.given = factors

    def scorer(self):
        return DotProduct(self.given, self.folding, "Given")


def plain_metrics(scores, data, k):
    rows, lists, truth = [], {}, {}
    for user in np.unique(data.test[:, 0]):
        seen, held = ({i for u, i in part if u == user} for part in (np.vstack([data.train, data.valid]), data.test))
        ranked = sorted(set(range(data.num_items)) - seen, key=lambda item: (-scores[user, item], item))[:k]
        lists[str(user)] = {str(item): -float(rank) for rank, item in enumerate(ranked)}
        truth[str(user)] = {str(item): 1 for item in held}
        gains = [1 / math.log2(rank + 2) for rank, item in enumerate(ranked) if item in held]
        ideal = sum(1 / math.log2(rank + 2) for rank in range(min(k, len(held))))
        rows.append([len(gains) / len(held), sum(gains) / ideal, len(gains) / k, bool(gains)])
    judged = pytrec_eval.RelevanceEvaluator(
        truth, {f"recall.{k}", f"ndcg_cut.{k}", f"P.{k}", f"success.{k}", "recip_rank", "map"}
    )
    names = f"recall_{k}", f"ndcg_cut_{k}", f"P_{k}", f"success_{k}", "recip_rank", "map"
    by_trec = np.mean([[user[name] for name in names] for user in judged.evaluate(lists).values()], 0).tolist()
    assert by_trec[:4] == pytest.approx(np.mean(rows, 0).tolist())
    return [*by_trec, len(set().union(*lists.values())) / data.num_items]


@pytest.mark.parametrize(("items", "k"), [(5, 20), (33, 1), (300, 3), (300, 20)])
@pytest.mark.parametrize("large", [False, True])
def test_metrics_equal_a_plain_sort_with_ties_at_any_batch_size(items, k, large, monkeypatch):
    """A user with no training pair gets the most popular items."""
    if large:
        monkeypatch.setattr(histories, "MERGED_PAIRS", 0)
        monkeypatch.setattr(evaluator, "ENTRIES", 3 * k)
    random = np.random.default_rng(items)
    places = random.integers(8, size=(13, items))
    places[4] = np.maximum(places[4], 2)
    data = Interactions([""] * 13, [""] * items, *(np.argwhere(places == part).astype(np.int32) for part in range(3)))
    factors = tuple(torch.tensor(random.integers(-1, 2, shape)).float() for shape in ((13, 3), (items, 3), items))
    popularity = np.tile((places == 0).sum(0), (13, 1))
    measuring = RankingEvaluator(Given(factors), data, HOST, SignalSettings())
    scores = np.where((places == 0).any(1, keepdims=True), factors[0] @ factors[1].T + factors[2], popularity)
    for size in (None, 1, 5):
        got = measuring.metrics("test", Eval([k], batch_size=size))
        assert list(got.values()) == pytest.approx(plain_metrics(scores, data, k))
    assert list(measuring.baseline(Eval([k])).values()) == pytest.approx(plain_metrics(popularity, data, k))


def test_negatives_are_uniform_over_what_a_user_lacks():
    has = np.array([[1, 0, 1, 1, 0, 0], [0, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1], [0, 1, 0, 0, 1, 1]])
    train = np.argwhere(has).astype(np.int32)
    triples = TripleSampler(train, 4, 6).draw(20_000, np.random.default_rng(0)).T
    assert contains(train, triples[:, :2]).all() and not contains(train, triples[:, ::2]).any()
    counts = np.unique(triples, axis=0, return_counts=True)[1]
    assert len(counts) == 18 and chisquare(counts).pvalue > 1e-3
