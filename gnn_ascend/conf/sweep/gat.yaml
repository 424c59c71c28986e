# @package _global_
defaults:
  - /parts/search
  - override /model: gat
hydra:
  sweeper:
    params:
      train.lr: tag(log, interval(0.001, 0.03))
      train.weight_decay: tag(log, interval(0.000001, 0.003))
      model.dim: choice(8, 16, 32)
      model.dropout: interval(0.1, 0.8)
