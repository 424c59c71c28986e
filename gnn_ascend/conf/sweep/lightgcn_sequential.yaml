# @package _global_
defaults:
  - /parts/search
  - override /model: lightgcn_sequential
hydra:
  sweeper:
    params:
      train.lr: tag(log, interval(0.001, 0.02))
      model.layers: range(1, 4)
      model.temperature: interval(0.08, 0.3)
      model.window: choice(3, 10, 30)
      model.backward: interval(0.0, 1.0)
      model.damping: interval(0.0, 0.5)
