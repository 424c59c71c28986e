"""The kinds of problem that the trainer knows: the shipped ones, and those that a user's package registers."""

from __future__ import annotations

from typing import TypeVar

from gnn_ascend.errors import InputError
from trainer.config.settings import Config
from trainer.problems.graphs.problem import WholeGraphProblem
from trainer.problems.links.problem import LinkProblem
from trainer.problems.nodes.problem import NodeProblem
from trainer.problems.problem import Problem
from trainer.problems.ranking.problem import RankingProblem
from trainer.problems.rating.problem import RatingProblem
from trainer.storage.data import register_data_type

P = TypeVar("P", bound=type[Problem])
_problems: list[type[Problem]] = []


def register(problem: P) -> P:
    """Register a `Problem` subclass for training and loading, and return it, so that this works as a decorator.

    Call it in the module of the problem's models, which a run imports by `model._target_`. Where several problems
    serve a model, the one that was registered last is taken.
    """
    stored_types = problem.stored_types or {problem.data_type.__name__: problem.data_type}
    for name, data_type in stored_types.items():
        register_data_type(name, data_type)
    _problems.insert(0, problem)
    return problem


def problem_of(config: Config) -> Problem:
    """Return the registered problem, such as ranking, that trains the config's model, or raise InputError."""
    model = config.model_class()
    for problem in _problems:
        if problem.serves(model, config.model):
            return problem(config)
    raise InputError(
        f"no problem serves {model.__name__}. Subclass a ranking, rating or node model of gnn_ascend.models.base, "
        "or register a problem for it with trainer.problems.registry.register"
    )


for _shipped in (NodeProblem, LinkProblem, WholeGraphProblem, RatingProblem, RankingProblem):
    register(_shipped)
