# @package _global_
defaults:
  - override /model: chebycf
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
      model.flatness: interval(0.5, 6)
      model.rank: choice(16, 32, 64, 128, 256, 512)
      model.alpha: interval(0, 0.5)
      model.beta: interval(0, 0.5)
