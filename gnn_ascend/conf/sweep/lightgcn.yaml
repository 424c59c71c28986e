# @package _global_
defaults:
  - /parts/search
  - override /model: lightgcn
hydra:
  sweeper:
    params:
      train.lr: tag(log, interval(0.001, 0.02))
      model.layers: range(1, 4)
      model.temperature: interval(0.08, 0.3)
      model.popularity: interval(0.4, 1.0)
