# @package _global_
defaults:
  - override /model: herec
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
      model.fusion: choice(simple, personal, nonlinear)
      model.l2_user_bias: tag(log, interval(1, 30))
      model.l2_item_bias: tag(log, interval(1, 30))
      model.l2_factors: tag(log, interval(2, 100))
      model.l2_pairing: tag(log, interval(2, 300))
      model.l2_fusion: tag(log, interval(1, 100))
