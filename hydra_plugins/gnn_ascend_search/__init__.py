"""The Hydra sweeper that runs a hyperparameter search.

Hydra accepts a sweeper only from the namespace `hydra_plugins`, which every Hydra program imports at its start. So
this module stays light, and the search itself is in `trainer.cli.search`.
"""

from __future__ import annotations

from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper


class SearchSweeper(Sweeper):
    """Hydra's entry point to the Optuna search of `python -m trainer sweep=NAME`.

    Hydra passes the keys under `hydra.sweeper` to the constructor. It ignores them, since the search reads them from
    the config.

    Args:
        direction: Whether to `minimize` or `maximize` the validation metric. It follows from `eval.monitor`.
        n_trials: The number of trials in the search.
        n_jobs: The number of trials that are proposed at a time. It follows from how many the launcher can run at once.
        params: The search space: for each key, a sweep such as `interval(0.001,0.02)`. Overrides add to it.
        prune: Whether to stop a trial early if it falls behind the best quarter of the finished trials.
        sampler: Optuna's sampler and its arguments, such as `sampler.seed`.
        max_failure_rate: The share of `n_trials` that may fail. More failures end the search.
        storage: The URL of a database in which Optuna also records the study, or `null`.
        study_name: The name of the study in that database.
        custom_search_space: The import path of a function `(config, trial)` that suggests further values, or `null`.
    """

    def __init__(self, **settings: Any) -> None:
        pass

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        """Keep the composed config, and build the launcher that runs the trials. Hydra calls this before `sweep`."""
        self.config = config
        self.hydra_context = hydra_context
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        """Run the whole search. `arguments` are the command line's overrides, which fix keys or add to the space."""
        from trainer.cli.search import search

        assert self.config is not None
        search(self.config, self.launcher, arguments)
