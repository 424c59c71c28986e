"""Every kind of problem. A new one gets a folder beside the others, and a line here."""

from __future__ import annotations

from trainer.config.settings import Config
from trainer.problems.links.problem import LinkProblem
from trainer.problems.nodes.problem import NodeProblem
from trainer.problems.problem import Problem
from trainer.problems.ranking.problem import RankingProblem
from trainer.problems.rating.problem import RatingProblem

PROBLEMS: list[type[Problem]] = [RankingProblem, RatingProblem, LinkProblem, NodeProblem]


def problem_of(config: Config) -> Problem:
    """The first one that serves its model."""
    model = config.model_class()
    return next(problem(config) for problem in PROBLEMS if problem.serves(model, config.model))
