"""Hydra takes a sweeper only from this namespace, which every Hydra program imports. So the work is elsewhere."""

from __future__ import annotations

from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper


class SearchSweeper(Sweeper):
    def __init__(self, **settings: Any) -> None:
        """They are read from the config."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.config, self.hydra_context = config, hydra_context
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        from trainer.cli.search import search

        assert self.config is not None
        search(self.config, self.launcher, arguments)
