defaults:
  - sampler: tpe
_target_: hydra_plugins.gnn_ascend_search.SearchSweeper
_recursive_: false
direction: ${direction:${eval.monitor}}
n_trials: 20
n_jobs: ${trials_at_once:}
prune: true
max_failure_rate: 1.0
storage: null
study_name: null
params: null
custom_search_space: null
