# @package _global_
defaults:
  - override /model: rgcn
  - override /hydra/sweeper: optuna
hydra:
  mode: MULTIRUN
  sweeper:
    direction: ${direction:${eval.monitor},${model._target_}}
    n_trials: 20
    n_jobs: ${trials_at_once:}
    sampler:
      seed: 0
    params:
      train.lr: tag(log, interval(0.001, 0.03))
      train.weight_decay: tag(log, interval(0.000001, 0.003))
      model.dim: choice(16, 64, 128)
      model.dropout: interval(0.1, 0.8)
