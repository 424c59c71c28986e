"""One task for each kind of problem: its batches, loss, metrics, baseline and predictions."""

from __future__ import annotations

from gnn_ascend.errors import require_choice
from trainer.config.settings import Config
from trainer.tasks.base import Task
from trainer.tasks.nodes.task import Classification
from trainer.tasks.ranking.task import Ranking
from trainer.tasks.rating.task import Rating

TASKS: dict[str, type[Task]] = {"ranking": Ranking, "rating": Rating, "classification": Classification}


def task_class(config: Config) -> type[Task]:
    return TASKS[config.model_class().task]


def monitor_of(config: Config) -> str:
    """The validation metric that chooses the best epoch, and a sweep's best trial."""
    names = task_class(config).monitorable(config.eval.ks)
    monitor = names[0] if config.eval.monitor is None else config.eval.monitor
    require_choice("eval.monitor", monitor, names)
    return monitor
